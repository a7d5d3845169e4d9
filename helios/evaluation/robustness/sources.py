"""Predictions from a predictor that runs on frames relit in memory."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from helios.camera import LowLightCamera
from helios.core.errors import HeliosError
from helios.core.files import hash_file, hash_values, write_bytes_atomic
from helios.evaluation.robustness.dataset import LabeledFrame
from helios.evaluation.robustness.predictors import Prediction, Predictor, parse_prediction
from helios.media.images import DecodedImage
from helios.methods.objects.categories import list_missing_classes, match_class
from helios.methods.objects.labels import convert_labels
from helios.models.directory import CONFIG_NAME, DESCRIPTORS_NAME
from helios.relighter import Relighter

type Condition = float | str  # an altitude, SOURCE or REAL_NIGHT

SOURCE, REAL_NIGHT = "source", "night"


class Renderer:
    """Relights frames. The arguments from `camera` to `reference` are the relighter's. `frames` give their boxes."""

    def __init__(
        self,
        model: str | Path,
        device: torch.device,
        camera: LowLightCamera | None,
        seed: int,
        variety: float | None = None,
        reference: Any = None,
        frames: Sequence[LabeledFrame] = (),
        class_map: Mapping[str, str] | None = None,
        altitudes: Sequence[float] = (),
    ) -> None:
        self.relighter = relighter = Relighter(model, device)
        self.camera = camera
        self.labels = {frame.row.image: frame.objects for frame in frames if relighter.object_stage}
        self.class_map = {old: new for old, new in (class_map or {}).items() if match_class(new) is not None}
        self.missing_classes = list_missing_classes({name for x in frames for name in x.classes}, self.class_map)
        variety, light = (
            relighter.resolve_variety(variety),
            None if reference is None else relighter.measure_light(reference).resolve_time_of_day(altitudes),
        )
        self.options: dict[str, Any] = {"seed": seed, "variety": variety, "reference": light, "camera": camera}
        self.settings = self.options | {  # identifies the result
            "weights": relighter.weights_sha256,
            "config": hash_file(relighter.directory / CONFIG_NAME),
            "descriptors": hash_file(relighter.directory / DESCRIPTORS_NAME) if variety else None,
            "reference": light and [light.time_of_day, *(round(value, 4) for value in light.descriptor)],
            "camera": camera and camera.model_dump(),
            "objects": relighter.object_stage and relighter.object_stage.steps.weights_hash,
        }

    def build_box_options(self, path: Path, decoded: DecodedImage) -> dict[str, Any]:
        """Return the relighter's arguments for the labels of the frame at `path`, if it has any."""
        if (objects := self.labels.get(path)) is None:
            return {}
        boxes = convert_labels((item._replace(track=None) for item in objects), decoded)
        return {"boxes": boxes, "detect": self.missing_classes, "class_map": self.class_map}

    def render(self, path: Path, decoded: DecodedImage, conditions: Sequence[Condition]) -> Iterator[Image.Image]:
        """Yield a new upright image for each of `conditions`. The draws depend on `path.name` alone."""
        image, altitudes = decoded.oriented_rgb, [sun for sun in conditions if not isinstance(sun, str)]
        options = self.options | self.build_box_options(path, decoded)
        relit = self.relighter.sweep(image, altitudes, sequence=path.name, **options)
        return (image.copy() if isinstance(condition, str) else next(relit) for condition in conditions)


class LivePredictions:
    """Runs a predictor, and stores each prediction in `directory` under a hash of everything that it depends on."""

    def __init__(
        self, predictor: Predictor, classes: Sequence[str], renderer: Renderer, directory: Path, probe: Image.Image
    ) -> None:
        self.predictor, self.classes, self.renderer, self.directory = predictor, classes, renderer, directory
        prediction = parse_prediction(predictor(probe), classes)
        self.is_detection = "boxes" in prediction
        # A callable has no weights to hash, so its output for one frame stands in for them.
        self.fingerprint = predictor.name, list(classes), [values.round(3).tobytes() for values in prediction.values()]

    def predict(self, frame: LabeledFrame, decoded: DecodedImage, conditions: list[Condition]) -> Iterator[Prediction]:
        image_path, image_hash, paths = frame.row.image, hash_file(frame.row.image), {}
        settings = self.renderer.settings | self.renderer.build_box_options(image_path, decoded)
        for condition in conditions:
            rendering = None if isinstance(condition, str) else (condition, image_path.name, settings)
            paths[condition] = self.directory / f"{hash_values(self.fingerprint, image_hash, rendering)}.npz"
        pending = [condition for condition in conditions if not paths[condition].exists()]
        for condition, image in zip(pending, self.renderer.render(image_path, decoded, pending), strict=True):
            prediction = parse_prediction(self.predictor(image), self.classes)
            if ("boxes" in prediction) != self.is_detection:
                raise HeliosError("the predictor returned boxes for one frame and a mask for another")
            np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **prediction)
            write_bytes_atomic(paths[condition], file.getvalue())
        for path in paths.values():
            with np.load(path) as arrays:
                yield dict(arrays)
