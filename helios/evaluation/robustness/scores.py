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
    """`metrics` is by JSON key, with the main one first."""

    metrics: dict[str, Resamples]
    class_values: dict[str, dict[str, Tensor]]  # for each metric that is a mean over classes, its terms (R,) by class
    detected: list[np.ndarray] = field(default_factory=list)  # a detector's flag for each true box of each frame
    frame_ious: list[float] = field(default_factory=list)  # a segmenter's mIoU of each frame
