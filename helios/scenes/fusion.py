"""Fusion of posed depth maps to one mesh, through a sparse truncated signed distance field (TSDF)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.depth_map import DepthMap
from helios.scenes.meshing import smooth_mesh, triangulate_quads
from helios.scenes.scene import Mesh, make_pose

VOXELS_PER_DEPTH = 100  # the voxel size is the median depth over this
TRUNCATION = 3  # voxels
BLOCK_SIZE = 4  # voxels along each side of the unit of allocation
KEY_STRIDES = np.array([2**40, 2**20, 1])  # a voxel's key packs its three indices into one integer
MEDIAN_DEPTH_RANGE = (0.1, 50)
UNIT_FACTORS = (0.001, 0.01, 0.1, 0.2, 0.25, 10, 100, 1000)  # 0.2 and 0.25 are TUM's and Matterport's units


def measure_agreement(maps: Sequence[DepthMap], factor: float) -> float:
    """Return the fraction of pixels that the next map confirms within 3%, if all depths are multiplied by `factor`."""
    agreements = []
    for current, following in pairwise(maps):
        rays, depths = current.sample_rays(16)
        measured, expected = following.look_up(current.camera.position + factor * depths * rays)
        agreements.append(np.abs(factor * measured - expected) < 0.03 * expected)
    return float(np.concatenate([*agreements, [0]]).mean())


def measure_median_depth(maps: Sequence[DepthMap]) -> float:
    depths = np.concatenate([depth_map.sample_rays(8)[1] for depth_map in maps])
    if not depths.size:
        raise HeliosError("no view has any geometry: the depth maps are empty, or no point projects into them")
    return float(np.median(depths))


def check_depth_unit(maps: Sequence[DepthMap]) -> None:
    """Raise `HeliosError` if the depths are implausible, or if they match the poses much better in another unit."""
    if not MEDIAN_DEPTH_RANGE[0] <= (median_depth := measure_median_depth(maps)) <= MEDIAN_DEPTH_RANGE[1]:
        raise HeliosError(f"depth is in the wrong unit: its median is {median_depth:.3g} m; set depth_scale")
    best, factor = max((measure_agreement(maps, factor), factor) for factor in UNIT_FACTORS)
    if best > (agreement := measure_agreement(maps, 1)) + 0.15:
        raise HeliosError(
            f"depth and poses are in different units: {agreement:.0%} of the pixels agree between frames, "
            f"and {best:.0%} with depth multiplied by {factor:g}; set depth_scale"
        )


def encode_keys(indices: np.ndarray) -> np.ndarray:
    return (indices.astype(np.int64) + 2**19) @ KEY_STRIDES


def decode_keys(keys: np.ndarray) -> np.ndarray:
    return keys[..., None] // KEY_STRIDES % 2**20 - 2**19


def allocate_blocks(maps: Sequence[DepthMap], voxel_size: float) -> np.ndarray:
    """Return the voxel indices (N, `BLOCK_SIZE`³, 3) of the blocks near a measured point."""
    keys = []
    for depth_map in maps:
        rays, depths = depth_map.sample_rays(max(1, depth_map.camera.width // 100))
        offsets = voxel_size * np.array([-2, 0, 2])[:, None, None]
        points = depth_map.camera.position + (depths + offsets) * rays
        keys.append(np.unique(encode_keys(np.floor(points / (BLOCK_SIZE * voxel_size)))))
    corners = BLOCK_SIZE * decode_keys(np.unique(np.concatenate(keys)))
    return corners[:, None] + np.indices((BLOCK_SIZE,) * 3).reshape(3, -1).T


def integrate_distances(maps: Sequence[DepthMap], points: np.ndarray, truncation: float) -> np.ndarray:
    """Return the TSDF in −1..1 at blocks of world `points` (N, M, 3). It is NaN where no map observes it."""
    total, total_weight = np.zeros((2, *points.shape[:2]), np.float32)
    for depth_map in maps:
        pixels, depth = depth_map.camera.project(points[:, points.shape[1] // 2])
        size = np.array([depth_map.camera.width, depth_map.camera.height])
        blocks = np.flatnonzero((depth > 0) & (np.abs(pixels / size - 0.5) < 0.6).all(1))
        measured, depth = depth_map.look_up(points[blocks])
        distance = (measured - depth) / truncation
        weight = ((measured > 0) & (distance > -1)) / np.maximum(measured, truncation) ** 2  # noise grows with depth
        total[blocks] += weight * np.minimum(distance, 1)
        total_weight[blocks] += weight
    return total / np.where(total_weight > 0, total_weight, np.nan)


def extract_surface(keys: np.ndarray, distances: np.ndarray) -> Mesh:
    """Return the zero level set, in voxels, of `distances` at sorted `keys`, by naive surface nets."""
    crossings, quads = [], []
    for axis in range(3):
        step, first, second = np.roll(KEY_STRIDES, -axis)
        neighbors = np.searchsorted(keys, keys + step).clip(max=len(keys) - 1)
        is_crossed = (keys[neighbors] == keys + step) & (distances * distances[neighbors] < 0)
        start, end = distances[is_crossed], distances[neighbors[is_crossed]]
        crossings.append(decode_keys(keys[is_crossed]) + np.outer(start / (start - end), np.eye(3)[axis]))
        cells = keys[is_crossed, None] - np.array([0, first, first + second, second])
        quads.append(np.where(start[:, None] < 0, cells, cells[:, ::-1]))
    _, indices, counts = np.unique(np.vstack(quads).ravel(), return_inverse=True, return_counts=True)
    sums = [np.bincount(indices, coordinate.repeat(4)) for coordinate in np.vstack(crossings).T]
    return Mesh(np.column_stack(sums) / counts[:, None], triangulate_quads(indices.reshape(-1, 4)))


def fuse_depth_maps(maps: Sequence[DepthMap]) -> Mesh:
    """Return one smooth mesh of the surfaces in `maps`."""
    voxel_size = measure_median_depth(maps) / VOXELS_PER_DEPTH
    # A voxel's key cannot hold a georeferenced position. The offset keeps rays off the boundaries of blocks.
    origin = maps[0].camera.position + voxel_size * np.sqrt([0.2, 0.3, 0.5])
    recentering = make_pose(np.eye(3), -origin)
    maps = [DepthMap(x.depth, replace(x.camera, camera_to_world=recentering @ x.camera.camera_to_world)) for x in maps]
    indices = allocate_blocks(maps, voxel_size)
    distances = integrate_distances(maps, voxel_size * indices, TRUNCATION * voxel_size).ravel()
    order = np.argsort(keys := encode_keys(indices).ravel())
    surface = extract_surface(keys[order], np.where(distances == 0, 1e-6, distances)[order])
    mesh = smooth_mesh(Mesh(voxel_size * surface.vertices, surface.faces), position_steps=3, normal_steps=6)
    return replace(mesh, vertices=mesh.vertices + origin)
