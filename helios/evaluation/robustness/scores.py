"""The scores of one condition, which detection and segmentation share."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Resamples(NamedTuple):
    """The arguments of `summarize_resamples`: a metric's value (R,) under each row of the bootstrap weights."""

    label: str
    values: Tensor
    n: int


@dataclass
class ConditionScores:
    """`metrics` is by JSON key, with the main one first. `detected` has a flag for each true box of each frame."""

    metrics: dict[str, Resamples]
    frame_scores: np.ndarray  # (N,): the count of detected objects, or mIoU
    detected: list[np.ndarray] = field(default_factory=list)
