"""User-facing errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class HeliosError(ValueError):
    """Invalid input. The message is one line that names the cause."""


class WriteError(HeliosError):
    """An output could not be written. The message names it, and `__cause__` has the `errno`."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import within the block to a `HeliosError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise HeliosError(f"this needs {error.name}: install helios-relight[{extra}]") from None


@contextmanager
def prefix_errors(origin: object) -> Iterator[None]:
    """Convert a `ValueError` or an `OSError` within the block to a `HeliosError` that starts with `origin`."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise HeliosError(f"{origin}: {getattr(error, 'strerror', None) or error}") from None


def format_suggestion(names: Sequence[str]) -> str:
    """Return ` (did you mean …?)` with the first three of `names`, or nothing if there are none."""
    return f" (did you mean {' or '.join(names[:3])}?)" if names else ""


def format_truncated_list(items: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` of `items` with commas, and count the rest."""
    return ", ".join(map(str, items[:limit])) + (f" and {len(items) - limit} more" if len(items) > limit else "")
