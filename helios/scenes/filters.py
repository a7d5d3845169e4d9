"""Image filters for depth, height and lighting maps."""

import cv2
import numpy as np


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize by area averaging, or bilinearly when enlarging."""
    interpolation = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def fill_holes(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate float32 `values` (H, W) or (H, W, C) where `weights` (H, W) is below 1, by push-pull filtering."""

    def interpolate(weighted: np.ndarray) -> np.ndarray:
        if max(weighted.shape[:2]) == 1:
            return weighted / np.maximum(weighted[..., -1:], 1e-20)
        coarse = cv2.pyrDown(weighted)
        coarse *= 4 / np.maximum(4 * coarse[..., -1:], 1)
        return weighted + (1 - weighted[..., -1:]) * cv2.pyrUp(interpolate(coarse), dstsize=weighted.shape[1::-1])

    weights = weights.astype(np.float32)
    filled = interpolate(np.dstack([values, np.ones_like(weights)]) * weights[..., None])
    return np.ascontiguousarray(filled[..., :-1]).reshape(values.shape)


def upsample_guided(values: np.ndarray, guide: np.ndarray, radius: int, epsilon: float) -> np.ndarray:
    """Resize float32 `values` (h, w) or (h, w, 3) to `guide` (H, W) by He and Sun's fast guided filter.

    `radius` is in pixels of `values`. Edges of `guide` with a variance below `epsilon` are ignored.
    """

    def blur(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, (2 * radius + 1,) * 2)

    guide = cv2.merge([guide] * values[0, 0].size)
    small = resize_image(guide, *values.shape[1::-1])
    guide_mean, mean = blur(small), blur(values)
    slope = (blur(small * values) - guide_mean * mean) / (blur(small * small) - guide_mean**2 + epsilon)
    slope, offset = (resize_image(blur(x), *guide.shape[1::-1]) for x in (slope, mean - slope * guide_mean))
    return slope * guide + offset
