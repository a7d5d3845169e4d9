"""Class masks: images whose pixel values are CamVid's 11 classes or Cityscapes' 19 train ids."""

from pathlib import Path

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError
from helios.media.images import open_image

CLASS_COUNTS = {"camvid": 11, "cityscapes": 19}
VOID = {"camvid": (11, 255), "cityscapes": (255,)}
CITYSCAPES_AS_CAMVID = (3, 4, 1, 1, 7, 2, 6, 6, 5, 5, 0, 9, 10, 8, 8, 8, 8, 10, 10)


def read_mask(path: Path, classes: str) -> Image.Image:
    """Return the mode-L mask at `path`, checking its ids against `classes`, a key of `CLASS_COUNTS`."""
    with open_image(path) as image:
        if image.mode not in ("L", "P"):
            raise HeliosError(f"a mask holds one 8-bit class id for each pixel, but this is {image.mode}")
        ids = np.asarray(image)
        if unknown_ids := set(np.unique(ids).tolist()) - {*range(CLASS_COUNTS[classes]), *VOID[classes]}:
            raise HeliosError(f"{min(unknown_ids)} is not one of the {CLASS_COUNTS[classes]} {classes} classes")
        return Image.fromarray(ids)


def convert_to_camvid(ids: np.ndarray, classes: str) -> np.ndarray:
    """Map uint8 `ids` of any shape from the label set `classes` to CamVid's. Void stays outside 0..10."""
    if classes == "camvid":
        return ids
    table = np.full(256, 255, np.uint8)
    table[: len(CITYSCAPES_AS_CAMVID)] = CITYSCAPES_AS_CAMVID
    return table[ids]
