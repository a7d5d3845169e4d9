"""Temporal filtering of the light of frames that were relit independently.

Each frame is multiplied by a gain, so it keeps its own detail. The gain is estimated at low resolution, from small
changes where the source is static: any other change is content, such as a lane marking or a lamp that has moved.
It does not follow optical flow, which would drag the headlamps' light along the road.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

ANALYSIS_PIXELS = 256 * 144
CELL_SIZE, MEDIAN_SIZE = 3, 5  # a region is 5×5 cells of 3×3 pixels at the analysis resolution
BLEND = 0.85  # the fraction of a change of light that is removed
BLACK_OFFSET = 2  # levels of 255: bounds the ratio of two dark values
MIN_CORRELATION = 0.8  # the correlation of two thumbnails below which there was a cut
WARMUP_FRAMES = 30  # after these, the filter's initial state is negligible


class Tolerance(NamedTuple):
    """The changes between two frames at which a pixel's weight falls to 1/e."""

    source: float  # relative
    light: float  # in log units


REGION_TOLERANCE, PIXEL_TOLERANCE = Tolerance(0.15, 0.5), Tolerance(0.03, 0.1)


class FrameState(NamedTuple):
    """A frame at the analysis resolution."""

    gray: np.ndarray  # the source, uint8 (h, w)
    light: np.ndarray  # the log of the result plus `BLACK_OFFSET`, float32 (h, w, 3)
    altitude: float


def compute_frame_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the correlation in -1..1 of two uint8 (H, W) frames, downsampled and with row means removed."""
    thumbnails = (np.sqrt(cv2.resize(x, (32, 18), interpolation=cv2.INTER_AREA), dtype=np.float32) for x in (a, b))
    first, second = (x - x.mean(1, keepdims=True) for x in thumbnails)  # all streets have sky above and road below
    return float((first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def reject_content(change: np.ndarray, source_change: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Return `change` (h, w, 3), faded to 0 where it or `source_change` (h, w) exceeds `tolerance`."""
    magnitude = np.maximum.reduce(cv2.split(np.abs(change)))
    return change * np.exp(-((source_change / tolerance.source) ** 2) - (magnitude / tolerance.light) ** 2)[..., None]


def estimate_log_gain(previous: FrameState, current: FrameState) -> np.ndarray:
    """Return the log gain (h, w, 3) that gives `current` the light of `previous`: a regional median and a residual."""
    source_change = cv2.absdiff(current.gray, previous.gray) / (cv2.blur(current.gray, (9, 9)) + np.float32(20))
    change = previous.light - current.light
    inliers = reject_content(change, source_change, REGION_TOLERANCE)
    cells = cv2.resize(inliers, None, fx=1 / CELL_SIZE, fy=1 / CELL_SIZE, interpolation=cv2.INTER_AREA)
    regional = cv2.resize(cv2.medianBlur(cells, MEDIAN_SIZE), current.gray.shape[::-1])
    return regional + reject_content(change - regional, source_change, PIXEL_TOLERANCE)


def apply_log_gain(image: np.ndarray, log_gain: np.ndarray) -> np.ndarray:
    """Return uint8 `image` (H, W, 3) multiplied by the upsampled exponential of `log_gain` (h, w, 3)."""
    gain = cv2.resize(np.exp(log_gain), image.shape[1::-1])
    return cv2.multiply(image, gain, dtype=cv2.CV_8U)


class TemporalFilter:
    """A recursive filter of the light, reset at cuts. `strength` in 0..1 scales its weight."""

    def __init__(self, strength: float = 1) -> None:
        self.strength = strength
        self.previous: FrameState | None = None

    def __call__(self, source: np.ndarray, relit: np.ndarray, altitude: float) -> np.ndarray:
        """Return the filtered `relit` of the next frame. `source` and `relit` are uint8 RGB (H, W, 3)."""
        if not self.strength:
            return relit
        height, width = source.shape[:2]
        scale = min(math.sqrt(ANALYSIS_PIXELS / (height * width)), 1)
        size = max(round(width * scale), 64), max(round(height * scale), 64)
        gray = cv2.resize(cv2.cvtColor(source, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        light = np.log(cv2.resize(relit, size, interpolation=cv2.INTER_AREA) + np.float32(BLACK_OFFSET))
        previous, current = self.previous, FrameState(gray, light, altitude)
        self.previous = current
        if not previous or previous.gray.shape != gray.shape:
            return relit
        if compute_frame_correlation(gray, previous.gray) <= MIN_CORRELATION:
            return relit
        altitude_weight = math.exp(-abs(altitude - previous.altitude) / 2)  # or a fast ramp would lag
        log_gain = self.strength * BLEND * altitude_weight * estimate_log_gain(previous, current)
        self.previous = current._replace(light=light + log_gain)
        return apply_log_gain(relit, log_gain)
