"""The content of a dataset's index files in the output."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from helios.batch.plan import Job, OutputDataset, Plan
from helios.batch.visibility import InvisibleIndices
from helios.core.errors import HeliosError
from helios.data.formats import ParsedFile, keep_records
from helios.data.formats.base import Record, Rewrite, Tree, Version

PRUNE_HINT = "choose another -o, or pass --prune to replace it"

type Versions = dict[Path, list[Version]]


def has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


@dataclass
class IndexEncoder:
    """An index file has entries for this run's `versions`, and keeps those that it had for earlier outputs."""

    plan: Plan
    target: OutputDataset
    versions: Versions
    invisible: dict[Job, InvisibleIndices]
    existing_files: list[Path]  # those that the journal has under the target's directory

    @cached_property
    def earlier_files(self) -> set[Path]:
        return set(self.existing_files) - {version.path for group in self.versions.values() for version in group}

    @cached_property
    def output_tree(self) -> Tree:
        return Tree(self.target.directory, self.existing_files)

    @cached_property
    def invisible_by_record(self) -> dict[tuple[int, Path], list[int]]:
        return {
            (id(record), job.output): indices
            for job in self.target.jobs
            for (_, record), indices in zip(job.frame.labels, self.invisible.get(job, []), strict=False)
        }

    def is_listed(self, record: Record, version: Version) -> bool:
        """A result of a frame that is in two splits is listed in `val` only if it would have no boxes otherwise."""
        if record.split != "val" or self.plan.all_splits or not version.prefix:
            return True
        frame = self.target.source.dataset.frames.get(version.source)
        return bool(frame and record.objects is not None and all(other.split == "val" for _, other in frame.labels))

    def list_versions(self, record: Record, prefix: str | None) -> list[Version]:
        """Return the versions of the record's image, or only the one with `prefix` for a per-frame file."""
        found = next(filter(None, map(self.versions.get, record.images)), [])
        found = [v for v in found if (prefix is None or v.prefix in (prefix, None)) and self.is_listed(record, v)]
        if self.plan.options.label_edits == "none":
            return [version._replace(time_of_day=None) for version in found]
        return [v._replace(invisible=self.invisible_by_record.get((id(record), v.path), ())) for v in found]

    def encode_file(self, parsed: ParsedFile, version: Version) -> bytes:
        records, path = [self.list_versions(record, version.prefix) for record in parsed.records], version.path
        rewrite = Rewrite(self.target.source.dataset.tree, parsed.path, self.target.directory, records)
        rewrite.ignore_invisible = self.plan.options.label_edits == "ignore"
        rewrite.is_shared = version.prefix is None
        content = parsed.encode(rewrite)
        if parsed.is_per_frame or not self.earlier_files or not path.is_file() or has_content(path, content):
            return content
        try:
            return keep_records(path, content, parsed.format, self.earlier_files, self.output_tree)
        except HeliosError as error:
            if self.plan.options.prune:
                return content
            raise HeliosError(f"{error}. It is kept for the earlier results that it lists: {PRUNE_HINT}") from None
