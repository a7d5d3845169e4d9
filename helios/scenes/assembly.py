"""From a capture to a scene: the selection of views, the checks, and the mesh."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
from scipy import ndimage

from helios.core.errors import HeliosError, format_truncated_list, prefix_errors
from helios.scenes.capture import Capture, Frame, select_evenly
from helios.scenes.completion import find_sky
from helios.scenes.consistency import ConsistencyChecker
from helios.scenes.depth_map import DepthMap
from helios.scenes.filters import resize_image
from helios.scenes.fusion import check_depth_unit, fuse_depth_maps
from helios.scenes.lidar import reconstruct_sweep
from helios.scenes.mesh_file import load_mesh
from helios.scenes.point_cloud import render_point_depth
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, Mesh, Scene, Vector, View, normalize_vectors, transform_points

MAX_VIEW_COUNT, MAX_FUSED_COUNT = 250, 50
MAX_POINT_COUNT, POINT_DEPTH_PIXEL_COUNT = 1_000_000, 80_000
SKY_PIXEL_COUNT, MIN_SKY_FRACTION = 10_000, 0.02

logger = logging.getLogger(__name__)


def drop_unposed_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Return the frames whose pose is finite, and log the others, where a tracker was lost."""
    posed = [frame for frame in frames if np.isfinite(frame.pose).all()]
    if not posed:
        raise HeliosError(f"none of the scene's {len(frames)} frames has a finite pose")
    if skipped := [frame.name for frame in frames if not np.isfinite(frame.pose).all()]:
        logger.warning("skipped %s: the pose is missing or not finite", format_truncated_list(skipped))
    return posed


def select_frames(frames: Sequence[Frame], patterns: Sequence[str]) -> list[Frame]:
    """Return the frames whose name matches one of the glob `patterns`, or all if there is none."""
    names = [frame.name for frame in frames]
    if duplicates := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        raise HeliosError(f"several views are named {duplicates[0]}; give each its own name")
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise HeliosError(f"no view matches {pattern!r}; the views are {format_truncated_list(names, 8)}")
    selected = [frame for frame in frames if any(fnmatchcase(frame.name, pattern) for pattern in patterns or "*")]
    if len(selected) > MAX_VIEW_COUNT:
        raise HeliosError(f"{len(selected)} views exceed the limit of {MAX_VIEW_COUNT}: select some with --view")
    return selected


def check_scale(capture: Capture) -> None:
    if capture.settings.scale is None:
        first, last = (capture.frames[index] for index in (0, -1))
        with prefix_errors(f"view {first.name} or {last.name}"):
            distance = np.linalg.norm((capture.convert_pose(first) - capture.convert_pose(last))[:3, 3])
        raise HeliosError(
            "this format has no metric scale: set --scale to the meters in one unit "
            f"(views {first.name} and {last.name} are {distance:.3g} units apart)"
        )


def load_stored_geometry(capture: Capture) -> Mesh | None:
    """Return the mesh or the point cloud in meters, or None if the geometry is the frames' depth."""
    if capture.settings.mesh:
        return load_mesh(capture.settings.mesh, capture.settings.mesh_scale * capture.scale)
    if any(frame.depth for frame in capture.frames):
        return None
    if capture.points is None:
        raise HeliosError("the scene has no geometry: declare a mesh or a point cloud as `mesh` in the scene file")
    return Mesh(capture.scale * capture.points[np.isfinite(capture.points).all(1)], np.zeros((0, 3), int))


def build_mesh(capture: Capture, stored: Mesh | None) -> Mesh:
    """Return the surface of the result of `load_stored_geometry`, in the world frame."""
    frames = select_evenly(capture.list_usable_frames(needs_depth=not stored), MAX_FUSED_COUNT)
    if not stored:
        check_depth_unit(depth_maps := list(map(capture.load_depth_map, frames)))
        return fuse_depth_maps(depth_maps)
    rotation = capture.settings.mesh_to_world
    vertices = transform_points(rotation, stored.vertices)
    if stored.normals is not None:
        return Mesh(vertices, stored.faces, transform_points(rotation, stored.normals))
    if capture.lidar_position is not None and not capture.settings.mesh:
        return reconstruct_sweep(vertices, capture.scale * capture.lidar_position, list(map(capture.load_view, frames)))
    points = select_evenly(vertices, MAX_POINT_COUNT)
    cameras = (capture.load_view(frame).camera.limit_pixel_count(POINT_DEPTH_PIXEL_COUNT) for frame in frames)
    return fuse_depth_maps([DepthMap(render_point_depth(camera, points), camera) for camera in cameras])


def estimate_up(cameras: Sequence[Camera]) -> np.ndarray:
    """Return the direction that is perpendicular to the cameras' x axes, as they seldom roll, and near their −y."""
    right, down = np.array([camera.camera_to_world[:3, :2] for camera in cameras]).transpose(2, 0, 1)
    return np.linalg.solve(right.T @ right / len(right) + 0.002 * np.eye(3), -down.mean(0))


def detect_sky(views: Sequence[View], mesh: Mesh, up: Vector) -> bool:
    """Return whether a quarter of `views` show sky where `mesh` has no surface."""
    renderer, fractions = LightingRenderer(mesh), []
    for view in views:
        camera = view.camera.limit_pixel_count(SKY_PIXEL_COUNT)
        # A reconstructed surface overshoots its outline.
        has_surface = ndimage.binary_erosion(renderer.render_depth(camera) > 0, iterations=3, border_value=1)
        fractions.append(
            find_sky(resize_image(view.image, camera.width, camera.height), camera, has_surface, up).mean()
        )
    return bool(np.quantile(fractions, 0.75) > MIN_SKY_FRACTION)


def assemble_scene(capture: Capture, patterns: Sequence[str]) -> Scene:
    """Return the views of `capture` that match `patterns`, with the geometry of all, if the two fit."""
    capture = replace(capture, frames=drop_unposed_frames(capture.frames))
    selected, settings = select_frames(capture.frames, patterns), capture.settings
    check_scale(capture)
    views, stored = tuple(map(capture.load_view, selected)), load_stored_geometry(capture)
    checker = ConsistencyChecker(capture, stored)
    if settings.check:
        checker.check_conventions()
    mesh = build_mesh(capture, stored)  # its errors, such as a wrong unit, are more specific than the next
    if settings.check:
        checker.check_agreement()
    samples = list(map(capture.load_view, checker.frames))
    x, y, z = normalize_vectors(np.array(settings.up or estimate_up([view.camera for view in samples]), float)).tolist()
    has_sky = detect_sky(samples, mesh, (x, y, z)) if settings.sky is None else settings.sky
    return Scene(views, mesh, (x, y, z), has_sky, capture.vehicles)
