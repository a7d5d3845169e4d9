"""Predictions from COCO result files. Each result resolves to one frame and one class, or the run stops."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pycocotools.mask import iou
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from helios.core.errors import HeliosError, prefix_errors
from helios.core.files import read_json
from helios.data.formats.yolo import read_class_file
from helios.evaluation.robustness.category_ids import Numbering, build_numberings, select_numbering
from helios.evaluation.robustness.dataset import LabeledDataset, LabeledFrame
from helios.evaluation.robustness.detection import orient_boxes
from helios.evaluation.robustness.image_ids import FrameIndex, ImageId, find_by_name, select_unique_frames
from helios.evaluation.robustness.predictors import Prediction, parse_prediction
from helios.evaluation.robustness.sources import REAL_NIGHT, SOURCE, Condition
from helios.media.images import DecodedImage, read_geometry

type Length = Annotated[float, Field(ge=0)]
type ResultsByFrame = dict[Path, list[CocoResult]]


class CocoResult(BaseModel):
    """One detection. `bbox` is left, top, width and height, in pixels."""

    model_config = ConfigDict(allow_inf_nan=False)

    image_id: ImageId
    category_id: str | int
    bbox: tuple[float, float, Length, Length]
    score: float
    file_name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def enclose_polygon(cls, record: Any) -> Any:
        """Ultralytics writes an oriented box as `poly`, without `bbox`."""
        if isinstance(record, dict) and "bbox" not in record and "poly" in record:
            points = np.array(record["poly"], float).reshape(-1, 2)
            return record | {"bbox": [*points.min(0), *np.ptp(points, axis=0)]}
        return record

    @property
    def is_from_ultralytics(self) -> bool:
        """Whether `image_id` is derived from `file_name`, as Ultralytics' validator derives it."""
        stem = Path(self.file_name or "").stem
        return self.image_id == (int(stem) if stem.isdecimal() else stem)


