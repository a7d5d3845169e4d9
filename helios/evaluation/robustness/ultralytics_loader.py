"""Ultralytics' checkpoints and ONNX exports as predictors, without its analytics and automatic installs."""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image

from helios.evaluation.robustness.predictors import Predictor

TASKS = ("detect", "segment", "pose", "obb", "semantic")


def import_yolo() -> Any:
    """Return the class `YOLO`. Only this process is affected: the stored Ultralytics settings are not edited.

    The import sets `OMP_NUM_THREADS`, and replaces `Image.open` with a function that installs a package when a file
    does not decode. Both are restored.
    """
    with patch.dict(os.environ, YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false"), patch.object(Image, "open", Image.open):
        from ultralytics import YOLO
        from ultralytics.utils import checks, events
    checks.AUTOINSTALL = events.events.enabled = False  # if the caller imported it first, the variables had no effect
    return YOLO


def load_ultralytics(path: str, device: torch.device) -> Predictor:
    """A semantic segmenter returns its mask, and an oriented box becomes the box that encloses it."""
    if not Path(path).is_file():  # Ultralytics would download a checkpoint of that name
        raise FileNotFoundError(path)
    model = import_yolo()(path)
    if model.task not in TASKS:
        raise ValueError(f"its task is {model.task}, not one of {', '.join(TASKS)}")

    def predict(image: Image.Image) -> Any:
        (result,) = model(image, conf=0.001, device=device, verbose=False)
        if model.task == "semantic":
            return result.semantic_mask.data
        boxes = result.obb if model.task == "obb" else result.boxes
        return {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": boxes.cls}

    names = model.names
    return Predictor(path, predict, [names[index] for index in range(len(names))])
