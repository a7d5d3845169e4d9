"""Cameras, views, meshes and scenes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from helios.core.errors import HeliosError
from helios.scenes.distortion import NO_DISTORTION, Distortion

type Vector = tuple[float, float, float]

RIGIDITY_TOLERANCE = 0.01  # tracked poses drift: those of 7-Scenes are off by up to 0.001


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply the affine 4×4 `matrix` to `points` (..., 3)."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` (..., 3) to unit length. Zero vectors stay zero."""
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors)), 1e-20)[..., None]


def make_sphere_lattice(count: int) -> np.ndarray:
    """Return a Fibonacci lattice (`count`, 3) of unit vectors."""
    heights, azimuths = (2 * np.arange(count) + 1) / count - 1, np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])


def make_pose(rotation: np.ndarray, translation: ArrayLike = (0, 0, 0)) -> np.ndarray:
    return np.vstack([np.column_stack([rotation, translation]), [0, 0, 0, 1]])


def make_look_at_pose(position: ArrayLike, target: ArrayLike, up: ArrayLike = (0, 0, 1)) -> np.ndarray:
    """Return the camera-to-world matrix of an upright camera at `position` that faces `target`."""
    forward = normalize_vectors(np.asarray(target, float) - np.asarray(position))
    right = normalize_vectors(np.cross(forward, np.asarray(up)))
    return make_pose(np.column_stack([right, np.cross(forward, right), forward]), position)


def orthonormalize_pose(pose: np.ndarray) -> np.ndarray:
    """Return `pose` without its rounding errors, or raise `HeliosError` if it is not a rigid transform."""
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        raise HeliosError(f"the pose must be a finite 4×4 matrix, got {pose.tolist()}")
    if not np.allclose(pose[3], (0, 0, 0, 1), atol=1e-6):
        raise HeliosError(f"the pose is not rigid: its last row is {pose[3].tolist()}, not [0, 0, 0, 1] (transposed?)")
    left, scales, right = np.linalg.svd(pose[:3, :3])
    if np.abs(scales - 1).max() > RIGIDITY_TOLERANCE:
        raise HeliosError(f"the pose is not rigid: its rotation scales lengths by {scales.round(3).tolist()}")
    if np.linalg.det(pose[:3, :3]) < 0:
        raise HeliosError("the pose is not rigid: its rotation is a reflection (determinant −1)")
    return make_pose(left @ right, pose[:3, 3])


