"""The labeled day and night frames of a dataset, and the matching of its classes to a predictor's."""

from collections import defaultdict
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


class LabeledDataset(NamedTuple):
    """`frames` holds the evaluated split's labeled frames by lighting. The lists include frames without labels."""

    frames: dict[str, list[LabeledFrame]]
    split_images: list[Path]
    all_images: list[Path]

    def sample_frames(self, lighting: str, max_frames: int | None) -> list[LabeledFrame]:
        """Return at most `max_frames` evenly spaced frames of `lighting`."""
        frames = self.frames.get(lighting, [])
        count = min(max_frames or len(frames), len(frames))
        return [frames[index * len(frames) // count] for index in range(count)]


class ClassIndices(NamedTuple):
    """The evaluated classes, and the index into `names` (or -1) of each of the dataset's and the predictor's."""

    names: list[str]
    dataset: dict[str, int]
    predictor: np.ndarray


def list_directory_rows(directory: Path) -> list[ManifestRow]:
    """Return a row for each frame. The default time of day is day."""
    dataset = scan_dataset(list_tree(make_absolute(directory)), {})
    if dataset.errors:
        raise HeliosError(f"cannot use {format_truncated_list(list(dataset.errors.values()))}")
    rows = []
    for frame in dataset.frames.values():
        row = ManifestRow(frame.path, NOMINAL_ALTITUDES[frame.time_of_day or "day"], "", frame.sequence, frame.split)
        rows.append(replace(row, labels=frame.label_file, class_names=frame.class_names))
    return rows


def load_dataset(data: Path) -> LabeledDataset:
    """Load the val split of a manifest or a directory. A directory without labeled val frames is loaded whole."""
    all_rows = list_directory_rows(data) if data.is_dir() else read_manifest(data)
    rows = [row for row in all_rows if row.split == "val"]
    if data.is_dir() and not any(row.labels for row in rows):
        rows = all_rows
    frames = defaultdict[str, list[LabeledFrame]](list)
    for frame in map(LabeledFrame, rows, load_objects(rows)):
        if frame.objects is not None or frame.row.mask:
            frames[classify_altitude(frame.row.altitude)].append(frame)
    if not frames["day"]:
        raise HeliosError(f"{data} has no labeled day frames{'' if data.is_dir() else ' in its val split'}")
    return LabeledDataset(frames, [row.image for row in rows], [row.image for row in all_rows])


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
