"""Dense depth of the objects in one view, from sparse lidar points and the edges of the image."""

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from helios.scenes.scene import Camera, Vector

EDGE_COST = 0.25  # of one level of Lab difference, in pixels of geodesic distance
MIN_OBJECT_PIXELS = 80
RING_SPACING = np.radians(1.5)  # between the beams of a 32-beam lidar


def rasterize_points(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Return the inverse depth (H, W) of the nearest of `points` in each pixel, and 0 in the other pixels."""
    pixels, depth = camera.project(points)
    is_inside = (depth > 0.1) & ((pixels > -0.5) & (pixels < (camera.width - 0.5, camera.height - 0.5))).all(1)
    columns, rows = pixels[is_inside].round().astype(int).T
    inverse_depth = np.zeros((camera.height, camera.width), np.float32)
    np.maximum.at(inverse_depth, (rows, columns), 1 / depth[is_inside])
    return inverse_depth


def find_sky(image: np.ndarray, camera: Camera, has_point: np.ndarray, up: Vector = (0, 0, 1)) -> np.ndarray:
    """Return a mask of the smooth, bright or blue regions that reach the top and continue no surface with a point."""
    red, _, blue = image.astype(int).transpose(2, 0, 1)
    contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(2)
    has_sky_color = ((blue > 150) & (blue > red - 10)) | ((blue > 90) & (blue > 1.3 * red))
    is_candidate = has_sky_color & (contrast < 16) & (camera.compute_rays() @ up > 0)
    count, labels = cv2.connectedComponents(is_candidate.astype(np.uint8), connectivity=4)
    nearest_colors = image.reshape(-1, 3)[find_nearest_seeds(image, has_point & ~is_candidate)]
    is_continued = cv2.absdiff(image, nearest_colors).max(2) < 30
    is_continued &= image.min(2) < 245  # an overexposed sky has the color of an overexposed wall
    areas, point_counts, continued = (
        np.bincount(labels[mask], minlength=count) for mask in (is_candidate, has_point, is_continued)
    )
    is_sky = np.isin(range(count), labels[:3]) & (areas > 0.004 * labels.size)
    is_sky &= (point_counts < 0.004 * areas) & (continued < 0.4 * areas)
    # The edges of clouds have contrast, so the sky grows into pixels of its color.
    return ndimage.binary_dilation(is_candidate & is_sky[labels], iterations=12, mask=has_sky_color & ~has_point)


def find_nearest_seeds(image: np.ndarray, is_seed: np.ndarray) -> np.ndarray:
    """Return the flat index (H, W) of each pixel's nearest seed, along paths on which crossing an edge is costly."""
    colors = cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(np.float32)
    indices = np.arange(is_seed.size, dtype=np.int32).reshape(is_seed.shape)
    starts, ends = np.append(indices[:-1], indices[:, :-1]), np.append(indices[1:], indices[:, 1:])
    vertical, horizontal = (EDGE_COST * np.linalg.norm(np.diff(colors, axis=axis), axis=2) for axis in (0, 1))
    costs = np.append(0.5 * (1 + vertical), 1 + horizontal)  # most objects are upright, so they continue upwards
    graph = sparse.csr_array((costs, (starts, ends)), (is_seed.size,) * 2)
    sources = dijkstra(graph, directed=False, indices=indices[is_seed], min_only=True, return_predecessors=True)[2]
    return sources.reshape(is_seed.shape)


def complete_depth(image: np.ndarray, camera: Camera, objects: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Return the depth (H, W) of objects, which is 0 on the ground and in the sky.

    Args:
        image: uint8 (H, W, 3), from `camera`.
        objects: Lidar points (N, 3) above the ground, in a world whose z is up.
        ground: Lidar points (M, 3) on it.
    """
    inverse_depth, ground_inverse_depth = rasterize_points(camera, objects), rasterize_points(camera, ground)
    measured = np.maximum(inverse_depth, ground_inverse_depth)
    # The lidar sees past edges that hide those points from the camera. They lie between nearer points.
    kernel = np.ones((round(RING_SPACING * camera.intrinsics[1, 1]) | 1, 3), np.uint8)
    is_visible = measured > 0.75 * cv2.morphologyEx(inverse_depth, cv2.MORPH_CLOSE, kernel)
    is_sky = find_sky(image, camera, measured > 0)
    if not (is_seed := is_visible | is_sky).any():
        return inverse_depth
    inverse_depth[is_sky] = 0
    inverse_depth = cv2.medianBlur(inverse_depth.ravel()[find_nearest_seeds(image, is_seed)], 5)
    # Closing fills windows and gaps in foliage. Specks, such as returns from a tape, would cast stray shadows.
    inverse_depth = cv2.morphologyEx(
        inverse_depth, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    )
    labels = cv2.connectedComponents((inverse_depth > 0).astype(np.uint8))[1].astype(int)
    inverse_depth[np.bincount(labels.ravel())[labels] < MIN_OBJECT_PIXELS] = 0
    # Above the highest beam, an opening stops a vehicle from continuing up the building behind it.
    top_row = (measured > 0).any(1).argmax()
    opened = cv2.morphologyEx(inverse_depth, cv2.MORPH_OPEN, np.ones((1, camera.width // 6 | 1), np.uint8))
    is_spurious = (np.arange(camera.height) < top_row)[:, None] & (opened < 0.7 * inverse_depth) & (opened > 0)
    inverse_depth[is_spurious] = opened[is_spurious]
    log_depth = -np.log(np.maximum(inverse_depth, 1e-3))
    for _ in range(3):
        log_depth = cv2.bilateralFilter(log_depth, 11, 0.06, 4)
    return np.exp(log_depth) * (inverse_depth > 0)
