"""A scene as its files state it: calibrated image files, stored poses, and the settings that interpret them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, field_validator
from scipy.spatial.transform import Rotation

from helios.core.errors import HeliosError, prefix_errors
from helios.media.images import load_image, open_image, read_geometry
from helios.scenes.depth_map import DepthMap
from helios.scenes.distortion import NO_DISTORTION, Distortion
from helios.scenes.scene import Camera, Vector, Vehicle, View, make_pose, orthonormalize_pose
from helios.scenes.yaml_config import YamlConfig

type Size = tuple[int, int]

OPENGL_TO_OPENCV = np.diag([1, -1, -1, 1])
MESH_AXES = {"y": (0, 1, 0), "z": (0, 0, 1)}
CLOCKWISE_TURN_COUNTS = {1: 0, 6: 1, 3: 2, 8: 3}  # that make an image of each EXIF orientation upright
RESIZE_FACTORS = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 4 / 3, 3 / 2, 2, 3, 4, 8])


class SceneSettings(YamlConfig):
    """The keys of a scene file that apply to every format. Each format sets its own defaults."""

    mesh: Path | None = None
    mesh_scale: PositiveFloat = 1
    mesh_up: Literal["y", "z"] | None = None
    poses: Literal["camera_to_world", "world_to_camera"] = "camera_to_world"
    axes: Literal["opencv", "opengl"] = "opencv"
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    scale: PositiveFloat | None = 1  # None: the format has no metric scale
    depth_scale: PositiveFloat = 1000
    up: Vector | None = (0, 0, 1)  # None: estimated from the cameras
    sky: bool | None = True  # None: detected in the images
    check: bool = True

    @field_validator("up")
    @classmethod
    def check_up(cls, up: Vector | None) -> Vector | None:
        if up and not any(up):
            raise ValueError("up must not be zero")
        return up

    @property
    def mesh_to_world(self) -> np.ndarray:
        """The rotation (4, 4) that takes the axis `mesh_up` to `up`."""
        if not self.mesh_up:
            return np.eye(4)
        return make_pose(Rotation.align_vectors(self.up or (0, 0, 1), MESH_AXES[self.mesh_up])[0].as_matrix())


def estimate_calibrated_size(intrinsics: np.ndarray, size: Size) -> Size:
    """Return the image size, of the aspect ratio of `size`, that about centers the principal point."""
    factor = max(1e-3, np.mean((2 * intrinsics[:2, 2] + 1) / size))
    nearest = RESIZE_FACTORS[np.abs(RESIZE_FACTORS / factor - 1).argmin()]
    factor = nearest if abs(nearest / factor - 1) < 0.05 else factor
    return max(1, round(factor * size[0])), max(1, round(factor * size[1]))


def check_principal_point(camera: Camera) -> None:
    """Raise `HeliosError` if it lies at the image's edge, or as far along both axes as a resize would put it."""
    size, point = (camera.width, camera.height), camera.intrinsics[:2, 2]
    x, y = ratios = (2 * point + 1) / size
    if np.abs(ratios - 1).max() > 0.9 or (abs(x / y - 1) < 0.1 and abs(np.log(x * y)) > 0.4):
        raise HeliosError(
            f"the principal point ({point[0]:g}, {point[1]:g}) is far from the center of the {size[0]}×{size[1]} image "
            "(resized?): declare the size that the intrinsics describe, such as "
            f"`image_size: {list(estimate_calibrated_size(camera.intrinsics, size))}`, in the scene file"
        )


@dataclass(frozen=True, eq=False)
class CalibratedImage:
    """An image file, whose `intrinsics` describe it at `calibrated_size`, if the format states that."""

    path: Path
    intrinsics: Any
    calibrated_size: Size | None = None
    distortion: Distortion = NO_DISTORTION

    @cached_property
    def rgb(self) -> np.ndarray:
        """The upright uint8 pixels (H, W, 3)."""
        return np.asarray(load_image(self.path).oriented_rgb)

    @cached_property
    def depth_values(self) -> np.ndarray:
        """The stored values (H, W) of a depth image, with 0 for invalid."""
        with open_image(self.path) as image:
            if not image.mode.startswith("I"):
                raise HeliosError(f"depth must be a 16-bit grayscale image, got mode {image.mode}")
            values = np.asarray(image)
        return np.where(values == 65535, 0, values)

    def make_camera(self, pose: np.ndarray, size: Size, default_size: Size | None) -> Camera:
        """Return the camera of an image of `size`. `default_size` replaces a missing `calibrated_size`."""
        calibrated_size = self.calibrated_size or default_size
        camera = Camera(self.intrinsics, pose, *(calibrated_size or size), self.distortion)
        if not calibrated_size:
            check_principal_point(camera)
        if (camera.width - camera.height) * (size[0] - size[1]) < 0:
            raise HeliosError(
                f"the image is {size[0]}×{size[1]}, and the intrinsics for {camera.width}×{camera.height} (rotated?)"
            )
        return camera if size == (camera.width, camera.height) else camera.resize(*size)


