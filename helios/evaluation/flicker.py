"""The temporal flicker of a relit clip, relative to its source."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import cv2
import numpy as np

from helios.media.optical_flow import compute_farneback_flow, warp_image


def compute_flicker_ratio(
    sources: Iterable[np.ndarray],
    results: Iterable[np.ndarray],
    compute_flow: Callable[[np.ndarray, np.ndarray], np.ndarray] = compute_farneback_flow,
) -> float:
    """Return the mean warping error of `results` over their mean brightness, divided by that of `sources`.

    Args:
        sources: The source frames, uint8 RGB (H, W, 3). The optical flow is computed on these.
        results: The relit frames, with the same shape and count.
        compute_flow: A function of `helios.media.optical_flow`.
    """
    errors, brightness = np.zeros(2), np.zeros(2)
    for previous, current in pairwise(zip(sources, results, strict=True)):
        flow = compute_flow(*(cv2.cvtColor(pair[0], cv2.COLOR_RGB2GRAY) for pair in (current, previous)))
        warped = (warp_image(frame.astype(np.float32), flow) for frame in previous)
        errors += [np.abs(a - b).mean() for a, b in zip(warped, current, strict=True)]
        brightness += [frame.mean() for frame in current]
    source_flicker, result_flicker = errors / brightness
    return float(result_flicker / source_flicker)
