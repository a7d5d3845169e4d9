"""The labeled day and night frames of a dataset, and the matching of its classes to a predictor's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from helios.core.errors import HeliosError, format_truncated_list
from helios.data.boxes import LabeledObject, load_objects
from helios.data.dataset import scan_dataset
from helios.data.lighting import classify_altitude
from helios.data.manifest import ManifestRow, read_manifest
from helios.data.references import make_absolute
from helios.media.listing import list_tree

NOMINAL_ALTITUDES = {"day": 30, "dusk": 0, "night": -20}


class LabeledFrame(NamedTuple):
    row: ManifestRow
    objects: list[LabeledObject] | None

    @property
    def classes(self) -> set[str]:
        """The categories of its objects, other than ignore regions."""
        return {item.box.category for item in self.objects or () if not item.is_ignored}


class ClassIndices(NamedTuple):
    """The evaluated classes, and the index into `names` (or -1) of each of the dataset's and the predictor's."""

    names: list[str]
    dataset: dict[str, int]
    predictor: np.ndarray


def list_directory_rows(directory: Path) -> list[ManifestRow]:
    """Return the labeled frames of the val split, or all of them if there is none. The default time of day is day."""
    dataset = scan_dataset(list_tree(make_absolute(directory)), {})
    if dataset.errors:
        raise HeliosError(f"cannot use {format_truncated_list(list(dataset.errors.values()))}")
    rows = []
    for frame in dataset.frames.values():
        if frame.label_file:
            row = ManifestRow(
                frame.path, NOMINAL_ALTITUDES[frame.time_of_day or "day"], "", frame.sequence, frame.split
            )
            rows.append(replace(row, labels=frame.label_file, class_names=frame.class_names))
    return [row for row in rows if row.split == "val"] or rows


def load_frames(data: Path, max_frames: int | None) -> tuple[list[LabeledFrame], list[LabeledFrame]]:
    """Return the labeled day and night frames of a directory or of a manifest's val split, evenly subsampled."""
    rows = list_directory_rows(data) if data.is_dir() else [row for row in read_manifest(data) if row.split == "val"]
    labeled = [
        frame for frame in map(LabeledFrame, rows, load_objects(rows)) if frame.objects is not None or frame.row.mask
    ]

    def select(lighting: str) -> list[LabeledFrame]:
        frames = [frame for frame in labeled if classify_altitude(frame.row.altitude) == lighting]
        count = min(max_frames or len(frames), len(frames))
        return [frames[index * len(frames) // count] for index in range(count)]

    if not (days := select("day")):
        raise HeliosError(f"{data} has no labeled day frames{'' if data.is_dir() else ' in its val split'}")
    return days, select("night")


def match_classes(dataset: Iterable[str], predictor: Sequence[str], class_map: Mapping[str, str]) -> ClassIndices:
    """Rename both sides' classes by `class_map`, in which "" drops a class. The predictor must cover the rest."""
    renamed = {name: class_map.get(name, name) for name in dataset}
    predicted, names = [class_map.get(name, name) for name in predictor], sorted(set(renamed.values()) - {""})
    if missing := [name for name in names if name not in predicted]:
        raise HeliosError(
            f"the predictor lacks the classes {missing}: pass --map OLD=NEW, or --map OLD= to drop one. "
            f"The dataset has {sorted(renamed)}. The predictor has {sorted(set(predictor))}"
        )
    if not names:
        raise HeliosError("the day frames have no labeled class to evaluate")
    indices = {name: index for index, name in enumerate(names)}
    by_dataset_name = {old: indices.get(new, -1) for old, new in renamed.items()}
    return ClassIndices(names, by_dataset_name, np.array([indices.get(name, -1) for name in predicted]))
