"""MOTChallenge: a directory for each sequence, with numbered frames in `img1/`, tables of boxes and `seqinfo.ini`."""

import re
from collections import defaultdict
from itertools import compress
from pathlib import Path

from helios.data.formats.base import Box, Format, IndexFile, LabeledObject, Record, Rewrite, Tree
from helios.data.formats.text import join_lines
from helios.data.formats.yolo import read_class_file

ROW = re.compile(r"\s*\d+(\s*,\s*[-+.\deE]+){5,}[\s,]*")
CLASS_NAMES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorized vehicle", "static person"),
    *("distractor", "occluder", "occluder on the ground", "occluder full", "reflection", "crowd"),
)


def find_frames(sequence: Path, tree: Tree) -> dict[int, Path]:
    """Return the frames of the directory `sequence` by number."""
    return {
        int(path.stem): path for path in tree.images_by_directory.get(sequence / "img1", []) if path.stem.isdecimal()
    }


def get_frame_number(row: str) -> int:
    return int(row.partition(",")[0])


def list_rows(file: IndexFile) -> list[str]:
    return [line for line in file.text.splitlines(keepends=True) if line.strip()]


def group_rows(file: IndexFile, tree: Tree) -> dict[int, list[str]]:
    """Return the rows of each frame that exists or has any, in the order of the frames."""
    groups = defaultdict[int, list[str]](list, {number: [] for number in find_frames(file.path.parents[1], tree)})
    for row in list_rows(file):
        groups[get_frame_number(row)].append(row)
    return dict(sorted(groups.items()))


class Mot(Format):
    """Each row is a frame number, a track id, a box, a flag that is 0 to ignore it, and a class id."""

    name, suffixes, can_combine_at_root = "MOT", (".txt",), False

    def parse_object(self, item: tuple[str, dict[str, str]]) -> LabeledObject | None:
        cells, names = item[0].strip().rstrip(",").split(","), item[1]
        left, top, width, height = map(float, cells[2:6])
        class_id = int(float(cells[7])) if len(cells) in (8, 9) else 1  # ten columns end in world coordinates
        category = names.get(str(max(class_id, 1) - 1), str(class_id))
        box = Box(category, left - 1, top - 1, left - 1 + width, top - 1 + height)  # pixels are numbered from 1
        track = None if float(cells[1]) < 0 else cells[1].strip()
        return LabeledObject(box, is_ignored=len(cells) > 6 and float(cells[6]) == 0, track=track)

    def list_items(self, rows: list[str], path: Path) -> list[tuple[str, dict[str, str]]]:
        class_file = path.with_name("labels.txt")  # CVAT exports it
        default_names = {str(index): name for index, name in enumerate(CLASS_NAMES)}
        names = read_class_file(class_file).names if class_file.is_file() else default_names
        return [(row, names) for row in rows]

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        sequence = file.path.parent.parent
        if not (frames := find_frames(sequence, tree)) or not ROW.fullmatch(next(iter(list_rows(file)), "")):
            return None
        records = []
        for number, rows in group_rows(file, tree).items():
            name = str(frames.get(number, sequence / "img1" / f"{number:06}.jpg"))
            is_ground_truth = file.path.parent.name == "gt"
            records.append(
                self.make_record(name, self.list_items(rows, file.path)) if is_ground_truth else Record(name)
            )
            records[-1].track = sequence.name
        return records

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        numbers, hidden = set(), set()
        for (number, rows), versions in zip(group_rows(file, rewrite.tree).items(), rewrite.versions, strict=True):
            for version in versions:
                numbers.add(number)
                if rewrite.ignore_invisible:
                    hidden |= {row for row, _ in self.select_invisible(self.list_items(rows, file.path), version)}
        rows = [row for row in list_rows(file) if get_frame_number(row) in numbers]
        rows = [re.sub(r"^((?:[^,]*,){6})[^,\r\n]*", r"\g<1>0", row) if row in hidden else row for row in rows]
        return file.encode_text("".join(rows))

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        kept = [row for rows in compress(group_rows(previous, tree).values(), is_kept) for row in rows]
        return file.encode_text(join_lines(list_rows(file) + kept))


class MotSequenceInfo(Format):
    name, suffixes, can_combine_at_root = "MOT", (".ini",), False

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        frames = find_frames(file.path.parent, tree).values() if file.path.name == "seqinfo.ini" else ()
        return [Record(str(frame), track=file.path.parent.name) for frame in frames] or None

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        version = next(version for versions in rewrite.versions for version in versions)
        text = re.sub(r"(?m)^name[ \t]*=[ \t]*", lambda match: match[0] + (version.prefix or ""), file.text)
        return file.encode_text(re.sub(r"(?m)^(imExt[ \t]*=[ \t]*)\S+", rf"\g<1>{version.path.suffix}", text))
