"""The ground under a lidar sweep, as a smooth height field. z is up, and the sensor is near the origin."""

import cv2
import numpy as np
from scipy import ndimage

from helios.core.errors import HeliosError
from helios.scenes.filters import fill_holes
from helios.scenes.meshing import make_grid_faces, smooth_mesh
from helios.scenes.scene import Mesh

RADIUS = 80  # meters; the grid has one vertex for each meter
GRID = np.dstack(np.meshgrid(np.arange(-RADIUS, RADIUS + 1), np.arange(RADIUS, -RADIUS - 1, -1)))


def compute_grid_coordinates(points: np.ndarray) -> np.ndarray:
    """Return the fractional row and column (2, ...) under `points` (..., 3)."""
    return np.array([RADIUS - points[..., 1], RADIUS + points[..., 0]])


def measure_clearance(heights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the height of `points` (..., 3) above the ground `heights`."""
    return points[..., 2] - ndimage.map_coordinates(heights, compute_grid_coordinates(points), order=1, mode="nearest")


def fit_ground(points: np.ndarray) -> np.ndarray:
    """Return the ground's height at each vertex of `GRID`: a robust plane, bent towards the lowest of `points`."""
    points = points[np.abs(points[:, :2]).max(1) < RADIUS]
    points = points[np.argsort(points[:, 2])]
    lowest = points[np.unique(np.floor(2 * points[:, :2]) @ (1, 8 * RADIUS), return_index=True)[1]]
    near = lowest[np.linalg.norm(lowest[:, :2], axis=1) < 20]
    if len(near) < 20:
        raise HeliosError("the lidar sweep has too few points within 20 m to find the ground")
    design, plane = np.column_stack([near[:, :2], np.ones(len(near))]), np.array([0, 0, np.quantile(near[:, 2], 0.3)])
    for tolerance in (0.5, 0.3, 0.2, 0.1):
        is_inlier = np.abs(design @ plane - near[:, 2]) < tolerance
        plane = np.linalg.lstsq(design[is_inlier], near[is_inlier, 2])[0]

    heights = (GRID @ plane[:2] + plane[2]).astype(np.float32)
    cells = np.ravel_multi_index(tuple(compute_grid_coordinates(lowest).round().astype(int)), heights.shape)
    for _ in range(5):
        clearance = measure_clearance(heights, lowest)
        is_inlier = (clearance > -1) & (clearance < 0.2)
        total, count = (
            np.bincount(cells, x, heights.size).reshape(heights.shape) for x in (clearance * is_inlier, is_inlier)
        )
        correction = fill_holes((total / np.maximum(count, 1)).astype(np.float32), count > 0)
        heights += cv2.GaussianBlur(correction, (0, 0), 2.5)
    return heights


def make_ground_mesh(heights: np.ndarray) -> Mesh:
    mesh = Mesh(np.dstack([GRID, heights]).reshape(-1, 3), make_grid_faces(*heights.shape))
    return smooth_mesh(mesh, position_steps=0, normal_steps=2)
