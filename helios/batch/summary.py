"""What happened to each input file."""

import errno
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from helios.core.errors import HeliosError
from helios.data.dataset import Dataset

RELIT, COPIED, FAILED, LEFT_OUT = "relit", "copied", "failed", "left out by --only"


@dataclass
class RunSummary:
    files: dict[Path, str] = field(default_factory=dict)  # each input file's status, such as "relit" or "failed"
    outputs: list[Path] = field(default_factory=list)  # the results that this run wrote
    errors: list[str] = field(default_factory=list)  # one line for each failure
    notes: list[str] = field(default_factory=list)
    stale: list[Path] = field(default_factory=list)  # outputs that the inputs no longer give; deleted with `prune`
    resumed_count: int = 0  # results that an earlier run wrote
    invisible_count: int = 0  # boxes
    box_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by origin and class

    def add_error(self, path: Path, message: str) -> None:
        self.files[path] = FAILED
        self.errors.append(message)

    def set_status(self, path: Path, status: str) -> None:
        """Record the status of one of a file's outputs. A failure outranks a result, and a result a copy."""
        if self.files.get(path) not in (FAILED, RELIT):
            self.files[path] = status

    def add_dataset(self, dataset: Dataset) -> None:
        """Record the files of `dataset` that are excluded or unreadable."""
        self.notes += dataset.notes
        self.files |= {path: f"left out as {reason}" for path, reason in dataset.excluded.items()}
        for path, message in dataset.errors.items():
            self.add_error(path, message)

    def format_counts(self) -> str:
        """Return one line that counts every input file, with an example of each kind that was left out."""
        examples = {status: path for path, status in reversed(self.files.items()) if status.startswith("left out as")}
        parts = [
            f"{count} {status}" + (f" (such as {examples[status]})" if status in examples else "")
            for status, count in Counter(self.files.values()).most_common()
        ]
        return f"{len(self.files)} input files: {', '.join(parts)}"


def raise_if_disk_full(error: HeliosError) -> HeliosError:
    """Return `error`, unless it means that every later write would fail too."""
    if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise HeliosError(f"{error}. Make room, and the same command finishes the job")
    return error
