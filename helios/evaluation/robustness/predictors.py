"""A predictor, and validation of what it returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from helios.core.errors import HeliosError
from helios.runtime.threads import limit_threads

type Prediction = dict[str, np.ndarray]  # boxes (N, 4), scores (N,) and labels (N,); or mask (H, W)

DETECTION_KEYS = ("boxes", "scores", "labels")
OUTPUT_CONTRACT = "a dict of boxes (N, 4), scores (N,) and labels (N,), or an integer mask (H, W)"


def preserve_thread_counts() -> AbstractContextManager[None]:
    """Restore OpenCV's and torch's thread counts after the block. Ultralytics lowers them, which slows relighting."""
    return limit_threads(torch.get_num_threads())


@dataclass(frozen=True)
class Predictor:
    """A function of an RGB image, with the names of its class indices if they are known."""

    name: str
    function: Callable[[Image.Image], Any]
    classes: Sequence[str] | None = None

    def __call__(self, image: Image.Image) -> Any:
        with preserve_thread_counts():
            return self.function(image)


def to_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().double() if isinstance(values, torch.Tensor) else values)


def parse_prediction(output: Any, classes: Sequence[str]) -> Prediction:
    """Validate a predictor's `output`, whose labels are indices into `classes` or names from it."""
    try:
        if isinstance(output, Mapping):
            boxes, scores, labels = (to_array(output[key]) for key in DETECTION_KEYS)
            if labels.dtype.kind == "U":
                labels = np.array([classes.index(name) if name in classes else -1 for name in labels])
            prediction = {"boxes": boxes.astype(float).reshape(len(scores), 4), "scores": scores.astype(float)}
            is_valid = labels.shape == scores.shape == (len(scores),) and all(
                np.isfinite(values).all() for values in prediction.values()
            )
        else:
            prediction, labels = {}, to_array(output)
            is_valid = labels.ndim == 2 and labels.size > 0
        is_valid = is_valid and (labels % 1 == 0).all()
    except (KeyError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise HeliosError(f"the predictor must return {OUTPUT_CONTRACT}, with finite values")
    if ((labels < 0) | (labels >= len(classes))).any():
        raise HeliosError(f"the predictor returned a label outside its {len(classes)} classes: check --classes")
    return prediction | {"labels" if prediction else "mask": labels.astype(np.int32)}
