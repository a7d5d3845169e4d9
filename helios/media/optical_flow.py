"""Dense optical flow between grayscale frames, and warping along it."""

import cv2
import numpy as np


def compute_farneback_flow(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Return the offset (H, W, 2) in pixels from each pixel of `current` to its match in `previous` (uint8 (H, W))."""
    return cv2.calcOpticalFlowFarneback(current, previous, None, 0.5, 3, 15, 3, 5, 1.2, 0)  # type: ignore[call-overload, unused-ignore]


def compute_dis_flow(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Return the same offsets as `compute_farneback_flow`, estimated by dense inverse search."""
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(current, previous, None)  # type: ignore[call-overload, unused-ignore]


def warp_image(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Sample `image` (H, W) or (H, W, C) at the offsets in `flow` (h, w, 2), which is resized to H×W."""
    (height, width), (rows, columns) = image.shape[:2], flow.shape[:2]
    offsets = cv2.resize(flow * np.array([width / columns, height / rows], np.float32), (width, height))
    return cv2.remap(image, offsets, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)
