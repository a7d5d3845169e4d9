"""The scores of every condition, and what is derived from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from helios.evaluation.bootstrap import MetricResult, summarize_resamples
from helios.evaluation.robustness.scores import ConditionScores
from helios.evaluation.robustness.sources import REAL_NIGHT, SOURCE, Condition
from helios.evaluation.scoring import truncate_pair

FAILURE_RATIO = 0.75  # a frame or a class fails when its score is at most this fraction of its source's


class Failure(NamedTuple):
    """The highest altitude at which a frame or a class fails, with its scores in the source and at that altitude."""

    subject_index: int  # into `paths` or `classes`
    sun: float
    before: float
    after: float


def rank_failures(source: Sequence[float], relit: Mapping[float, Sequence[float]]) -> list[Failure]:
    """Compare the scores in `source` with those at each descending altitude. The highest, then worst, come first."""
    failures: dict[int, Failure] = {}
    for sun, scores in relit.items():
        for index in np.argsort(np.subtract(scores, source), kind="stable").tolist():
            if source[index] > 0 and scores[index] <= FAILURE_RATIO * source[index]:
                failures.setdefault(index, Failure(index, sun, source[index], scores[index]))
    return list(failures.values())


@dataclass
class RobustnessResults:
    """`paths` and `boxes` (rows of an index into `classes`, then corners) describe the day frames."""

    predictor: str
    paths: list[Path]
    boxes: list[np.ndarray]  # empty for a segmenter
    classes: list[str]
    altitudes: list[float]  # descending
    scores: dict[Condition, ConditionScores]

    @cached_property
    def metrics(self) -> dict[Condition, dict[str, MetricResult]]:
        """The results by condition ("source", an altitude or "night") and then by JSON key."""
        return {
            condition: {key: summarize_resamples(*resamples) for key, resamples in scores.metrics.items()}
            for condition, scores in self.scores.items()
        }

    def get_comparable_values(self, key: str, conditions: list[Condition]) -> list[torch.Tensor]:
        """Return the resamples of the metric `key` in each of `conditions`, on the classes that they share, if any."""
        scores = [self.scores[condition] for condition in conditions]
        if not all(key in item.metrics for item in scores):
            return []
        if key not in scores[0].class_values:
            return [item.metrics[key].values for item in scores]
        terms = [item.class_values[key] for item in scores]
        shared = [name for name in self.classes if all(name in values for values in terms)]
        return [torch.stack([values[name] for name in shared]).nanmean(0) for values in terms if shared]

    def compute_drop_fractions(self) -> dict[str, MetricResult]:
        """Return the drop at the lowest altitude over the drop on real nights, where the latter is significant.

        If the interval of the real drop includes 0, the ratio is unbounded. A mean over classes is taken over those
        that occur both by day and by night.
        """
        fractions = {}
        for key, real in self.scores[REAL_NIGHT].metrics.items() if REAL_NIGHT in self.scores else ():
            if not (values := self.get_comparable_values(key, [SOURCE, self.altitudes[-1], REAL_NIGHT])):
                continue
            source, relit, night = values
            real_drop = torch.sub(*truncate_pair(source, night))
            if (summarize_resamples(key, real_drop, real.n).low or 0) > 0:
                ratio = torch.div(*truncate_pair(source - relit, real_drop))
                fractions[key] = summarize_resamples(real.label, ratio, self.scores[SOURCE].metrics[key].n)
        return fractions

    def list_objects(self) -> list[dict[str, object]]:
        """Return each true box, with the highest altitude at which it is missed if it is detected in the source."""
        objects = []
        for frame, table in enumerate(self.boxes):
            for index, (label, *box) in enumerate(table.tolist()):
                detected = bool(self.scores[SOURCE].detected[frame][index])
                missed = (sun for sun in self.altitudes if detected and not self.scores[sun].detected[frame][index])
                identity = {"image": str(self.paths[frame]), "class": self.classes[int(label)], "box": box}
                objects.append(identity | {"detected_in_source": detected, "first_missed": next(missed, None)})
        return objects

    def get_retained_flags(self, condition: Condition) -> list[np.ndarray]:
        """Return, for each true box of each frame, whether it is detected both in the source and in `condition`."""
        return list(map(np.logical_and, self.scores[SOURCE].detected, self.scores[condition].detected))

    def score_frames(self, condition: Condition) -> list[float]:
        """Return each frame's count of retained objects, or its mIoU."""
        if self.boxes:
            return [int(flags.sum()) for flags in self.get_retained_flags(condition)]
        return self.scores[condition].frame_ious

    def score_classes(self, condition: Condition) -> Sequence[float]:
        """Return each class's count of retained objects, or its IoU."""
        if self.boxes:
            labels = np.concatenate(self.boxes)[np.concatenate(self.get_retained_flags(condition)), 0]
            return np.bincount(labels.astype(int), minlength=len(self.classes)).tolist()
        ious = self.scores[condition].class_values["miou"]
        return [float(ious[name][0]) if name in ious else 0 for name in self.classes]

    def rank_frame_failures(self) -> list[Failure]:
        return rank_failures(self.score_frames(SOURCE), {sun: self.score_frames(sun) for sun in self.altitudes})

    def rank_class_failures(self) -> list[Failure]:
        return rank_failures(self.score_classes(SOURCE), {sun: self.score_classes(sun) for sun in self.altitudes})
