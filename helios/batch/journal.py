"""The record of an output directory: its settings, and each file that helios wrote there."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any, Literal, NamedTuple

from helios.batch.plan import Job
from helios.batch.settings import SETTINGS_PATH
from helios.core.errors import HeliosError
from helios.core.files import (
    FingerprintRecord,
    acquire_file_lock,
    atomic_write,
    hash_file,
    hash_values,
    make_relative_path,
    write_bytes_atomic,
)
from helios.core.migrations import migrate_journal_entries, migrate_journal_settings
from helios.core.serialization import read_versioned_json, write_versioned_json
from helios.data.formats import ParsedFile
from helios.data.formats.base import Record
from helios.data.references import make_absolute

# "edited" and "conflict" are files that the user has changed, whose inputs are respectively the same and not.
# "stale" is an unedited file that was made from other content than its source now has.
type State = Literal["pending", "done", "edited", "conflict", "stale"]


class Entry(NamedTuple):
    """One write. Paths are relative to the output directory."""

    name: str
    owner: str  # the input that it came from; empty if format version 1 wrote it
    source: str
    fingerprint: str  # of everything that its content depends on
    size: int
    mtime: int | None  # nanoseconds
    sha256: str | None
    details: Any  # a result's invisible boxes, or the altitude of a copied frame
    source_sha256: str | None = None  # of a result's source; versions 1 and 2 have none

    def matches(self, path: Path) -> bool:
        """Return whether the file at `path` is the one that was written."""
        status = path.stat()
        return self.size == status.st_size and (
            self.mtime in (None, status.st_mtime_ns) or self.sha256 == hash_file(path)
        )


def compute_file_fingerprint(path: Path, *values: object) -> str:
    status = path.stat()
    return hash_values(path.name, status.st_size, status.st_mtime_ns, *values)


def compute_job_fingerprint(
    job: Job, labels: list[tuple[ParsedFile, Record]] | None = None, with_camera: bool = True
) -> str:
    """Return a hash that changes with the job's source, altitudes, boxes, camera or sequence. Tags are stored.

    `labels` replaces the frame's own, and `with_camera` is false, to compute the hash of an earlier release.
    """
    altitudes = FingerprintRecord("Span", first=job.sun.first, last=job.sun.last)
    records = [record for _, record in (job.frame.labels if labels is None else labels)]
    boxes = [[FingerprintRecord("Box", **box._asdict()) for box in record.boxes] for record in records]
    camera = ["no headlamps"] if job.skips_headlamps and with_camera else []
    sequence = [job.sequence] if job.sequence else []
    try:
        return compute_file_fingerprint(job.frame.path, altitudes, boxes, *camera, *sequence)
    except OSError:  # relighting reports the missing source
        return "missing"


class Journal:
    """Each process appends to its own log before it renames a file into place, so no kill leaves a file unrecorded."""

    def __init__(self, output_directory: Path, rank: int = 0, prune: bool = False) -> None:
        self.prune = prune  # whether stale files may be replaced and deleted
        self.root = make_absolute(output_directory)
        self.settings_path = self.root / SETTINGS_PATH
        self.directory = self.settings_path.parent
        self.log_path = self.directory / f"done-{rank}.jsonl"
        self.log_lock = Lock()  # appending is not atomic on Windows
        self.entries = defaultdict[str, list[Entry]](list)
        self.is_migrated = False

    def acquire_lock(self) -> AbstractContextManager[None]:
        return acquire_file_lock(self.directory / "lock", f"another process is writing to {self.root}")

    def get_name(self, path: Path) -> str:
        return make_relative_path(path, self.root)

    def load(self, settings: dict[str, object]) -> None:
        """Read the entries, or raise `HeliosError` if the directory was started with other `settings`."""
        self.entries.clear()
        if not self.settings_path.exists():
            return
        record = read_versioned_json(self.settings_path, "journal")
        self.is_migrated = record["format_version"] == 1
        stored = migrate_journal_settings(record)
        changes = [
            f"{key} was {stored[key]}, now {value}"
            for key, value in settings.items()
            if stored.get(key, value) != value
        ]
        if changes:
            raise HeliosError(f"{self.root} was made with other settings ({'; '.join(changes)}): choose another -o")
        for row in migrate_journal_entries(self.root, record) if self.is_migrated else self.read_logs():
            self.entries[row[0]].append(Entry(*row))

    def read_logs(self) -> Iterator[list[Any]]:
        for log in (*self.directory.glob("files.jsonl"), *self.directory.glob("done-*.jsonl")):
            for line in log.read_bytes().splitlines():
                with suppress(ValueError):  # a kill can truncate the last line
                    if len(row := json.loads(line)) >= len(Entry._fields) - len(Entry._field_defaults):
                        yield row

    def list_files(self) -> list[Path]:
        """Return the recorded files that exist, edited or not."""
        paths = (make_absolute(self.root / name) for name, entries in self.entries.items() if entries)
        return [path for path in paths if path.is_relative_to(self.root) and path.is_file()]

    def save(self, settings: dict[str, object]) -> None:
        """Write `settings`, and compact the logs to one entry for each existing file."""
        paths = self.list_files()
        lines = (json.dumps(self.find_entry(path) or self.entries[self.get_name(path)][-1]) for path in paths)
        write_bytes_atomic(self.directory / "files.jsonl", "\n".join(lines).encode())
        write_versioned_json(self.settings_path, "journal", settings=settings)
        for log in self.directory.glob("done-*.jsonl"):
            log.unlink()

    def find_entry(self, path: Path) -> Entry | None:
        """Return the entry of the file at `path`, or None if it is missing, edited or not from helios."""
        with suppress(OSError):
            return next(
                (entry for entry in reversed(self.entries.get(self.get_name(path), [])) if entry.matches(path)), None
            )
        return None

    def get_state(self, path: Path, fingerprint: str, source: Path | None = None) -> tuple[State, Any]:
        """Return the state of the output `path`, whose inputs now have `fingerprint`, and its entry's details.

        With `source`, the file is stale rather than pending unless it is a result or a copy of that file's content.
        """
        if entry := self.find_entry(path):
            if entry.fingerprint == fingerprint:
                return "done", entry.details
            with suppress(OSError):  # relighting reports an unreadable source
                if source and not self.prune and hash_file(source) != (entry.source_sha256 or hash_file(path)):
                    return "stale", None
            return "pending", None
        if not (path.is_file() and path.stat().st_size):  # a power failure leaves empty files
            return "pending", None
        entries = [entry for entry in self.entries.get(self.get_name(path), []) if entry.fingerprint == fingerprint]
        return ("edited", entries[-1].details) if entries else ("conflict", None)

    @contextmanager
    def reserve(
        self, path: Path, owner: Path, source: Path, fingerprint: str, details: Any = None, is_result: bool = False
    ) -> Iterator[Path]:
        """Like `atomic_write`, and record the file."""
        with atomic_write(path) as temporary_path:
            yield temporary_path
            status, (name, *origin) = temporary_path.stat(), map(self.get_name, (path, owner, source))
            entry = Entry(
                name,
                origin[0],
                origin[1],
                fingerprint,
                status.st_size,
                status.st_mtime_ns,
                hash_file(temporary_path),
                details,
                hash_file(source) if is_result else None,
            )
            with self.log_lock, self.log_path.open("ab", buffering=0) as log:
                log.write(b"\n" + json.dumps(entry).encode())
            self.entries[name].append(entry)
