"""Atomic writes, file locks and fingerprints."""

import hashlib
import json
import os
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from helios.core.errors import HeliosError, WriteError


class FingerprintRecord:
    """Stands for an object in a stored fingerprint, so that renaming the object's class or fields changes no hash.

    `tag` and the names in `fields` are part of the stored formats.
    """

    def __init__(self, tag: str, /, **fields: object) -> None:
        self.text = f"{tag}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    def __repr__(self) -> str:
        return self.text


def hash_values(*values: object) -> str:
    """Return 16 hex digits that identify `values`: built-in values, or `FingerprintRecord` for any other object."""
    return hashlib.sha256(repr(values).encode(errors="surrogateescape")).hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(files: Iterable[Path]) -> str:
    """Return 16 hex digits that identify the contents of `files`, in order."""
    return hash_values(*map(hash_file, files))


@contextmanager
def atomic_write(path: Path, writer_id: object = None) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block exits without an exception.

    Its name is deterministic, so a retry overwrites a killed process's file. Concurrent writers pass a `writer_id`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{hash_values(path.name, writer_id)}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` or an encoder's `ValueError` within the block to a `WriteError` that names `path`."""
    try:
        yield
    except HeliosError:
        raise
    except (OSError, ValueError) as error:
        raise WriteError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


def write_bytes_atomic(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_json(path: Path) -> Any:
    """Parse the file at `path`, or raise a `HeliosError` that names it."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise HeliosError(f"{path} is not valid JSON: {error}") from None
    except OSError as error:
        raise HeliosError(f"{path}: {error.strerror}") from None


def make_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, or absolute if they are on different Windows drives."""
    try:
        return Path(os.path.relpath(path, directory)).as_posix()
    except ValueError:
        return path.absolute().as_posix()


def is_same_name(first: Path, second: Path) -> bool:
    """Return whether the file system takes two paths that differ only in case or Unicode form for one file."""
    directory = next(parent for parent in first.parents if parent.is_dir())
    with wrap_write_errors(first), tempfile.TemporaryDirectory(prefix=".", dir=directory) as probe:
        names = [Path(probe, *path.parts[1:]) for path in (first, second)]
        names[0].mkdir(parents=True)
        return names[1].exists()


def check_case_collisions(paths: Iterable[Path]) -> None:
    """Raise `HeliosError` if two of the absolute `paths` would be one file, as `A.jpg` and `a.jpg` are on macOS."""
    seen: dict[str, Path] = {}
    for path in paths:
        first = seen.setdefault(unicodedata.normalize("NFD", str(path)).casefold(), path)
        if str(first) != str(path) and is_same_name(first, path):
            raise HeliosError(f"{first} and {path} are one file on the output's file system: rename one source")


@contextmanager
def acquire_file_lock(path: Path, error_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `path`, or raise `HeliosError(error_message)` if another process holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise HeliosError(error_message) from None
    with lock:
        yield
