"""KITTI: numbered camera directories, and the object benchmark's text file for each frame."""

import re
from pathlib import Path

from helios.data.formats.base import Box, Format, IndexFile, LabeledObject, Record, Rewrite, Role, Tree

CAMERA_DIRECTORY = re.compile(
    r"(?!.*(depth|disp|mask|label|semantic|instance|flow|velodyne))(.*/)?image_0?[0-3](/data)?"
)
LABEL_DIRECTORY = re.compile(r"(disp|flow)_(noc|occ)(_[01])?|obj_map|semantic(_rgb)?|instance|gt_image_2")
OBJECT_LINE = re.compile(r"\s*[A-Za-z][\w-]*(\s+[-+.\deE]+){14,15}\s*")
DONT_CARE = "DontCare"


class Kitti(Format):
    name, suffixes = "KITTI", (".txt",)

    def get_role(self, image: Path, tree: Tree) -> Role | None:
        if LABEL_DIRECTORY.fullmatch(image.parent.name) and image.parent.with_name("image_2") in tree.directories:
            return "label"
        directory = image.parent.relative_to(tree.root).as_posix().lower()  # dense labels mirror the cameras' names
        return "frame" if CAMERA_DIRECTORY.fullmatch(directory) else None

    def parse_object(self, item: str) -> LabeledObject | None:
        cells = item.split()
        return LabeledObject(Box(cells[0], *map(float, cells[4:8])), cells[0] == DONT_CARE) if cells else None

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        lines = file.text.strip().splitlines()
        if not (OBJECT_LINE.fullmatch(lines[0]) if lines else file.path.parent.name == "label_2"):
            return None
        return [
            self.make_record(file.path.stem, lines, subset="image_3" if "label_3" in file.path.parts else "image_2")
        ]

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return True

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        lines = file.text.splitlines(keepends=True)
        invisible = set(self.select_invisible(lines, rewrite.versions[0][0]) if rewrite.ignore_invisible else ())
        return file.encode_text(
            "".join(re.sub(r"\S+", DONT_CARE, line, count=1) if line in invisible else line for line in lines)
        )
