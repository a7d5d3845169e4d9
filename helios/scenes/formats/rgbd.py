"""Posed RGB-D in the layout of 7-Scenes: NAME.color.png or .jpg, NAME.depth.png and NAME.pose.txt."""

from pathlib import Path

import numpy as np

from helios.core.errors import HeliosError
from helios.media.images import read_geometry
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings
from helios.scenes.formats.base import find_existing, find_image, load_matrix, make_intrinsics
from helios.scenes.scene import make_pose

INTRINSICS_NAME = "camera-intrinsics.txt"
KINECT_SIZE = (640, 480)
KINECT_DEPTH_INTRINSICS = make_intrinsics(585, 585, 320, 240)
# 7-Scenes does not register color to depth. These were fitted to the edges of its kitchen.
KINECT_COLOR_INTRINSICS = make_intrinsics(526.5, 526.5, 323.4, 238.5)
KINECT_COLOR_TO_DEPTH = make_pose(np.eye(3), (0.033, 0, 0))


def is_match(path: Path) -> bool:
    return any(path.glob("[!.]*.pose.txt"))


def load_optional_matrix(directory: Path, name: str) -> np.ndarray | None:
    """Load the file `name` from `directory` or, as 3DMatch stores it, from its parent."""
    path = find_existing(parent / name for parent in (directory, directory.absolute().parent))
    return load_matrix(path) if path else None


def check_kinect_aspect_ratio(path: Path) -> None:
    width, height = read_geometry(path).upright_size
    if abs(width / height * KINECT_SIZE[1] / KINECT_SIZE[0] - 1) > 0.02:
        raise HeliosError(f"{path} is {width}×{height}, which Kinect's intrinsics do not fit: set {INTRINSICS_NAME}")


def load(path: Path, sample: str | None) -> Capture:
    names = sorted(file.name.removesuffix(".pose.txt") for file in path.glob("[!.]*.pose.txt"))
    intrinsics = load_optional_matrix(path, INTRINSICS_NAME)
    is_kinect = intrinsics is None or np.array_equal(intrinsics, KINECT_DEPTH_INTRINSICS)
    color, depth = (KINECT_COLOR_INTRINSICS, KINECT_DEPTH_INTRINSICS) if is_kinect else (intrinsics, intrinsics)
    size = KINECT_SIZE if is_kinect else None
    frames = [
        Frame(
            name,
            load_matrix(path / f"{name}.pose.txt"),
            CalibratedImage(find_image(path, f"{name}.color"), color, size),
            CalibratedImage(path / f"{name}.depth.png", depth, size),
        )
        for name in names
    ]
    if is_kinect:
        check_kinect_aspect_ratio(frames[0].color.path)
        check_kinect_aspect_ratio(path / f"{names[0]}.depth.png")
    gravity = load_optional_matrix(path, "gravity-direction.txt")
    values = {"up": None if gravity is None else (0 - gravity).tolist(), "sky": False}
    settings = SceneSettings.parse(values, "gravity-direction.txt")
    return Capture(frames, settings, color_offset=KINECT_COLOR_TO_DEPTH if is_kinect else np.eye(4))
