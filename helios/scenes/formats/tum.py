"""A sequence of TUM RGB-D: `rgb.txt`, `depth.txt` and `groundtruth.txt`, associated by timestamp. z is up."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from helios.core.errors import HeliosError, prefix_errors
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings
from helios.scenes.distortion import NO_DISTORTION, Distortion
from helios.scenes.formats.base import load_matrix, make_intrinsics, read_lines
from helios.scenes.formats.rgbd import INTRINSICS_NAME, KINECT_SIZE
from helios.scenes.scene import make_pose

MAX_TIME_DIFFERENCE = 0.02  # seconds, as in the benchmark's associate.py
CALIBRATIONS = {  # of the color camera of each Freiburg sensor, to which depth is registered
    "1": (
        make_intrinsics(517.3, 516.5, 318.6, 255.3),
        KINECT_SIZE,
        Distortion(0.2624, -0.9531, -0.0054, 0.0026, 1.1633),
    ),
    "2": (
        make_intrinsics(520.9, 521, 325.1, 249.7),
        KINECT_SIZE,
        Distortion(0.2312, -0.7849, -0.0033, -0.0001, 0.9172),
    ),
    "3": (make_intrinsics(535.4, 539.2, 320.1, 247.6), KINECT_SIZE, NO_DISTORTION),
}


def is_match(path: Path) -> bool:
    return (path / "rgb.txt").exists() and (path / "depth.txt").exists()


def read_file_list(path: Path) -> tuple[np.ndarray, list[Path]]:
    """Return the timestamps and the paths in `rgb.txt` or `depth.txt`."""
    rows = [line.split(maxsplit=1) for line in read_lines(path) if line.strip() and not line.startswith("#")]
    with prefix_errors(path):
        if not rows:
            raise HeliosError("it lists no image")
        return np.array([time for time, _ in rows], float), [path.parent / name.strip() for _, name in rows]


def find_nearest(times: np.ndarray, time: float) -> int | None:
    index = int(np.abs(times - time).argmin())
    return index if abs(times[index] - time) <= MAX_TIME_DIFFERENCE else None


def load_calibration(directory: Path) -> tuple:
    """Return the last arguments of `CalibratedImage`, from a file or else from the name of the sequence."""
    if (path := directory / INTRINSICS_NAME).exists():
        return (load_matrix(path),)
    text = " ".join([*read_lines(directory / "rgb.txt")[:3], directory.resolve().name])
    if not (match := re.search(r"(?:freiburg|\bfr)([123])", text)):
        raise HeliosError(f"{directory} is not named after a Freiburg sensor, so it needs a {INTRINSICS_NAME}")
    return CALIBRATIONS[match[1]]


def load(path: Path, sample: str | None) -> Capture:
    calibration, frames = load_calibration(path), []
    depth_times, depth_paths = read_file_list(path / "depth.txt")
    trajectory = load_matrix(trajectory_path := path / "groundtruth.txt")
    with prefix_errors(trajectory_path):
        if (trajectory := np.atleast_2d(trajectory)).shape[1] != 8:
            raise HeliosError("each row must be: timestamp tx ty tz qx qy qz qw")
        trajectory = trajectory[np.isfinite(trajectory).all(1)]
        rotations = Rotation.from_quat(trajectory[:, 4:]).as_matrix()
    for time, color_path in zip(*read_file_list(path / "rgb.txt"), strict=True):
        row, depth_index = find_nearest(trajectory[:, 0], time), find_nearest(depth_times, time)
        pose = np.full((4, 4), np.nan) if row is None else make_pose(rotations[row], trajectory[row, 1:4])
        depth = None if depth_index is None else CalibratedImage(depth_paths[depth_index], *calibration)
        frames.append(Frame(color_path.stem, pose, CalibratedImage(color_path, *calibration), depth))
    return Capture(frames, SceneSettings(depth_scale=5000, sky=False))
