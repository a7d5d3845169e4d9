"""The labeled boxes of a manifest's frames, in any format of `helios.data.formats`."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from helios.core.errors import HeliosError
from helios.data.formats import parse_label_file, wrap_parse_errors
from helios.data.formats.base import Box, LabeledObject, Record, Tree
from helios.data.formats.yolo import read_class_file
from helios.data.manifest import ManifestRow
from helios.data.references import make_absolute
from helios.media.images import Geometry, read_geometry

__all__ = ["Box", "LabeledObject", "convert_to_stored_pixels", "load_boxes", "load_objects"]


def convert_to_stored_pixels(box: Box, coordinates: str, geometry: Geometry) -> Box:
    """Convert `box` from a format's `coordinates` to pixels of the image before its EXIF rotation."""
    if coordinates == "stored":
        return box
    width, height = geometry.upright_size if coordinates == "normalized" else (1, 1)
    corners = box.left * width, box.top * height, box.right * width, box.bottom * height
    return Box(box.category, *geometry.convert_to_stored(*corners))


def load_objects(frames: list[ManifestRow]) -> list[list[LabeledObject] | None]:
    """Return each frame's objects, ignore regions included, with boxes in stored pixels. None if it is not labeled."""
    read_classes, groups = cache(read_class_file), defaultdict[Path, list[int]](list)
    results: list[list[LabeledObject] | None] = [None] * len(frames)

    def convert_record(record: Record, coordinates: str, frame: ManifestRow) -> list[LabeledObject]:
        if record.error:
            raise HeliosError(f"{frame.labels}: {record.error}")
        if coordinates == "stored":
            return record.objects or []
        with wrap_parse_errors(frame.class_names or frame.image):
            names = read_classes(frame.class_names).names if frame.class_names else {}
        geometry, objects = read_geometry(frame.image), []
        for item in record.objects or []:
            box = item.box._replace(category=names.get(item.box.category, item.box.category))
            objects.append(item._replace(box=convert_to_stored_pixels(box, coordinates, geometry)))
        return objects

    for index, frame in enumerate(frames):
        if frame.labels:
            groups[frame.labels].append(index)
    for path, indices in groups.items():
        images = {index: make_absolute(frames[index].image) for index in indices}
        tree = Tree(make_absolute(path.parent), images.values())
        tree.class_files = {image: file for index, image in images.items() if (file := frames[index].class_names)}
        parsed = parse_label_file(make_absolute(path), tree)
        records = {image: record for record in parsed.records for image in record.images}
        for index, image in images.items():
            if image in records:
                results[index] = convert_record(records[image], parsed.format.coordinates, frames[index])
    return results


def load_boxes(frames: list[ManifestRow]) -> list[list[Box] | None]:
    """Return each frame's boxes in stored pixels, except those flagged as invisible. None if it is not labeled."""
    return [
        None if objects is None else [item.box for item in objects if not item.is_invisible]
        for objects in load_objects(frames)
    ]
