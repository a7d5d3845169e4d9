"""Where predictions come from: a predictor on frames relit in memory, or COCO result files."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from helios.camera import LowLightCamera
from helios.core.errors import HeliosError
from helios.core.files import hash_file, hash_values, read_json, write_bytes_atomic
from helios.evaluation.robustness.dataset import LabeledFrame
from helios.evaluation.robustness.detection import orient_boxes
from helios.evaluation.robustness.predictors import Prediction, Predictor, parse_prediction
from helios.media.images import DecodedImage
from helios.models.directory import CONFIG_NAME, DESCRIPTORS_NAME
from helios.relighter import Relighter

type Condition = float | str  # an altitude, SOURCE or REAL_NIGHT

SOURCE, REAL_NIGHT = "source", "night"


class Renderer:
    """Relights frames. The arguments after `device` are the relighter's."""

    def __init__(
        self,
        model: str | Path,
        device: torch.device,
        camera: LowLightCamera | None,
        seed: int,
        variety: float | None = None,
        reference: Any = None,
    ) -> None:
        self.relighter = relighter = Relighter(model, device)
        self.camera = camera
        variety, light = (
            relighter.resolve_variety(variety),
            None if reference is None else relighter.measure_light(reference),
        )
        self.options: dict[str, Any] = {"seed": seed, "variety": variety, "reference": light, "camera": camera}
        self.settings = self.options | {  # identifies the result
            "weights": relighter.weights_sha256,
            "config": hash_file(relighter.directory / CONFIG_NAME),
            "descriptors": hash_file(relighter.directory / DESCRIPTORS_NAME) if variety else None,
            "reference": light and [round(value, 4) for value in light.descriptor],
            "camera": camera and camera.model_dump(),
        }

    def render(self, path: Path, image: Image.Image, conditions: Sequence[Condition]) -> Iterator[Image.Image]:
        """Yield a new upright `image` for each of `conditions`. The draws depend on `path.name` alone."""
        altitudes = [sun for sun in conditions if not isinstance(sun, str)]
        relit = self.relighter.sweep(image, altitudes, sequence=path.name, **self.options)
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
        for condition in conditions:
            rendering = None if isinstance(condition, str) else (condition, image_path.name, self.renderer.settings)
            paths[condition] = self.directory / f"{hash_values(self.fingerprint, image_hash, rendering)}.npz"
        pending = [condition for condition in conditions if not paths[condition].exists()]
        for condition, image in zip(
            pending, self.renderer.render(image_path, decoded.oriented_rgb, pending), strict=True
        ):
            prediction = parse_prediction(self.predictor(image), self.classes)
            if ("boxes" in prediction) != self.is_detection:
                raise HeliosError("the predictor returned boxes for one frame and a mask for another")
            np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **prediction)
            write_bytes_atomic(paths[condition], file.getvalue())
        for path in paths.values():
            with np.load(path) as arrays:
                yield dict(arrays)


class StoredPredictions:
    """Reads a COCO result file for each condition.

    Ids are those of the frames' COCO label file. Otherwise an image id is a file name, and a category id is a class
    name or an index into `classes`.
    """

    is_detection = True

    def __init__(self, paths: Mapping[Condition, Path], frames: list[LabeledFrame], classes: Sequence[str]) -> None:
        stems: dict[object, str] = {}
        names: dict[object, str] = {**dict(enumerate(classes))}
        for path in {frame.row.labels for frame in frames}:
            if path and path.suffix == ".json" and isinstance(labels := read_json(path), dict) and "images" in labels:
                stems |= {image["id"]: Path(image["file_name"]).stem for image in labels["images"]}
                names = {category["id"]: category["name"] for category in labels.get("categories", [])} | names
        known = {frame.row.image.stem for frame in frames}
        self.results: dict[Condition, dict[str, list]] = {condition: defaultdict(list) for condition in paths}
        for condition, path in paths.items():
            records = read_json(path)
            try:
                for record in records:
                    image_id, category, (x, y, width, height) = (
                        record["image_id"],
                        record["category_id"],
                        record["bbox"],
                    )
                    stem = stems.get(image_id, image_id if image_id in known else Path(str(image_id)).stem)
                    name = names.get(category, category) if isinstance(category, str) else names[category]
                    self.results[condition][stem].append(([x, y, x + width, y + height], record["score"], name))
            except (KeyError, TypeError, ValueError) as error:
                raise HeliosError(f"{path} is not a COCO result file with known category ids: {error!r}") from None
            if records and known.isdisjoint(self.results[condition]):
                raise HeliosError(f"no image_id in {path} belongs to a frame of the dataset")
        used = {name for frames in self.results.values() for rows in frames.values() for _, _, name in rows}
        self.classes = sorted({*names.values(), *used})

    def predict(self, frame: LabeledFrame, decoded: DecodedImage, conditions: list[Condition]) -> Iterator[Prediction]:
        for condition in conditions:
            rows = self.results[condition].get(frame.row.image.stem, [])
            boxes, scores, labels = zip(*rows, strict=True) if rows else ((), (), ())
            prediction = parse_prediction({"boxes": boxes, "scores": scores, "labels": labels}, self.classes)
            yield prediction | {"boxes": orient_boxes(prediction["boxes"], decoded)}
