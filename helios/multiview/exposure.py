"""Gain compensation: a smooth factor for each view, so that overlapping views agree despite automatic exposure."""

from collections.abc import Sequence

import cv2
import numpy as np

from helios.scenes.depth_map import DepthMap
from helios.scenes.filters import fill_holes, resize_image
from helios.scenes.scene import Camera

POINT_COUNT = 20_000
MIN_LUMINANCE = 0.01  # darker points say little about exposure
MIN_SHARED_COUNT = 30
GRID_CELL_COUNT = 600


def sample_log_luminance(depth_map: DepthMap, image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the value (N,) of the linear `image` at world `points`. It is NaN where they are hidden or dark."""
    luminance = depth_map.sample_image(cv2.blur(image.mean(2), (5, 5)), points)
    is_valid = depth_map.is_visible(points) & (luminance > MIN_LUMINANCE)
    return np.log(np.where(is_valid, luminance, np.nan))


def interpolate_samples(camera: Camera, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a smooth image (H, W) of `values` (N,) at world `points`, which is 0 if there are too few."""
    grid = camera.limit_pixel_count(GRID_CELL_COUNT)
    columns, rows = grid.project(points)[0].round().clip(0, (grid.width - 1, grid.height - 1)).astype(int).T
    total, count = np.zeros((2, grid.height, grid.width), np.float32)
    np.add.at(total, (rows, columns), values)
    np.add.at(count, (rows, columns), 1)
    filled = fill_holes(total / np.maximum(count, 1), count / (count + 2)) * (len(values) >= MIN_SHARED_COUNT)
    return resize_image(cv2.GaussianBlur(filled, (0, 0), 1.5), camera.width, camera.height)


def compute_exposure_gains(depth_maps: Sequence[DepthMap], images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the gains (H, W, 1) that move linear `images` (H, W, 3), one for each depth map, to the views' mean."""
    points = np.vstack([depth_map.sample_points(6) for depth_map in depth_maps])
    points = points[:: len(points) // POINT_COUNT + 1]
    values = np.array([sample_log_luminance(*pair, points) for pair in zip(depth_maps, images, strict=True)])
    is_shared = np.isfinite(values).sum(0) > 1
    points, values = points[is_shared], values[:, is_shared]
    return [
        np.exp(interpolate_samples(depth_map.camera, points[np.isfinite(row)], row[np.isfinite(row)]))[..., None]
        for depth_map, row in zip(depth_maps, np.nanmean(values, axis=0) - values, strict=True)
    ]
