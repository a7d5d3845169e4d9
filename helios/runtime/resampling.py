"""torch's `interpolate` along one axis as a banded matrix product, which can be computed one strip at a time."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

type Mode = Literal["bilinear", "bicubic"]


class Band(NamedTuple):
    """`output[targets] = weights @ input[sources]`."""

    targets: slice
    sources: slice
    weights: np.ndarray


def evaluate_cubic_kernel(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = −0.5."""
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.where(distance < 1, near, far * (distance < 2))


@lru_cache(64)
def compute_bands(input_size: int, output_size: int, mode: Mode, band_size: int) -> list[Band]:
    """Return the bands, of `band_size` outputs each, of a resize. Only `bicubic` is antialiased."""
    scale, bands = input_size / output_size, []
    stretch, radius = (max(scale, 1), 2) if mode == "bicubic" else (1, 1)
    for start in range(0, output_size, band_size):
        targets = slice(start, min(start + band_size, output_size))
        centers = (np.arange(targets.start, targets.stop) + 0.5) * scale - 0.5
        first, last = int(centers[0] - radius * stretch + 1), int(centers[-1] + radius * stretch)
        sources = slice(max(first, 0), min(last + 1, input_size))
        distance = np.abs(np.arange(sources.start, sources.stop) - centers[:, None]) / stretch
        weights = evaluate_cubic_kernel(distance) if mode == "bicubic" else (1 - distance).clip(0)
        bands.append(Band(targets, sources, (weights / weights.sum(1, keepdims=True)).astype(np.float32)))
    return bands
