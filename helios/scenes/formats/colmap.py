"""A COLMAP model, as text or binary, beside its `images/`. The geometry is its best mesh or point cloud."""

from pathlib import Path
from typing import Any

import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings
from helios.scenes.distortion import Distortion
from helios.scenes.formats.base import find_existing, make_intrinsics, name_views

MODEL_DIRECTORIES = ("sparse/0", "sparse", "colmap/sparse/0", ".")
GEOMETRY_NAMES = ("meshed-poisson.ply", "meshed-delaunay.ply", "fused.ply")
PERSPECTIVE_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
FISHEYE_MODELS = ("SIMPLE_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE")


def find_model(path: Path) -> Path | None:
    cameras = find_existing(
        path / name / f"cameras.{suffix}" for name in MODEL_DIRECTORIES for suffix in ("bin", "txt")
    )
    return cameras and cameras.parent


def is_match(path: Path) -> bool:
    return bool(find_model(path))


def calibrate_image(path: Path, camera: Any) -> CalibratedImage:
    if (model := camera.model.name) not in PERSPECTIVE_MODELS + FISHEYE_MODELS:
        raise HeliosError(f"the camera model {model} is not supported: run `colmap image_undistorter` first")
    parameters = zip(camera.params_info.split(", "), camera.params.tolist(), strict=True)
    coefficients = {"k1" if name == "k" else name: value for name, value in parameters if name[0] in "kp"}
    center = camera.principal_point_x - 0.5, camera.principal_point_y - 0.5  # COLMAP's first pixel is at (0.5, 0.5)
    intrinsics = make_intrinsics(camera.focal_length_x, camera.focal_length_y, *center)
    distortion = Distortion(**coefficients, is_fisheye=model in FISHEYE_MODELS)
    return CalibratedImage(path, intrinsics, (camera.width, camera.height), distortion)


def load(path: Path, sample: str | None) -> Capture:
    try:
        import pycolmap
    except ModuleNotFoundError:
        raise HeliosError("COLMAP models need pycolmap, which helios-relight[lights] has on Python 3.14") from None

    directory = find_model(path)
    assert directory
    try:
        model = pycolmap.Reconstruction(directory)
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise HeliosError(f"{directory} is not a valid COLMAP model: {' '.join(str(error).split())}") from None
    # `path` may be the model itself, up to two levels below the images.
    roots = [path, *path.absolute().parents[:2]] if directory == path else [path]
    image_directory = find_existing(root / "images" for root in roots) or path
    images = sorted((image for image in model.images.values() if image.has_pose), key=lambda image: image.name)
    frames = [
        Frame(
            name,
            np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]]),
            calibrate_image(image_directory / image.name, image.camera),
        )
        for name, image in zip(name_views([image.name for image in images]), images, strict=True)
    ]
    mesh = find_existing(path / parent / name for name in GEOMETRY_NAMES for parent in (".", "dense", "dense/0"))
    points = np.array([point.xyz for point in model.points3D.values()]) if model.num_points3D() and not mesh else None
    settings = SceneSettings(mesh=mesh, poses="world_to_camera", scale=None, up=None, sky=None)
    return Capture(frames, settings, points, ignores_exif=True)
