"""Detection of labeled objects that relighting has made invisible."""

import numpy as np

from helios.data.boxes import convert_to_stored_pixels
from helios.data.dataset import Frame
from helios.data.formats.base import Box
from helios.media.images import DecodedImage

MIN_BRIGHTNESS, MIN_CONTRAST = 16, 6  # levels of 255, for the brightest part of an object and for its range

type InvisibleIndices = list[list[int]]  # for each of `Frame.labels`, indices into its record's boxes


def find_invisible_boxes(relit: np.ndarray, source: DecodedImage, frame: Frame) -> InvisibleIndices:
    """Return the boxes of `frame` that are almost black or have no contrast in `relit`, upright uint8 (H, W, 3)."""

    def is_invisible(box: Box, coordinates: str) -> bool:
        stored = convert_to_stored_pixels(box, coordinates, source.geometry)
        corners = np.multiply(source.locate(*stored[1:]), 2 * source.oriented_rgb.size)
        left, top, right, bottom = np.round(corners).clip(0, 2**31).astype(int).tolist()
        step = max(min(right - left, bottom - top) // 32, 1)
        values = np.sort(relit[top : bottom + 1 : step, left : right + 1 : step].max(2), axis=None)
        if not values.size:
            return False
        low, high = values[values.size // 50], values[-1 - values.size // 50]
        return bool(high < MIN_BRIGHTNESS or (high - low < MIN_CONTRAST and high < 2 * MIN_BRIGHTNESS))

    return [
        [index for index, box in enumerate(record.boxes) if is_invisible(box, parsed.format.coordinates)]
        for parsed, record in frame.labels
    ]
