"""The labeled frames of a manifest, as the object stage sees them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from helios.data.boxes import load_boxes
from helios.data.manifest import ManifestRow
from helios.media.images import load_image
from helios.methods.objects.categories import resolve_class
from helios.methods.objects.crops import make_thumbnail


class LabeledFrame(NamedTuple):
    image: Path
    classes: np.ndarray  # (N,)
    boxes: np.ndarray  # (N, 4), in stored pixels


def read_labeled_frames(rows: list[ManifestRow], class_map: Mapping[str, str]) -> list[LabeledFrame]:
    """Return those of `rows` that are labeled, with their boxes of the stage's classes."""
    frames = []
    for row, boxes in zip(rows, load_boxes(rows), strict=True):
        if boxes is not None:
            indices = (resolve_class(box.category, class_map) for box in boxes)
            known = [(index, *box[1:]) for index, box in zip(indices, boxes, strict=True) if index is not None]
            table = np.array(known, np.float32).reshape(-1, 5)
            table = table[(table[:, 3:] > table[:, 1:3]).all(1)]
            frames.append(LabeledFrame(row.image, table[:, 0].astype(np.int64), table[:, 1:]))
    return frames


def load_thumbnail(frame: LabeledFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the upright thumbnail of `frame`, and its boxes in the thumbnail's pixels."""
    decoded = load_image(frame.image)
    thumbnail = make_thumbnail(np.asarray(decoded.oriented_rgb))
    fractions = np.array([decoded.locate(*box) for box in frame.boxes.tolist()]).reshape(-1, 4)
    return thumbnail, (fractions * np.tile(thumbnail.shape[1::-1], 2)).astype(np.float32)
