"""Adapters from model files and names to callables, and validation of what a callable returns."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from PIL import Image

from helios.core.errors import HeliosError
from helios.evaluation.extractors import load_pretrained
from helios.media.tensors import from_pil

type Prediction = dict[str, np.ndarray]  # boxes (N, 4), scores (N,) and labels (N,); or mask (H, W)

DETECTION_KEYS = ("boxes", "scores", "labels")
OUTPUT_CONTRACT = "a dict of boxes (N, 4), scores (N,) and labels (N,), or an integer mask (H, W)"


@dataclass(frozen=True)
class Predictor:
    """A function of an RGB image, with the names of its class indices if they are known."""

    name: str
    function: Callable[[Image.Image], Any]
    classes: Sequence[str] | None = None

    def __call__(self, image: Image.Image) -> Any:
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


def load_transformers(name: str, device: torch.device, resize: bool) -> Predictor:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name)
    mappings = (
        transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING,
        transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING,
        transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING,
    )
    candidates = [mapping[type(config)] for mapping in mappings if type(config) in mapping]
    if not (matches := [item for item in candidates if item.__name__ in (config.architectures or ())]):
        raise ValueError(f"{config.architectures} is neither a detector nor a segmenter")
    model = load_pretrained(matches[0], name).to(device).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name, **({} if resize else {"do_resize": False}))

    def predict(image: Image.Image) -> Any:
        outputs, sizes = model(**processor(images=image, return_tensors="pt").to(device)), [image.size[::-1]]
        if type(model).__name__.endswith("Detection"):
            return processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes)[0]
        return processor.post_process_semantic_segmentation(outputs, target_sizes=sizes)[0]

    return Predictor(name, predict, [config.id2label[index] for index in range(config.num_labels)])


def load_torchvision(name: str, device: torch.device) -> Predictor:
    models = torchvision.models
    if name not in (names := models.list_models(models.detection) + models.list_models(models.segmentation)):
        raise ValueError(f"torchvision's detectors and segmenters are {', '.join(names)}")
    weights = models.get_model_weights(name).DEFAULT
    model, preprocess = models.get_model(name, weights=weights).to(device).eval(), weights.transforms()

    def predict(image: Image.Image) -> Any:
        outputs = model(preprocess(image)[None].to(device))
        return outputs["out"][0].argmax(0) if isinstance(outputs, Mapping) else outputs[0]

    return Predictor(f"torchvision:{name}", predict, weights.meta["categories"])


def load_onnx(path: str) -> Predictor:
    """The input is RGB float32 (1, 3, H, W) in 0..1. The outputs are `DETECTION_KEYS`, or logits (1, C, h, w)."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    (source,), names = session.get_inputs(), [output.name for output in session.get_outputs()]
    is_detector = set(DETECTION_KEYS) <= set(names)
    if (source.type, len(source.shape)) != ("tensor(float)", 4):
        raise ValueError(f"its input must be float32 (1, 3, H, W), not {source.type} {source.shape}")
    if not is_detector and len(session.get_outputs()[0].shape) != 4:
        raise ValueError(f"its outputs must be boxes, scores and labels, or logits (1, C, H, W), not {names}")

    def predict(image: Image.Image) -> Any:
        width, height = (
            n if isinstance(n, int) else own for n, own in zip(source.shape[:1:-1], image.size, strict=True)
        )
        pixels = from_pil(image.resize((width, height), Image.Resampling.BILINEAR))[None].contiguous() / 255
        outputs = dict(zip(names, session.run(None, {source.name: pixels.numpy()}), strict=True))
        if not is_detector:
            return outputs[names[0]][0].argmax(0)
        boxes = outputs["boxes"].reshape(-1, 4) * np.tile(np.divide(image.size, (width, height)), 2)
        return {"boxes": boxes, "scores": outputs["scores"].ravel(), "labels": outputs["labels"].ravel()}

    return Predictor(path, predict)


def load_ultralytics(path: str, device: torch.device) -> Predictor:
    from ultralytics import YOLO

    if not Path(path).is_file():  # Ultralytics would download a checkpoint of that name
        raise FileNotFoundError(path)
    model: Any = YOLO(path)

    def predict(image: Image.Image) -> Any:
        boxes = model(image, conf=0.001, device=device, verbose=False)[0].boxes
        return {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": boxes.cls}

    return Predictor(path, predict, [model.names[index] for index in range(len(model.names))])


def load_function(name: str) -> Predictor:
    module, _, attribute = name.partition(":")
    sys.path.insert(0, str(Path.cwd()))  # an installed command does not search the working directory
    if not callable(function := getattr(importlib.import_module(module), attribute)):
        raise TypeError(f"{attribute} is not callable")
    return Predictor(name, function, getattr(function, "classes", None))


def load_predictor(name: str, device: torch.device, resize: bool = True) -> Predictor:
    """Load `torchvision:NAME`, `FILE.onnx`, Ultralytics' `FILE.pt`, `module:function` or a transformers model.

    If `resize` is false, a transformers model sees each frame at the frame's own size.
    """
    try:
        if name.startswith("torchvision:"):
            return load_torchvision(name.removeprefix("torchvision:"), device)
        if name.endswith(".onnx"):
            return load_onnx(name)
        if name.endswith(".pt"):
            return load_ultralytics(name, device)
        if ":" in name and not Path(name).exists():
            return load_function(name)
        return load_transformers(name, device, resize)
    except Exception as error:  # these libraries share no narrower base class
        cause = str(error).strip().partition("\n")[0]
        raise HeliosError(f"cannot load the predictor {name}: {type(error).__name__}: {cause}") from error