class Frame(NamedTuple):
    """`pose` (4, 4) is as stored. If both images have the same intrinsics, they are registered."""

    name: str
    pose: np.ndarray
    color: CalibratedImage
    depth: CalibratedImage | None = None

    @property
    def is_registered(self) -> bool:
        return self.depth is not None and np.array_equal(self.color.intrinsics, self.depth.intrinsics)


@dataclass(frozen=True, eq=False)
class Capture:
    """The geometry is the first of `settings.mesh`, the frames' depth and `points` that exists.

    Attributes:
        points: A point cloud (N, 3), in the unit of the poses.
        lidar_position: Where `points` were measured from, if they are one sweep.
        color_offset: The color camera's pose (4, 4) in the frame of the stored pose.
        ignores_exif: Whether the calibration describes the stored pixels, not the upright image.
    """

    frames: Sequence[Frame]
    settings: SceneSettings = field(default_factory=SceneSettings)
    points: np.ndarray | None = None
    lidar_position: np.ndarray | None = None
    color_offset: np.ndarray = field(default_factory=lambda: np.eye(4))
    ignores_exif: bool = False
    vehicles: tuple[Vehicle, ...] = ()

    @property
    def scale(self) -> float:
        return self.settings.scale or 1

    def override_settings(self, **values: Any) -> Self:
        return replace(self, settings=self.settings.model_copy(update=values))

    def list_usable_frames(self, needs_depth: bool) -> list[Frame]:
        """Return the frames whose image exists, and with `needs_depth` only those that have depth."""
        return [frame for frame in self.frames if frame.color.path.exists() and (frame.depth or not needs_depth)]

    def convert_pose(self, frame: Frame) -> np.ndarray:
        """Return the camera-to-world matrix, in meters and with OpenCV's axes."""
        pose = orthonormalize_pose(frame.pose)
        if self.settings.poses == "world_to_camera":
            pose = np.linalg.inv(pose)
        pose[:3, 3] *= self.scale
        return pose @ OPENGL_TO_OPENCV if self.settings.axes == "opengl" else pose

    def count_turns(self, frame: Frame) -> int:
        """Return the number of clockwise quarter turns from the calibrated image to the upright one."""
        orientation = read_geometry(frame.color.path).orientation if self.ignores_exif else 1
        if orientation not in CLOCKWISE_TURN_COUNTS:
            raise HeliosError(f"EXIF orientation {orientation} mirrors the image, which its pose cannot")
        return CLOCKWISE_TURN_COUNTS[orientation]

    def load_view(self, frame: Frame) -> View:
        image, default_size = frame.color.rgb, self.settings.image_size
        if frame.is_registered and not (default_size or frame.color.calibrated_size):
            default_size = self.load_depth_map(frame).depth.shape[::-1]
        with prefix_errors(f"view {frame.name}"):
            height, width, _ = np.rot90(image, turn_count := self.count_turns(frame)).shape
            pose = self.convert_pose(frame) @ self.color_offset
            camera = frame.color.make_camera(pose, (width, height), default_size)
        for _ in range(turn_count):
            camera = camera.rotate_clockwise()
        return View(frame.name, image, camera)

    def load_depth_map(self, frame: Frame) -> DepthMap:
        assert frame.depth
        depth = frame.depth.depth_values / self.settings.depth_scale * self.scale
        default_size = self.settings.image_size if frame.is_registered else None
        with prefix_errors(f"view {frame.name}"):
            camera = frame.depth.make_camera(self.convert_pose(frame), depth.shape[::-1], default_size)
        return DepthMap(depth.astype(np.float32), camera)


def select_evenly[T: (list[Frame], np.ndarray)](items: T, max_count: int) -> T:
    """Return at most `max_count` evenly spaced `items`."""
    return items[:: max(1, -(-len(items) // max_count))]
