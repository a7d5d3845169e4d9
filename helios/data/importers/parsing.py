"""Parsing helpers that the importers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from helios.core.errors import HeliosError
from helios.data.formats.base import PARSE_ERRORS, describe_error
from helios.media.images import list_visible_files


def parse_unix_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def has_gps_fix(latitude: float, longitude: float) -> bool:
    """A receiver with no fix writes zeros."""
    return bool(latitude or longitude)


def list_directory(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise HeliosError(f"{directory} is not a directory")
    return list_visible_files(directory)


@contextmanager
def wrap_format_errors(dataset: str, path: Path) -> Iterator[None]:
    """Convert a missing key or a wrong type within the block to a `HeliosError` that names `path` and `dataset`."""
    try:
        yield
    except HeliosError:
        raise
    except (*PARSE_ERRORS, OverflowError) as error:
        cause = describe_error(error)
        raise HeliosError(f"{path} is not in {dataset}'s format ({cause})") from None
