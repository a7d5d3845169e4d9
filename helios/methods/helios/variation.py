"""Light that is taken from other frames: drawn from a model's training frames, or measured in reference images.

A *variation* is float32 (B, 2, 10), with one row for day and one for night. A row is an offset from the typical
illumination descriptor followed by 0, or a reference's descriptor followed by 1. This module does not import torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from helios.core.errors import HeliosError
from helios.core.files import write_bytes_atomic
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_FULL_DAY_ALTITUDE, hash_to_unit_interval
from helios.models.directory import DESCRIPTORS_NAME

TIMES_OF_DAY = ("day", "night")
VARIATION_SHAPE = (2, 10)
MAX_DESCRIPTOR_COUNT = 1024  # for each time of day
INLIER_FRACTION = 0.9  # the rest are mostly tunnels, glare and wrong labels
TWILIGHT_MARGIN = 4.0  # degrees from the horizon, within which neither the day's colors apply nor the night's
MIN_DAY_BRIGHTNESS = 0.15  # of a descriptor's mean: about halfway between the mean night and the mean day


@dataclass(frozen=True)
class ReferenceLight:
    """The illumination descriptors of one or more reference images, from `Relighter.measure_light`."""

    descriptor: tuple[float, ...]  # 9 values for each image
    time_of_day: str | None = None  # whose light the images replace; None leaves that to each call

    @property
    def rows(self) -> np.ndarray:
        """The descriptors as (N, 9)."""
        return np.reshape(self.descriptor, (-1, VARIATION_SHAPE[1] - 1))

    def resolve_time_of_day(self, altitudes: Sequence[float]) -> Self:
        """Return this light for the time of day that `altitudes` request, unless it already has one.

        If they request both day and night, or neither, the median brightness of the images decides.
        """
        if self.time_of_day:
            return self
        requested = {"day" if altitude > 0 else "night" for altitude in altitudes if abs(altitude) > TWILIGHT_MARGIN}
        estimated = "day" if np.median(self.rows.mean(1)) > MIN_DAY_BRIGHTNESS else "night"
        return replace(self, time_of_day=requested.pop() if len(requested) == 1 else estimated)


def write_descriptors(directory: Path, altitudes: Sequence[float], descriptors: np.ndarray) -> None:
    """Store day and night inliers of `descriptors` (N, 9), which were measured at `altitudes`. NaN rows are skipped."""
    tensors, is_measured = {}, ~np.isnan(descriptors[:, 0])
    masks = np.greater_equal(altitudes, MIN_FULL_DAY_ALTITUDE), np.less(altitudes, MAX_NIGHT_ALTITUDE)
    for time_of_day, mask in zip(TIMES_OF_DAY, masks, strict=True):
        if len(rows := descriptors[mask & is_measured]):
            distances = np.linalg.norm(rows - rows.mean(0), axis=1)
            inliers = rows[distances <= np.quantile(distances, INLIER_FRACTION, method="higher")]
            tensors[time_of_day] = np.random.default_rng(0).permutation(inliers)[:MAX_DESCRIPTOR_COUNT]
    write_bytes_atomic(directory / DESCRIPTORS_NAME, save({name: x.astype(np.float16) for name, x in tensors.items()}))


def read_descriptor_offsets(directory: Path) -> dict[str, np.ndarray]:
    """Return, by time of day, the stored descriptors (N, 9) minus their mean. Empty for a model without the file."""
    if not (path := directory / DESCRIPTORS_NAME).exists():
        return {}
    try:
        tensors = {name: x.astype(np.float32) for name, x in load_file(path).items()}
    except (SafetensorError, OSError) as error:
        raise HeliosError(f"{path} is damaged: {error}") from None
    if not all(x.shape[1:] == (VARIATION_SHAPE[1] - 1,) and len(x) and np.isfinite(x).all() for x in tensors.values()):
        raise HeliosError(f"{path} is damaged: expected finite tensors of shape (N, 9)")
    return {name: x - x.mean(0) for name, x in tensors.items()}


def build_variation(
    offsets: dict[str, np.ndarray],
    variety: float,
    seed: int,
    sequences: Sequence[str],
    reference: ReferenceLight | None,
) -> np.ndarray:
    """Return a variation for each of `sequences`: a draw from `reference`, or else `variety` times one from `offsets`.

    `reference` applies to its `time_of_day`.
    """
    variation = np.zeros((len(sequences), *VARIATION_SHAPE), np.float32)
    for index, time_of_day in enumerate(TIMES_OF_DAY):
        if reference and reference.time_of_day == time_of_day:
            variation[:, index, :-1] = draw_rows(reference.rows, f"{time_of_day} {seed}", sequences)
            variation[:, index, -1] = 1
        elif (rows := offsets.get(time_of_day)) is not None:
            variation[:, index, :-1] = variety * draw_rows(rows, f"{time_of_day} {seed}", sequences)
    return variation


def draw_rows(rows: np.ndarray, salt: str, sequences: Sequence[str]) -> np.ndarray:
    """Return one of `rows` for each of `sequences`, selected by a hash of `salt` and its name."""
    return rows[[int(hash_to_unit_interval(f"{salt} {sequence}") * len(rows)) for sequence in sequences]]
