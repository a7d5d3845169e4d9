"""A dataset's labels as the object stage's boxes."""

from collections.abc import Iterable

import numpy as np

from helios.data.formats.base import LabeledObject
from helios.media.images import DecodedImage
from helios.methods.objects.boxes import ObjectBox


def convert_labels(objects: Iterable[LabeledObject], decoded: DecodedImage) -> list[ObjectBox]:
    """Return `objects`, whose boxes are in stored pixels, in the upright image. Ignore regions are dropped."""
    size = np.tile(decoded.oriented_rgb.size, 2)
    boxes = []
    for item in objects:
        left, top, right, bottom = (size * decoded.locate(*item.box[1:])).tolist()
        if not item.is_ignored:
            boxes.append(ObjectBox(item.box.category, left, top, right, bottom, item.state, item.track))
    return boxes
