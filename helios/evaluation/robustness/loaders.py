"""Adapters from model files and names to predictors."""

import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from PIL import Image

from helios.core.errors import HeliosError
from helios.evaluation.extractors import load_pretrained
from helios.evaluation.robustness.predictors import DETECTION_KEYS, Predictor, preserve_thread_counts
from helios.evaluation.robustness.ultralytics_loader import load_ultralytics
from helios.media.tensors import from_pil
from helios.runtime.session import import_onnxruntime


def load_processor(name: str, resize: bool) -> Any:
    """Return the model's image processor, set to map the whole frame onto the whole input.

    Post-processing stretches the output over the frame, which is wrong after a center crop or padding to a fixed size.
    """
    processor = transformers.AutoImageProcessor.from_pretrained(name, **({} if resize else {"do_resize": False}))
    if getattr(processor, "do_center_crop", False):
        processor.do_center_crop = False
        if not processor.size.get("shortest_edge"):  # the model may take no other size
            processor.size = processor.crop_size
    if getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None):
        processor.do_pad, processor.size = False, processor.pad_size
    return processor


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
    processor = load_processor(name, resize)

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


def decode_mask(output: np.ndarray, class_count: int) -> np.ndarray:
    """Return class indices (h, w) from logits (1, `class_count`, h, w), or from indices with any axes of length 1."""
    if output.ndim == 4 and output.shape[1] == class_count > 1 and output.dtype.kind == "f":
        if np.isnan(output).any():
            raise ValueError("its logits hold NaN")
        return output[0].argmax(0)
    if (mask := output.squeeze()).ndim != 2:
        expected = f"logits (1, {class_count}, h, w), with a channel for each of --classes, or class indices (1, h, w)"
        raise ValueError(f"its output must be {expected}, not {output.dtype} {output.shape}")
    return mask


def load_onnx(path: str, device: torch.device, classes: Sequence[str]) -> Predictor:
    """The input is RGB float32 (1, 3, H, W) in 0..1. The outputs are `DETECTION_KEYS`, or as for `decode_mask`."""
    if not (onnxruntime := import_onnxruntime()):
        raise ModuleNotFoundError("No module named 'onnxruntime'")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    if session.get_modelmeta().custom_metadata_map.get("author") == "Ultralytics":
        return load_ultralytics(path, device)
    (source,), names = session.get_inputs(), [output.name for output in session.get_outputs()]
    is_detector = set(DETECTION_KEYS) <= set(names)
    if (source.type, len(source.shape)) != ("tensor(float)", 4):
        raise ValueError(f"its input must be float32 (1, 3, H, W), not {source.type} {source.shape}")

    def predict(image: Image.Image) -> Any:
        width, height = (
            n if isinstance(n, int) else own for n, own in zip(source.shape[:1:-1], image.size, strict=True)
        )
        pixels = from_pil(image.resize((width, height), Image.Resampling.BILINEAR))[None].contiguous() / 255
        outputs = dict(zip(names, session.run(None, {source.name: pixels.numpy()}), strict=True))
        if not is_detector:
            return decode_mask(outputs[names[0]], len(classes))
        boxes = outputs["boxes"].reshape(-1, 4) * np.tile(np.divide(image.size, (width, height)), 2)
        return {"boxes": boxes, "scores": outputs["scores"].ravel(), "labels": outputs["labels"].ravel()}

    return Predictor(path, predict)


def load_function(name: str) -> Predictor:
    module, _, attribute = name.partition(":")
    sys.path.insert(0, str(Path.cwd()))  # an installed command does not search the working directory
    if not callable(function := getattr(importlib.import_module(module), attribute)):
        raise TypeError(f"{attribute} is not callable")
    return Predictor(name, function, getattr(function, "classes", None))


@contextmanager
def wrap_library_errors(message: str) -> Iterator[None]:
    """Convert an exception within the block to a one-line `HeliosError` that starts with `message`."""
    try:
        yield
    except Exception as error:  # these libraries share no narrower base class
        cause = str(error).strip().partition("\n")[0]
        raise HeliosError(f"{message}: {type(error).__name__}: {cause}") from error


def load_predictor(
    name: str, device: torch.device, resize: bool = True, classes: Sequence[str] | None = None
) -> Predictor:
    """Load `torchvision:NAME`, `FILE.onnx`, Ultralytics' `FILE.pt`, `module:function` or a transformers model.

    If `resize` is false, a transformers model sees each frame at the frame's own size.
    `classes` names the channels of an ONNX segmenter's logits.
    """
    with wrap_library_errors(f"cannot load the predictor {name}"), preserve_thread_counts():
        if name.startswith("torchvision:"):
            predictor = load_torchvision(name.removeprefix("torchvision:"), device)
        elif name.endswith(".onnx"):
            predictor = load_onnx(name, device, classes or ())
        elif name.endswith(".pt"):
            predictor = load_ultralytics(name, device)
        elif ":" in name and not Path(name).exists():
            return load_function(name)  # an error in the user's own code keeps its traceback
        else:
            predictor = load_transformers(name, device, resize)
    return replace(predictor, function=wrap_library_errors(f"cannot run the predictor {name}")(predictor.function))