@dataclass(frozen=True, eq=False)
class Camera:
    """`intrinsics` (3, 3) in pixels, a rigid `camera_to_world` (4, 4), the image's size, and the lens."""

    intrinsics: np.ndarray
    camera_to_world: np.ndarray
    width: int
    height: int
    distortion: Distortion = NO_DISTORTION

    def __post_init__(self) -> None:
        matrix = np.asarray(self.intrinsics, float)
        is_pinhole = matrix.shape == (3, 3) and np.allclose(matrix.flat[[1, 3, 6, 7, 8]], (0, 0, 0, 0, 1))
        if not (is_pinhole and np.isfinite(matrix).all() and matrix.diagonal().min() > 0):
            raise HeliosError(f"intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], got {matrix.tolist()}")
        object.__setattr__(self, "intrinsics", matrix)
        object.__setattr__(self, "camera_to_world", orthonormalize_pose(np.asarray(self.camera_to_world, float)))

    @property
    def position(self) -> np.ndarray:
        return self.camera_to_world[:3, 3]

    def resize(self, width: int, height: int) -> Self:
        """Return the camera of this one's image, resized to `width` × `height`."""
        x, y = width / self.width, height / self.height
        scaling = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
        return replace(self, intrinsics=scaling @ self.intrinsics, width=width, height=height)

    def limit_pixel_count(self, pixel_count: int) -> Self:
        """Return this camera, resized to about `pixel_count` pixels if it has more."""
        scale = min(1, (pixel_count / (self.width * self.height)) ** 0.5)
        return self.resize(max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def rotate_clockwise(self) -> Self:
        """Return the camera of this one's image, rotated clockwise by 90°."""
        (fx, _, cx), (_, fy, cy), _ = self.intrinsics
        intrinsics = np.array([[fy, 0, self.height - 1 - cy], [0, fx, cx], [0, 0, 1]])
        pose = self.camera_to_world[:, [1, 0, 2, 3]] * (-1, 1, 1, 1)
        return type(self)(intrinsics, pose, self.height, self.width, self.distortion.rotate_clockwise())

    def normalize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return (x / z, y / z) of the rays through `pixels` (..., 2), in the camera's frame."""
        points = (pixels - self.intrinsics[:2, 2]) / self.intrinsics.diagonal()[:2]
        return self.distortion.undistort(points) if self.distortion and points.size else points

    @cached_property
    def ray_bounds(self) -> np.ndarray:
        """The minimum and the maximum (2, 2) of `normalize_pixels` over the image."""
        pixels = np.dstack(np.meshgrid(*(np.linspace(-0.5, size - 0.5, 17) for size in (self.width, self.height))))
        points = self.normalize_pixels(pixels).reshape(-1, 2)
        return np.array([points.min(0), points.max(0)])

    def make_covering_pinhole(self) -> Self:
        """Return a camera without distortion that sees all that this one does, at up to twice its size."""
        low, high = self.ray_bounds
        focal_length = min(2 * self.intrinsics[0, 0], *(2 * np.array([self.width, self.height]) / (high - low)))
        (cx, cy), (width, height) = -focal_length * low, np.ceil(focal_length * (high - low)).astype(int) + 1
        intrinsics = np.array([[focal_length, 0, cx], [0, focal_length, cy], [0, 0, 1]])
        return type(self)(intrinsics, self.camera_to_world, int(width), int(height))

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel coordinates (..., 2) and the depth (...) of world `points` (..., 3)."""
        local = (points - self.position) @ self.camera_to_world[:3, :3]
        normalized = local[..., :2] / np.maximum(local[..., 2:], 1e-6)
        if self.distortion:  # outside the image the polynomial may fold back, so it is continued linearly
            inside = normalized.clip(*self.ray_bounds)
            normalized = self.distortion.distort(inside) + normalized - inside
        return normalized * self.intrinsics.diagonal()[:2] + self.intrinsics[:2, 2], local[..., 2]

    def compute_rays(self, pixels: np.ndarray | None = None) -> np.ndarray:
        """Return the world directions (..., 3), of unit depth, through `pixels` (..., 2) or through all (H, W)."""
        if pixels is None:
            pixels = np.dstack(np.meshgrid(np.arange(float(self.width)), np.arange(self.height)))
        matrix = self.camera_to_world[:3, :3]
        if self.distortion:
            pixels = self.normalize_pixels(pixels)
        else:
            matrix = matrix @ np.linalg.inv(self.intrinsics)
        return pixels @ matrix[:, :2].T + matrix[:, 2]

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """Return the world points (H, W, 3) of `depth` (H, W), which is measured along the optical axis."""
        return self.position + depth[..., None] * self.compute_rays()


@dataclass(frozen=True, eq=False)
class View:
    """A uint8 sRGB `image` (H, W, 3) and the `camera` that took it."""

    name: str
    image: np.ndarray
    camera: Camera

    def __post_init__(self) -> None:
        shape = (self.camera.height, self.camera.width, 3)
        if self.image.shape != shape or self.image.dtype != np.uint8:
            raise HeliosError(
                f"view {self.name}: expected a uint8 {shape} image, got {self.image.dtype} {self.image.shape}"
            )


@dataclass(frozen=True, eq=False)
class Mesh:
    """World `vertices` (V, 3) and triangles `faces` (F, 3). Without vertex `normals` (V, 3), faces are shaded flat."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray | None = None


class Vehicle(NamedTuple):
    """The world `position` of the center of a vehicle's footprint, its unit `forward` vector, and its size."""

    position: np.ndarray
    forward: np.ndarray
    length: float
    width: float


@dataclass(frozen=True, eq=False)
class Scene:
    """`views` of one `mesh`, in a world frame whose unit vector `up` points against gravity.

    A pixel whose ray misses the mesh is sky, or with `has_sky=False` a hole in the scan, which is filled.
    `vehicles` are those whose lamps are on after sunset.
    """

    views: tuple[View, ...]
    mesh: Mesh
    up: Vector = (0, 0, 1)
    has_sky: bool = True
    vehicles: tuple[Vehicle, ...] = ()
