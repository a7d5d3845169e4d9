"""Posed RGB-D in the layout of 7-Scenes: NAME.color.png or .jpg, NAME.depth.png and NAME.pose.txt."""

import warnings
from pathlib import Path

import numpy as np

from helios.core.errors import HeliosError, prefix_errors
from helios.media.images import open_image
from helios.scenes.depth_map import DepthMap
from helios.scenes.formats.base import LoadOptions, load_view
from helios.scenes.fusion import fuse_depth_maps
from helios.scenes.scene import Camera, Scene, View, normalize_vectors

MAX_FUSED_COUNT = 50
KINECT_DEPTH_INTRINSICS = np.array([[585, 0, 320], [0, 585, 240], [0, 0, 1]])
# 7-Scenes does not register color to depth. These were fitted to the edges of its kitchen.
KINECT_COLOR_INTRINSICS = np.array([[526.5, 0, 323.4], [0, 526.5, 238.5], [0, 0, 1]])
KINECT_COLOR_TO_DEPTH = np.array([[1, 0, 0, 0.033], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def is_match(path: Path) -> bool:
    return any(path.glob("*.pose.txt"))


def load_matrix(path: Path) -> np.ndarray:
    with prefix_errors(path), warnings.catch_warnings(action="ignore"):
        return np.loadtxt(path.read_text("utf-8-sig").replace(",", " ").splitlines())


def load_optional_matrix(directory: Path, name: str, default: np.ndarray) -> np.ndarray:
    """Load the file `name` from `directory` or, as 3DMatch stores it, from its parent."""
    paths = (parent / name for parent in (directory, directory.absolute().parent))
    return next((load_matrix(path) for path in paths if path.exists()), default)


def load_depth_map(directory: Path, name: str, intrinsics: np.ndarray, depth_scale: float) -> DepthMap:
    with open_image(directory / f"{name}.depth.png") as image:
        if not image.mode.startswith("I"):
            raise HeliosError(f"depth must be a 16-bit grayscale image, got mode {image.mode}")
        values = np.asarray(image)
    pose = load_matrix(directory / f"{name}.pose.txt")
    with prefix_errors(f"view {name}"):
        camera = Camera(intrinsics, pose, *image.size)
    return DepthMap((np.where(values == 65535, 0, values) / depth_scale).astype(np.float32), camera)


def load_color_view(directory: Path, name: str, depth_camera: Camera) -> View:
    paths = [directory / f"{name}.color.{suffix}" for suffix in ("png", "jpg")]
    path = next(filter(Path.exists, paths), paths[0])
    if np.array_equal(depth_camera.intrinsics, KINECT_DEPTH_INTRINSICS):
        return load_view(name, path, KINECT_COLOR_INTRINSICS, depth_camera.camera_to_world @ KINECT_COLOR_TO_DEPTH)
    with open_image(path) as image:
        camera = depth_camera.resize(*image.size)
    return load_view(name, path, camera.intrinsics, camera.camera_to_world)


def load(path: Path, options: LoadOptions) -> Scene:
    if not 0 < options.depth_scale < np.inf:
        raise HeliosError(f"depth_scale must be positive, got {options.depth_scale}")
    names = sorted(file.name.removesuffix(".pose.txt") for file in path.glob("[!.]*.pose.txt"))
    selected, fused = options.select_views(names), names[:: -(-len(names) // MAX_FUSED_COUNT)]
    intrinsics = load_optional_matrix(path, "camera-intrinsics.txt", KINECT_DEPTH_INTRINSICS)
    maps = {name: load_depth_map(path, name, intrinsics, options.depth_scale) for name in sorted({*selected, *fused})}
    views = tuple(load_color_view(path, name, maps[name].camera) for name in selected)
    mean_down = np.mean([depth_map.camera.camera_to_world[:3, 1] for depth_map in maps.values()], axis=0)
    x, y, z = -normalize_vectors(load_optional_matrix(path, "gravity-direction.txt", mean_down))
    return Scene(views, fuse_depth_maps([maps[name] for name in fused]), (x, y, z), has_sky=False)
