"""Where each frame's boxes come from: its labels, and a detector for the classes that those lack."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image

from helios.batch.options import BatchOptions
from helios.batch.plan import Job, Plan
from helios.core.errors import HeliosError, format_truncated_list
from helios.data.boxes import convert_to_stored_pixels
from helios.data.dataset import Frame
from helios.data.formats import wrap_parse_errors
from helios.data.formats.yolo import read_class_file
from helios.media.images import DecodedImage
from helios.methods.objects.boxes import MAX_BOX_COUNT, ObjectBox
from helios.methods.objects.categories import check_class_map, list_missing_classes, resolve_class
from helios.methods.objects.crops import CLASS_NAMES
from helios.methods.objects.labels import convert_labels
from helios.runtime.object_stage import ObjectRequest, build_request

type Detector = Callable[[np.ndarray], list[ObjectBox]]

NO_DETECTOR = "none"


def load_detector(options: BatchOptions, device_name: str) -> Detector | None:
    """Return the user's detector, or None for the bundled one or for none."""
    if options.detector in ("bundled", NO_DETECTOR):
        return None
    import torch

    from helios.evaluation.robustness.loaders import load_predictor
    from helios.evaluation.robustness.predictors import parse_prediction

    predictor, lock = load_predictor(options.detector, torch.device(device_name)), Lock()
    if not (names := options.classes or predictor.classes):
        raise HeliosError(f"--detector {options.detector} does not name its classes: pass --classes")
    if all(resolve_class(name, options.class_map) is None for name in names):
        known = format_truncated_list(list(names))
        raise HeliosError(f"--detector has no vehicle, person, signal or sign among {known}: pass --map")

    def detect(image: np.ndarray) -> list[ObjectBox]:
        with lock, torch.no_grad():
            prediction = parse_prediction(predictor(Image.fromarray(image)), names)
        if "boxes" not in prediction:
            raise HeliosError(f"--detector {options.detector} returns masks, not boxes")
        rows = zip(*(prediction[key].tolist() for key in ("labels", "boxes", "scores")), strict=True)
        return [ObjectBox(names[label], *box)._replace(score=score) for label, box, score in rows]

    return detect


class RequestBuilder:
    """Makes the object stage's request for each frame of a plan."""

    def __init__(self, plan: Plan, variety: float, detector: Detector | None = None) -> None:
        self.options, self.variety, self.detector = plan.options, variety, detector
        self.class_map = check_class_map(plan.options.class_map)
        self.read_class_names = cache(read_class_names)
        self.missing_classes = {
            target.source.path: list_missing_classes(
                {name for frame in target.source.dataset.frames.values() for name in self.list_categories(frame)},
                self.class_map,
            )
            for target in plan.datasets
        }

    def list_categories(self, frame: Frame) -> list[str]:
        names = self.read_class_names(frame.class_names)
        return [names.get(box.category, box.category) for _, record in frame.labels for box in record.boxes]

    def read_labels(self, frame: Frame, decoded: DecodedImage) -> list[ObjectBox]:
        """Return the boxes of the label file that has the most, since several may describe the same objects."""
        parsed, record = max(frame.labels, key=lambda label: len(label[1].objects or ()))
        names, objects = self.read_class_names(frame.class_names), []
        if len(record.objects or ()) > MAX_BOX_COUNT:
            raise HeliosError(f"it has {len(record.objects or ())} boxes; up to {MAX_BOX_COUNT} work")
        for item in record.objects or ():
            box = convert_to_stored_pixels(item.box, parsed.format.coordinates, decoded.geometry)
            box = box._replace(category=names.get(box.category, box.category))
            objects.append(item._replace(box=box, track=item.track if record.track else None))
        return convert_labels(objects, decoded)

    def build(self, job: Job, decoded: DecodedImage | None) -> ObjectRequest:
        """Return the request of `job`. `decoded` is its source, or None for a frame of a video."""
        boxes = self.read_labels(job.frame, decoded) if decoded and job.frame.labels else None
        detect = self.options.detector != NO_DETECTOR and (boxes is None or self.missing_classes[job.owner])
        draws = {"variety": self.variety, "seed": self.options.seed, "sequence": job.sequence}
        return build_request(boxes, detect, self.class_map, detector=self.detector, **draws)


def read_class_names(path: Path | None) -> Mapping[str, str]:
    """Return the name of each class id in the file at `path`, if there is one."""
    if path is None:
        return {}
    with wrap_parse_errors(path):
        return read_class_file(path).names


def count_boxes(request: ObjectRequest, detected: list[ObjectBox]) -> Counter[tuple[str, str]]:
    """Count a frame's boxes by origin, which is `labels`, `detector` or `unused`, and by class or category."""
    counts = Counter[tuple[str, str]]()
    for origin, boxes in (("labels", request.boxes), ("detector", detected)):
        for box in boxes:
            index = resolve_class(box.category, request.class_map)
            counts[("unused", box.category) if index is None else (origin, CLASS_NAMES[index])] += 1
    return counts


def describe_box_counts(counts: Counter[tuple[str, str]]) -> list[str]:
    """Return the summary's lines for the sum of `count_boxes`."""
    titles = {"labels": "boxes lit from labels", "detector": "boxes lit from the detector"}
    titles["unused"] = "boxes of other classes, left unlit (see --map)"
    parts = {origin: [f"{n} {name}" for (key, name), n in counts.most_common() if key == origin] for origin in titles}
    return [f"{titles[origin]}: {format_truncated_list(items, 8)}" for origin, items in parts.items() if items]
