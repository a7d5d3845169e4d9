"""The processing resolution of an image. This module does not import torch."""

import math

SIZE_MULTIPLE = 16
MAX_ASPECT_RATIO = 8


def compute_processing_size(height: int, width: int, model_size: tuple[int, int]) -> tuple[int, int]:
    """Return the (H, W) with about the area of `model_size` and about the aspect ratio of `width` to `height`."""
    limit = MAX_ASPECT_RATIO
    aspect = min(max(limit * width, height), limit**2 * height) / (limit * height)  # export can clamp only integers
    side = (math.prod(model_size) / aspect) ** 0.5
    rows, columns = (max(round(x / SIZE_MULTIPLE), 2) * SIZE_MULTIPLE for x in (side, side * aspect))
    return rows, columns
