"""labelme's JSON: one file for each frame, which may embed the frame's pixels."""

import math
from copy import deepcopy
from typing import Any

from helios.core.files import make_relative_path
from helios.data.formats.base import INVISIBLE, Format, IndexFile, LabeledObject, Record, Rewrite, Tree, enclose_points


class Labelme(Format):
    name, suffixes, coordinates = "labelme", (".json",), "upright"

    def parse_object(self, item: dict[str, Any]) -> LabeledObject | None:
        shape_type, points = item.get("shape_type") or "polygon", item["points"]
        if shape_type in ("point", "points", "line", "linestrip"):
            return None
        if shape_type == "circle":
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        is_invisible = bool((item.get("flags") or {}).get(INVISIBLE))
        return LabeledObject(enclose_points(item["label"], points), is_invisible=is_invisible)

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if not file.has_keys("shapes", "imagePath"):
            return None
        name = file.json["imagePath"]
        return [
            self.make_record(name if tree.images.find(name, file.path).images else file.path.stem, file.json["shapes"])
        ]

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return True

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        content, version = deepcopy(file.json), rewrite.versions[0][0]
        content["imagePath"] = make_relative_path(version.path, rewrite.relocate(file.path.parent))
        content["imageData"] = None  # labelme prefers it to imagePath
        for shape in self.select_invisible(content["shapes"], version):
            shape["flags"] = (shape.get("flags") or {}) | {INVISIBLE: True}
        return file.encode_json(content)
