"""Records of which source a result came from, for directories that have no journal.

A record is an empty file whose name hashes the contents of both, so concurrent writers need no lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from helios.core.files import atomic_write, hash_files


def get_record_path(result: Path, source: Path) -> Path:
    return result.parent / ".helios" / "results" / hash_files([source, result])


def record_result(result: Path, source: Path) -> None:
    """Record that the present content of `result` was made from the present content of `source`."""
    path = get_record_path(result, source)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def is_unedited_result(result: Path, source: Path) -> bool:
    return result.is_file() and get_record_path(result, source).exists()


@contextmanager
def reserve_result(result: Path, source: Path) -> Iterator[Path]:
    """Like `atomic_write`, and record the file before it is renamed."""
    with atomic_write(result) as temporary_path:
        yield temporary_path
        record_result(temporary_path, source)
