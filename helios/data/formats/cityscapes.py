"""Cityscapes: files named `CITY_SEQUENCE_FRAME_TYPE`, and a JSON file of polygons for each frame."""

import re
from pathlib import Path
from typing import Any

from helios.data.formats.base import Format, IndexFile, LabeledObject, Record, Role, Tree, enclose_points

FILE_STEM = re.compile(r"(.+_\d{6}_\d{6})_((?:left|right)Img(?:8|16)bit|gt[A-Z][A-Za-z\d]+|disparity)(?:_(.+))?")
OBJECT_CLASSES = {"person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle", "caravan", "trailer"}
OBJECT_CLASSES |= {"traffic light", "traffic sign"}


def is_other_ground_truth(path: Path) -> bool:
    """Return whether `path` is a Cityscapes image other than a mask of train ids, such as `*_labelIds.png`."""
    match = FILE_STEM.fullmatch(path.stem)
    return bool(match and match[2].startswith(("gt", "disparity")) and match[3] != "labelTrainIds")


class Cityscapes(Format):
    name, suffixes = "Cityscapes", (".json",)

    def get_role(self, image: Path, tree: Tree) -> Role | None:
        if not (match := FILE_STEM.fullmatch(image.stem)):
            return None
        if "Img" not in match[2]:
            return "label"
        return None if match[3] else "frame"

    def parse_object(self, item: dict[str, Any]) -> LabeledObject | None:
        category = item["label"].removesuffix("group")
        if category not in OBJECT_CLASSES or item.get("deleted"):
            return None
        return LabeledObject(enclose_points(category, item["polygon"]), is_ignored=category != item["label"])

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        match = FILE_STEM.fullmatch(file.path.stem)
        if not (match and match[3] == "polygons" and (name := f"{match[1]}_leftImg8bit") in tree.images.by_name):
            return None
        return [self.make_record(name, file.json["objects"], subset="leftImg8bit")]

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return True
