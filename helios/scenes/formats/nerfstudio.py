"""nerfstudio's `transforms.json`. The geometry is the frames' depth, or else the file at `ply_file_path`."""

from pathlib import Path
from typing import Any

import numpy as np

from helios.core.errors import HeliosError, prefix_errors
from helios.core.files import read_json
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings
from helios.scenes.distortion import Distortion
from helios.scenes.formats.base import make_intrinsics, name_views

CAMERA_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE")


def get_transforms_path(path: Path) -> Path:
    return path if path.suffix.lower() == ".json" else path / "transforms.json"


def is_match(path: Path) -> bool:
    return get_transforms_path(path).is_file()


def read_distortion(record: dict[str, Any]) -> Distortion:
    if (model := record.get("camera_model", "OPENCV")) not in CAMERA_MODELS:
        raise HeliosError(f"camera_model must be one of {', '.join(CAMERA_MODELS)}, got {model}")
    names = ("k1", "k2", "k3", "k4", "p1", "p2")
    values = record.get("distortion_params") or [record.get(name, 0) for name in names]
    coefficients = dict(zip(names, map(float, values), strict=True))
    if coefficients["k4"] and model != "OPENCV_FISHEYE":  # nerfstudio's k4 multiplies r⁸, which OpenCV's model lacks
        raise HeliosError(f"k4 is supported only with camera_model OPENCV_FISHEYE, got {model}")
    return Distortion(**coefficients, is_fisheye=model == "OPENCV_FISHEYE")


def make_frame(directory: Path, name: str, record: dict[str, Any]) -> Frame:
    """`record` holds the frame's keys over the file's."""
    fx, fy, cx, cy, width, height = (float(record[key]) for key in ("fl_x", "fl_y", "cx", "cy", "w", "h"))
    intrinsics = make_intrinsics(fx, fy, cx - 0.5, cy - 0.5)  # nerfstudio's first pixel is at (0.5, 0.5)
    calibration = intrinsics, (round(width), round(height)), read_distortion(record)
    pose = np.array(record["transform_matrix"], float)
    return Frame(
        name,
        np.vstack([pose, [0, 0, 0, 1]]) if len(pose) == 3 else pose,
        CalibratedImage(directory / record["file_path"], *calibration),
        CalibratedImage(directory / record["depth_file_path"], *calibration) if "depth_file_path" in record else None,
    )


def load(path: Path, sample: str | None) -> Capture:
    document = read_json(path := get_transforms_path(path))
    records = sorted((document | record for record in document["frames"]), key=lambda record: record["file_path"])
    names = name_views([record["file_path"] for record in records])
    with prefix_errors(path):
        frames = [make_frame(path.parent, *pair) for pair in zip(names, records, strict=True)]
    has_depth = any(frame.depth for frame in frames)
    mesh = path.parent / document["ply_file_path"] if "ply_file_path" in document and not has_depth else None
    settings = SceneSettings(mesh=mesh, axes="opengl", scale=1 if has_depth else None, up=None, sky=None)
    return Capture(frames, settings, ignores_exif=True)
