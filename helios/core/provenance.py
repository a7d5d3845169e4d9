"""Records of which source a result came from, for directories that have no journal.

A record is an empty file whose name hashes the contents of both, so concurrent writers need no lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from helios.core.files import atomic_write, hash_file, hash_files, hash_values

type Source = Path | bytes  # a file, or a digest of what is in memory


def get_record_path(result: Path, source: Source) -> Path:
    name = hash_files([source, result]) if isinstance(source, Path) else hash_values(source, hash_file(result))
    return result.parent / ".helios" / "results" / name


def record_result(result: Path, source: Source) -> None:
    """Record that the present content of `result` was made from the present content of `source`."""
    path = get_record_path(result, source)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def is_unedited_result(result: Path, source: Source) -> bool:
    return result.is_file() and get_record_path(result, source).exists()


@contextmanager
def reserve_result(result: Path, source: Source) -> Iterator[Path]:
    """Like `atomic_write`, and record the file before it is renamed."""
    with atomic_write(result) as temporary_path:
        yield temporary_path
        record_result(temporary_path, source)