def read_results(path: Path) -> list[CocoResult]:
    try:
        return TypeAdapter(list[CocoResult]).validate_python(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        location = "".join(f"[{key!r}]" for key in first["loc"][:2])
        raise HeliosError(f"{path} is not a COCO result file: results{location}: {first['msg']}") from None


def group_results(
    results: list[CocoResult], keys: list[ImageId], candidates: Mapping[ImageId, set[Path]]
) -> ResultsByFrame:
    """Group `results` by the one frame among the `candidates` of their `keys`."""
    images, groups = select_unique_frames(candidates), defaultdict(list)
    for key, result in zip(keys, results, strict=True):
        groups[images[key]].append(result)
    return groups


def convert_to_stored_pixels(results: list[CocoResult], image: Path) -> None:
    """Undo the EXIF rotation that Ultralytics applies to `image`, in place."""
    if upright := [result for result in results if result.is_from_ultralytics]:
        geometry = read_geometry(image)
        for result in upright:
            x, y, width, height = result.bbox
            left, top, right, bottom = geometry.convert_to_stored(x, y, x + width, y + height)
            result.bbox = left, top, right - left, bottom - top


def list_overlaps(results: ResultsByFrame, frames: Sequence[LabeledFrame]) -> list[tuple[str, str]]:
    """For each labeled box, return the `category_id` of the top-scoring result at IoU 0.5, and the box's class."""
    overlaps = []
    for frame in frames:
        ranked = sorted(results.get(frame.row.image, []), key=lambda result: -result.score)
        if ranked and (boxes := [item.box for item in frame.objects or () if not item.is_ignored]):
            truth = [[box.left, box.top, box.right - box.left, box.bottom - box.top] for box in boxes]
            hits = iou(np.array(truth, float), np.array([result.bbox for result in ranked]), [0] * len(ranked)) >= 0.5
            pairs = zip(hits, boxes, strict=True)
            overlaps += [(str(ranked[row.argmax()].category_id), box.category) for row, box in pairs if row.any()]
    return overlaps


class StoredPredictions:
    """Reads the COCO result file of each condition in `paths`. `classes` names the predictor's class indices."""

    is_detection = True

    def __init__(
        self,
        paths: Mapping[Condition, Path],
        dataset: LabeledDataset,
        classes: Sequence[str],
        class_map: Mapping[str, str],
    ) -> None:
        self.dataset = dataset
        self.indices = [FrameIndex(dataset.split_images), FrameIndex(dataset.all_images)]
        self.results: dict[Condition, ResultsByFrame] = {}
        for condition, path in paths.items():
            results = read_results(path)
            with prefix_errors(path):
                self.results[condition] = self.group_by_frame(results, "night" if condition == REAL_NIGHT else "day")
        ids = {str(item.category_id) for groups in self.results.values() for group in groups.values() for item in group}
        names = {key for key in ids if not key.removeprefix("-").isdecimal()}
        labeled = {name for frame in dataset.frames["day"] for name in frame.classes}
        names |= ids & {*labeled, *classes} if names else set()  # a class may be named by a number
        overlaps = list_overlaps(self.results[SOURCE], dataset.frames["day"])
        if labeled and self.results[SOURCE] and not overlaps:
            raise HeliosError(f"no result in {paths[SOURCE]} overlaps a label: bbox is [x, y, width, height] in pixels")
        self.numbering = {name: name for name in names}
        if numbers := ids - names:
            overlaps = [(key, label) for key, label in overlaps if key in numbers and class_map.get(label, label)]
            numberings = self.list_numberings(classes, labeled)
            self.numbering |= select_numbering(numbers, numberings, overlaps, class_map, bool(classes))
        # A class that is never predicted scores 0, unless an unknown name may be another spelling of it.
        self.classes = sorted({*self.numbering.values(), *classes, *(() if numbers or names - labeled else labeled)})

    @cached_property
    def coco_files(self) -> dict[Path, dict[str, Any]]:
        """The content of each label file that has COCO's format."""
        paths = {frame.row.labels for frames in self.dataset.frames.values() for frame in frames}
        contents = {path: read_json(path) for path in paths if path and path.suffix.lower() == ".json"}
        return {path: data for path, data in contents.items() if isinstance(data, dict) and "images" in data}

    def list_numberings(self, classes: Sequence[str], labeled: set[str]) -> dict[str, Numbering]:
        """Return every numbering that the results may follow. `labeled` holds the classes of the day frames."""
        numberings = build_numberings(dict(enumerate(classes)), "--classes")
        is_from_ultralytics = any(item.is_from_ultralytics for group in self.results[SOURCE].values() for item in group)
        for path, content in sorted(self.coco_files.items()):
            categories = content.get("categories") or []
            numberings[f"the ids of {path}"] = {str(item["id"]): str(item["name"]) for item in categories}
            if not classes and is_from_ultralytics:
                ordered = (str(item["name"]) for item in sorted(categories, key=lambda item: item["id"]))
                numberings |= build_numberings(dict(enumerate(ordered)), f"the categories of {path}")
        class_files = {frame.row.class_names for frame in self.dataset.frames["day"]}
        for path in () if classes else sorted(filter(None, class_files)):
            names = {int(index): name for index, name in read_class_file(path).names.items()}
            numberings |= build_numberings(names, f"the classes of {path}")
        if not classes and all(name.isdecimal() for name in labeled):  # YOLO labels without a class file
            count = max(map(int, labeled), default=-1) + 1
            numberings |= build_numberings({index: str(index) for index in range(count)}, "the labels' class indices")
        return numberings

    def list_coco_images(self, frames: Sequence[LabeledFrame]) -> dict[str, set[Path]]:
        """Return the images that each id denotes in the COCO label files of `frames`."""
        images = defaultdict[str, set[Path]](set)
        for path in self.coco_files.keys() & {frame.row.labels for frame in frames}:
            rows = (frame.row for group in self.dataset.frames.values() for frame in group)
            index = FrameIndex(row.image for row in rows if row.labels == path)
            for image in self.coco_files[path]["images"]:
                name = image["file_name"]
                matches = self.indices[-1].find_frames(name)
                images[str(image["id"])] |= (matches & index.find_frames(name)) or {path / name}  # or not evaluated
        return images

    def group_by_frame(self, results: list[CocoResult], lighting: str) -> ResultsByFrame:
        """Resolve the frame of each of `results`, which are for the frames of `lighting`.

        `file_name` decides, unless it is ambiguous. Without it, every `image_id` is a COCO id, or every one is a name.
        """
        if not results:
            return {}
        frames = self.dataset.frames[lighting]
        coco_images = self.list_coco_images(frames)
        ids, names = [item.image_id for item in results], [item.file_name or item.image_id for item in results]
        by_id = {key: coco_images.get(str(key), set()) for key in ids}
        by_name = find_by_name(dict.fromkeys(names), self.indices)
        are_names_unique = all(len(matches) == 1 for matches in by_name.values())
        if any(item.file_name for item in results):
            uses_ids = not are_names_unique and all(
                by_id[item.image_id] & by_name[name] and not item.is_from_ultralytics
                for item, name in zip(results, names, strict=True)
            )
        else:
            uses_ids = sum(map(bool, by_id.values())) >= sum(map(bool, by_name.values()))
        groups = group_results(results, ids, by_id) if uses_ids else group_results(results, names, by_name)
        if uses_ids and are_names_unique:
            alternative = group_results(results, names, by_name)
            if len(list_overlaps(alternative, frames)) > len(list_overlaps(groups, frames)):
                raise HeliosError("an image_id is one frame's COCO id and another's name: give each result a file_name")
        if not any(frame.row.image in groups for frame in frames):
            raise HeliosError(f"no image_id belongs to a labeled {lighting} frame of the evaluated split")
        for frame in frames:
            convert_to_stored_pixels(groups.get(frame.row.image, []), frame.row.image)
        return groups

    def predict(self, frame: LabeledFrame, decoded: DecodedImage, conditions: list[Condition]) -> Iterator[Prediction]:
        for condition in conditions:
            results = self.results[condition].get(frame.row.image, [])
            boxes = np.reshape([result.bbox for result in results], (-1, 4))
            boxes[:, 2:] += boxes[:, :2]
            labels = [self.numbering[str(result.category_id)] for result in results]
            scores = [result.score for result in results]
            output = {"boxes": orient_boxes(boxes.tolist(), decoded), "scores": scores, "labels": labels}
            yield parse_prediction(output, self.classes)
