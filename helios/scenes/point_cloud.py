"""Depth maps of a point cloud, dense or sparse."""

import cv2
import numpy as np
from scipy.spatial import Delaunay, QhullError

from helios.scenes.scene import Camera

MAX_CELL_COUNT = 5000  # each cell of the image contributes its nearest point
POINTS_PER_CELL = 4
MAX_EDGE_LENGTH = 5  # cells; a longer triangle spans a hole or the sky


def select_visible_points(camera: Camera, pixels: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the indices of the points that no nearer surface hides, and the size in pixels of a cell."""
    cell_count = min(MAX_CELL_COUNT, len(depth) / POINTS_PER_CELL)
    cell_size = max(1.0, (camera.width * camera.height / cell_count) ** 0.5)
    columns, rows = ((pixels - pixels.min(0)) / cell_size).astype(int).T
    inverse_depth = np.zeros((rows.max() + 1, columns.max() + 1))
    np.maximum.at(inverse_depth, (rows, columns), 1 / depth)
    # A point that shows through a gap between nearer points is far behind the closing of the depth buffer.
    closed = cv2.morphologyEx(inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    is_visible = (1 / depth == inverse_depth[rows, columns]) & (1 / depth > 0.9 * closed[rows, columns])
    return np.flatnonzero(is_visible), cell_size


def render_point_depth(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Return the depth (H, W; 0 for none) of a triangulation of those world `points` (N, 3) that `camera` sees."""
    pixels, depth = camera.project(points)
    is_inside = (depth > 1e-3) & (np.abs(pixels / (camera.width, camera.height) - 0.5) < 0.55).all(1)
    result = np.zeros((camera.height, camera.width), np.float32)
    if is_inside.sum() < 3 * POINTS_PER_CELL:
        return result
    indices, cell_size = select_visible_points(camera, pixels[is_inside], depth[is_inside])
    pixels, depth = pixels[is_inside][indices], depth[is_inside][indices]
    try:
        faces = Delaunay(pixels).simplices
    except QhullError:  # the points are collinear
        return result
    corners = np.dstack([pixels[faces], np.ones(faces.shape)])
    is_kept = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1) < MAX_EDGE_LENGTH * cell_size
    is_kept &= np.abs(np.linalg.det(corners)) > 0.1
    # Inverse depth is affine in the pixel coordinates of a triangle.
    planes = np.linalg.solve(corners[is_kept], 1 / depth[faces[is_kept], None])[..., 0]
    labels = np.full(result.shape, -1, np.int32)
    for index, triangle in enumerate(corners[is_kept, :, :2].round().astype(np.int32)):
        cv2.fillConvexPoly(labels, triangle, index)
    rows, columns = np.nonzero(labels >= 0)
    slope_x, slope_y, offset = planes[labels[rows, columns]].T
    result[rows, columns] = 1 / (slope_x * columns + slope_y * rows + offset).clip(1 / depth.max(), 1 / depth.min())
    return result
