"""Which existing files a plan may replace or delete: only unedited ones that the same input wrote."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from helios.batch.journal import Entry, Journal, compute_job_fingerprint
from helios.batch.plan import OutputDataset, Plan
from helios.core.errors import HeliosError
from helios.data.manifest import MANIFEST_NAME
from helios.data.references import make_absolute
from helios.media.images import has_helios_tag
from helios.media.video import has_helios_comment, is_video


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


def is_helios_result(path: Path) -> bool:
    return (has_helios_comment if is_video(path) else has_helios_tag)(path)


def check_outputs(plan: Plan, journal: Journal | None) -> None:
    """Raise `HeliosError` if outputs collide, or one would replace a source or a file that its input did not write."""
    outputs = list(iter_outputs(plan))
    paths = {*plan.summary.files, *(path for output in outputs for path in (output.source, output.owner))}
    sources, planned = {get_file_identity(path) for path in paths if path.exists()}, dict[Path, Output]()
    if journal:
        outputs.append(Output(journal.root / MANIFEST_NAME, journal.root, journal.root, False))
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
            if plan.is_single_file or is_helios_result(path):
                continue
        elif entries := journal.entries.get(journal.get_name(path)):
            if any(
                entry.owner == journal.get_name(owner) or entry.source == journal.get_name(source) for entry in entries
            ):
                continue
            if is_result or not filecmp.cmp(source, path, shallow=False):
                raise HeliosError(f"{path} is the output of another input than {owner}: choose another -o")
        if is_result or not filecmp.cmp(source, path, shallow=False):
            raise HeliosError(f"{path} exists and helios did not write it: move it, or choose another -o")


def adopt_entries(target: OutputDataset, journal: Journal) -> None:
    """Give `target` the entries that it wrote before it was moved, or before entries recorded their owner."""
    owner, former_owners = journal.get_name(target.source.path), set()
    has_results = any(entry.fingerprint for entries in journal.entries.values() for entry in entries)
    for job in target.jobs:
        entries = journal.entries[name := journal.get_name(job.output)]
        if journal.is_migrated and not entries and job.output.exists() and is_helios_result(job.output):
            entries.append(Entry(name, owner, "", "", job.output.stat().st_size, None, None, None))  # killed unlogged
        for index, entry in enumerate(entries):
            if entry.owner and (journal.root / entry.owner).exists():
                continue
            # Version 1 hashed no camera, and no boxes of the formats that it did not read.
            boxed, unboxed = (compute_job_fingerprint(job, with_boxes, False) for with_boxes in (True, False))
            if entry.fingerprint in (boxed, unboxed) or entry.source == journal.get_name(job.frame.path):
                former_owners.add(entry.owner)
                fingerprint = boxed if entry.fingerprint == unboxed else entry.fingerprint
                entries[index] = entry._replace(owner=owner, fingerprint=fingerprint)
    dataset = target.source.dataset
    sidecars = () if has_results and "" not in former_owners else dataset.tree.files.keys() - dataset.frames
    sidecar_names = {journal.get_name(target.relocate(path)) for path in sidecars}

    def is_adopted(entry: Entry) -> bool:
        if entry.owner:
            return entry.owner in former_owners and not (journal.root / entry.source).exists()
        is_under_root = entry.source and make_absolute(journal.root / entry.source).is_relative_to(target.source.path)
        return bool(is_under_root) or (not entry.fingerprint and entry.name in sidecar_names)

    for entries in journal.entries.values():
        entries[:] = [entry._replace(owner=owner) if is_adopted(entry) else entry for entry in entries]


def remove_stale_outputs(plan: Plan, journal: Journal, outputs: Iterable[Path]) -> list[Path]:
    """Delete the unedited files that the plan's datasets wrote earlier and that are not in `outputs`. Return them."""
    owners = {journal.get_name(target.source.path) for target in plan.datasets}
    unreadable = {path for target in plan.datasets for path in target.source.dataset.errors}
    removed = []
    for name in journal.entries.keys() - map(journal.get_name, outputs):
        path = make_absolute(journal.root / name)
        if path.is_relative_to(journal.root) and (entry := journal.find_entry(path)) and entry.owner in owners:
            source = make_absolute(journal.root / entry.source)
            if unreadable.isdisjoint((source, *source.parents)):
                path.unlink()
                removed.append(path)
                with suppress(OSError):
                    os.removedirs(path.parent)
    return sorted(removed)
