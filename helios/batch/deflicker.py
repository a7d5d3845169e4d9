"""Temporal filtering of frames that were relit independently."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from helios.media.optical_flow import compute_farneback_flow, warp_image

FLOW_PIXELS = 480 * 270
TARGET_FLICKER = 0.8  # the result's flicker, as a multiple of the source's
MIN_BLEND, MAX_BLEND = 0.3, 0.9  # the previous result's weight in static regions; higher values blur
TOLERANCE = 0.15  # the relative change of the source at which that weight falls to 1/e
MIN_CORRELATION = 0.8  # the correlation of two thumbnails below which there was a cut
WARMUP_FRAMES = 30  # after these, the filter's initial state is negligible


class FrameState(NamedTuple):
    source: np.ndarray
    gray: np.ndarray  # the source at the optical flow's resolution
    result: np.ndarray
    altitude: float


def compute_frame_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the correlation in -1..1 of two uint8 (H, W) frames, downsampled and with row means removed."""
    thumbnails = (np.sqrt(cv2.resize(x, (32, 18), interpolation=cv2.INTER_AREA), dtype=np.float32) for x in (a, b))
    first, second = (x - x.mean(1, keepdims=True) for x in thumbnails)  # all streets have sky above and road below
    return float((first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def blend_frames(previous: FrameState, current: FrameState, strength: float) -> np.ndarray:
    """Blend `current.result` with the warped `previous.result`, weighted to reach `TARGET_FLICKER`."""
    flow = compute_farneback_flow(current.gray, previous.gray, levels=2, window=9, iterations=2, sigma=1.1)
    difference = cv2.absdiff(current.gray, warp_image(previous.gray, flow))
    change = difference / (cv2.blur(current.gray, (9, 9)) + np.float32(20))
    confidence = cv2.resize(np.exp(-np.square(cv2.blur(change, (3, 3)) / TOLERANCE)), current.source.shape[1::-1])
    warped = warp_image(previous.result, flow)
    errors = cv2.cvtColor(cv2.absdiff(current.result, warped), cv2.COLOR_RGB2GRAY)
    dimming = sum(cv2.mean(current.result)) / (sum(cv2.mean(current.source)) + 1)
    source_error = sum(cv2.mean(cv2.absdiff(current.source, warp_image(previous.source, flow))))
    allowed = TARGET_FLICKER * dimming * source_error / 3
    needed = (cv2.mean(errors)[0] - allowed) / (cv2.mean(confidence * errors)[0] + 1e-6)
    altitude_weight = math.exp(-abs(current.altitude - previous.altitude) / 2)  # or a fast ramp would lag
    blend_weight = confidence * (strength * altitude_weight * min(max(needed, MIN_BLEND), MAX_BLEND))
    return cv2.blendLinear(warped, current.result, blend_weight, 1 - blend_weight)


class TemporalFilter:
    """A recursive filter along the source's optical flow, reset at cuts. `strength` in 0..1 scales its weight."""

    def __init__(self, strength: float = 1) -> None:
        self.strength = strength
        self.previous: FrameState | None = None

    def __call__(self, source: np.ndarray, relit: np.ndarray, altitude: float) -> np.ndarray:
        """Return the filtered `relit` of the next frame. `source` and `relit` are uint8 RGB (H, W, 3)."""
        height, width = source.shape[:2]
        scale = min(math.sqrt(FLOW_PIXELS / (height * width)), 1)
        size = max(round(width * scale), 64), max(round(height * scale), 64)
        gray = cv2.resize(cv2.cvtColor(source, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        previous, current = self.previous, FrameState(source, gray, relit, altitude)
        comparable = self.strength and previous and previous.result.shape == relit.shape
        if comparable and previous and compute_frame_correlation(gray, previous.gray) > MIN_CORRELATION:
            current = current._replace(result=blend_frames(previous, current, self.strength))
        self.previous = current
        return current.result
