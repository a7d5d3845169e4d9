"""Lens distortion, on normalized image coordinates (x / z, y / z)."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

MAX_ANGLE = np.radians(80)  # from the optical axis; a fisheye's rays beyond it are clamped
CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-8)


@dataclass(frozen=True)
class Distortion:
    """OpenCV's rational model, or with `is_fisheye` its equidistant model, which uses `k1` to `k4`."""

    k1: float = 0
    k2: float = 0
    p1: float = 0
    p2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    is_fisheye: bool = False

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def distort(self, points: np.ndarray) -> np.ndarray:
        """Return where the lens images the pinhole coordinates `points` (..., 2)."""
        squared = (points**2).sum(-1, keepdims=True)
        if self.is_fisheye:
            angle = np.arctan(radius := np.sqrt(squared + 1e-20))
            return points * angle / radius * np.polyval([self.k4, self.k3, self.k2, self.k1, 1], angle**2)
        radial = np.polyval([self.k3, self.k2, self.k1, 1], squared)
        radial /= np.polyval([self.k6, self.k5, self.k4, 1], squared)
        tangential = np.array([self.p2, self.p1])
        return points * (radial + 2 * (points @ tangential)[..., None]) + squared * tangential

    def undistort(self, points: np.ndarray) -> np.ndarray:
        """Invert `distort`."""
        if self.is_fisheye:
            radii = np.tan(np.linspace(0, MAX_ANGLE, 2048))
            distorted = np.maximum.accumulate(self.distort(np.outer(radii, (1, 0)))[:, 0])
            radius = np.linalg.norm(points, axis=-1, keepdims=True) + 1e-20
            return points * np.interp(radius, distorted, radii) / radius
        coefficients = np.array([self.k1, self.k2, self.p1, self.p2, self.k3, self.k4, self.k5, self.k6], float)
        column = np.ascontiguousarray(points, float).reshape(-1, 1, 2)
        return cv2.undistortPoints(column, np.eye(3), coefficients, criteria=CRITERIA).reshape(points.shape)

    def rotate_clockwise(self) -> Self:
        return replace(self, p1=self.p2, p2=-self.p1)


NO_DISTORTION = Distortion()
