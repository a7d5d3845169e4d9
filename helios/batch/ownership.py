"""Which existing files a plan may replace or delete: only unedited ones that the same input wrote."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from helios.batch.journal import Journal
from helios.batch.plan import Plan
from helios.core.errors import HeliosError
from helios.core.files import check_case_collisions
from helios.core.provenance import is_unedited_result
from helios.data.manifest import MANIFEST_NAME
from helios.data.references import make_absolute


class Output(NamedTuple):
    path: Path
    source: Path
    owner: Path
    is_result: bool


def iter_outputs(plan: Plan) -> Iterator[Output]:
    yield from (Output(job.output, job.frame.path, job.owner, True) for job in plan.jobs)
    for target in plan.datasets:
        versions = target.list_frame_versions([]) | target.list_sidecar_versions(
            target.list_frame_versions(target.jobs)
        )
        yield from (Output(v.path, v.source, target.source.path, False) for group in versions.values() for v in group)


def get_file_identity(path: Path) -> tuple[int, int]:
    """Return a key that is equal for every name of a file, whatever its links or its letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def check_outputs(plan: Plan, journal: Journal | None) -> None:
    """Raise `HeliosError` if outputs collide, or one would replace a source or a file that its input did not write."""
    outputs = list(iter_outputs(plan))
    paths = {*plan.summary.files, *(path for output in outputs for path in (output.source, output.owner))}
    sources, planned = {get_file_identity(path) for path in paths if path.exists()}, dict[Path, Output]()
    if journal:
        outputs.append(Output(journal.root / MANIFEST_NAME, journal.root, journal.root, False))
    check_case_collisions(make_absolute(output.path) for output in outputs)
    for output in outputs:
        path, source, owner, is_result = output
        first = planned.setdefault(make_absolute(path), output)
        if first.source != source and (is_result or first.is_result or not filecmp.cmp(first.source, source, False)):
            raise HeliosError(f"{first.source} and {source} would both be written to {path}")
        if not path.exists():
            continue
        if get_file_identity(path) in sources:
            raise HeliosError(f"{path} is a source, and is never overwritten: choose another -o")
        if not journal:
            if plan.is_single_file or is_unedited_result(path, source):
                continue
            raise HeliosError(
                f"{path} exists and is not known to be an unedited result of {source}: "
                "move it, choose another -o, or name the file with -o to replace it"
            )
        if entries := journal.entries.get(journal.get_name(path)):
            if any(
                entry.owner == journal.get_name(owner) or entry.source == journal.get_name(source) for entry in entries
            ):
                continue
            if is_result or not filecmp.cmp(source, path, shallow=False):
                raise HeliosError(f"{path} is the output of another input than {owner}: choose another -o")
        if is_result or not filecmp.cmp(source, path, shallow=False):
            raise HeliosError(f"{path} exists and helios did not write it: move it, or choose another -o")


def find_stale_outputs(plan: Plan, journal: Journal) -> list[Path]:
    """Return the unedited files that the plan's datasets wrote earlier, and that they would not write now."""
    owners = {journal.get_name(target.source.path) for target in plan.datasets}
    unreadable = {path for target in plan.datasets for path in target.source.dataset.errors}
    stale = []
    for path in set(journal.list_files()) - {make_absolute(output.path) for output in iter_outputs(plan)}:
        if (entry := journal.find_entry(path)) and entry.owner in owners:
            source = make_absolute(journal.root / entry.source)
            if unreadable.isdisjoint((source, *source.parents)):
                stale.append(path)
    return sorted(stale)


def remove_files(paths: Iterable[Path]) -> None:
    """Delete `paths`, and the directories that this empties."""
    for path in paths:
        path.unlink()
        with suppress(OSError):
            os.removedirs(path.parent)
