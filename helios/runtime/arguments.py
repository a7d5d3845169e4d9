"""Validation and chunking of the arguments that both backends take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from helios.core.errors import HeliosError
from helios.core.solar import check_degrees

if TYPE_CHECKING:
    from torch import Tensor

type Altitudes = float | Sequence[float] | np.ndarray | Tensor
type Sequences = str | Sequence[str]

# A batch is processed in chunks within both limits, so peak memory is independent of the batch size.
MAX_CHUNK_IMAGES, MAX_CHUNK_PIXELS = 16, 8_000_000


def broadcast_altitudes(count: int, sun: Altitudes) -> list[float]:
    """Return `count` valid altitudes from `sun`: one value, or `count` values."""

    def to_floats(value: Any) -> Any:  # NumPy cannot read a tensor that is on a GPU, and would parse a string
        value = value.tolist() if hasattr(value, "tolist") else value
        return list(map(to_floats, value)) if isinstance(value, list | tuple | range) else value + 0.0

    try:
        values = np.array(to_floats(sun), np.float64)
    except (TypeError, ValueError, OverflowError):
        raise HeliosError(f"sun must be a number of degrees, or one for each image, not {sun!r}") from None
    if values.shape not in ((), (count,)):
        raise HeliosError(f"sun has {values.size} altitudes for {count} images")
    return [check_degrees("the sun's altitude", value) for value in np.broadcast_to(values, count).tolist()]


def broadcast_sequences(count: int, sequence: Sequences) -> list[str]:
    """Return `count` sequence names from `sequence`: one name, or `count` names."""
    if isinstance(sequence, str) or not np.iterable(sequence):
        return [str(sequence)] * count
    if len(sequence) != count:
        raise HeliosError(f"sequence has {len(sequence)} names for {count} images")
    return list(map(str, sequence))


def count_images(image: Any) -> int:
    """Return the length of a list or a batch, and 1 for anything else."""
    return len(image) if isinstance(image, list | tuple) or getattr(image, "ndim", 3) == 4 else 1


def check_fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:  # NaN fails this too
        raise HeliosError(f"{name} must be between 0 and 1, not {value}")
    return value


def check_lights(lights: float) -> float:
    return check_fraction("lights", lights)


def compute_chunk_size(height: int, width: int) -> int:
    """Return the number of images of this size that torch relights at once."""
    return min(max(MAX_CHUNK_PIXELS // (height * width), 1), MAX_CHUNK_IMAGES)
