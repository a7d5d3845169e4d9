"""The scores of every condition, and what is derived from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from helios.evaluation.bootstrap import MetricResult, summarize_resamples
from helios.evaluation.robustness.scores import ConditionScores
from helios.evaluation.robustness.sources import REAL_NIGHT, SOURCE, Condition
from helios.evaluation.scoring import truncate_pair

FAILURE_RATIO = 0.75  # a frame fails when its score is at most this fraction of its source's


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

    def compute_drop_fractions(self) -> dict[str, MetricResult]:
        """Return the drop at the lowest altitude over the drop on real nights, where the latter is significant.

        If the interval of the real drop includes 0, the ratio is unbounded.
        """
        fractions = {}
        for key, real in self.scores[REAL_NIGHT].metrics.items() if REAL_NIGHT in self.scores else ():
            source, relit = (self.scores[condition].metrics.get(key) for condition in (SOURCE, self.altitudes[-1]))
            if not (source and relit):
                continue
            real_drop = torch.sub(*truncate_pair(source.values, real.values))
            if (summarize_resamples(key, real_drop, real.n).low or 0) > 0:
                ratio = torch.div(*truncate_pair(source.values - relit.values, real_drop))
                fractions[key] = summarize_resamples(real.label, ratio, source.n)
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

    def rank_failures(self) -> list[tuple[int, float]]:
        """Return the index and the highest failing altitude of each frame that fails: highest, then worst, first."""
        source, failures = self.scores[SOURCE].frame_scores, dict[int, float]()
        for sun in self.altitudes:
            relit = self.scores[sun].frame_scores
            for index in np.argsort(relit - source, kind="stable").tolist():
                if source[index] > 0 and relit[index] <= FAILURE_RATIO * source[index]:
                    failures.setdefault(index, sun)
        return list(failures.items())
