"""Point, spot and area lights.

`power` is the radiant flux in watts of a white light, and `color` scales it in each linear RGB channel.
A radiance of 1 W/(m² sr) is white in an image, so a 40 W point light makes a white surface at 1 m white.
"""

from dataclasses import dataclass

import numpy as np
from PIL import ImageColor

from helios.core.errors import HeliosError
from helios.media.color import decode_srgb
from helios.scenes.scene import Vector, make_look_at_pose, make_sphere_lattice, normalize_vectors, transform_points

SOFT_SAMPLE_COUNT = 8  # of positions on a point or spot light with a size
AREA_SAMPLE_COUNT = 13


def check_range(name: str, value: object, low: float, high: float, shape: tuple[int, ...] = ()) -> None:
    """Raise `HeliosError` unless `value` is numeric, has `shape`, and lies in `low`..`high`."""
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "iuf" or not ((low <= array) & (array <= high)).all():
        expected = f"{shape[0]} numbers" if shape else "a number"
        raise HeliosError(f"{name} must be {expected} in {low:g}..{high:g}, got {value!r}")


def parse_color(text: str) -> Vector:
    """Return the linear RGB of a CSS color."""
    red, green, blue = decode_srgb(np.array(ImageColor.getrgb(text)[:3], np.uint8)).ravel().tolist()
    return red, green, blue


@dataclass(frozen=True, kw_only=True)
class BaseLight:
    position: Vector
    power: float
    color: Vector = (1, 1, 1)

    def __post_init__(self) -> None:
        check_range("position", self.position, -1e8, 1e8, (3,))
        check_range("power", self.power, 0, 1e9)
        check_range("color", self.color, 0, 1, (3,))
        for name in vars(self).keys() & {"position", "direction", "color"}:  # so that lights are hashable
            object.__setattr__(self, name, tuple(np.ravel(getattr(self, name)).tolist()))


@dataclass(frozen=True, kw_only=True)
class DirectedLight(BaseLight):
    direction: Vector

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("direction", self.direction, -1e8, 1e8, (3,))
        if not any(self.direction):
            raise HeliosError(f"direction must not be zero, got {self.direction!r}")


@dataclass(frozen=True, kw_only=True)
class PointLight(BaseLight):
    """Emits equally in all directions, from a sphere of diameter `size`."""

    size: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("size", self.size, 0, 100)


@dataclass(frozen=True, kw_only=True)
class SpotLight(DirectedLight):
    """Emits from a disk of diameter `size` into a cone around `direction`, whose full `angle` is in degrees.

    The intensity falls linearly to zero over the outer fraction `blend` of the angle.
    """

    angle: float = 90
    blend: float = 0.5
    size: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("angle", self.angle, 1, 179)
        check_range("blend", self.blend, 0, 1)
        check_range("size", self.size, 0, 100)


@dataclass(frozen=True, kw_only=True)
class AreaLight(DirectedLight):
    """A diffusely emitting square with sides of length `size`, which faces `direction`."""

    size: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("size", self.size, 0.001, 100)


type Light = PointLight | SpotLight | AreaLight


def make_light_pose(light: Light) -> np.ndarray:
    """Return the rigid transform (4, 4) from a frame in which `light` lies at the origin and faces +z."""
    direction = (0, 0, 1) if isinstance(light, PointLight) else light.direction
    pose = make_look_at_pose((0, 0, 0), direction, np.eye(3)[np.abs(direction).argmin()])
    pose[:3, 3] = light.position
    return pose


def sample_positions(light: Light) -> np.ndarray:
    """Return evenly spread world positions (N, 3) on the emitting surface of `light`."""
    if isinstance(light, AreaLight):
        fibonacci_lattice = (np.outer(range(AREA_SAMPLE_COUNT), (1, 8)) + 0.5) / AREA_SAMPLE_COUNT % 1
        offsets = np.pad(fibonacci_lattice - 0.5, ((0, 0), (0, 1)))
    else:
        offsets = make_sphere_lattice(SOFT_SAMPLE_COUNT if light.size else 1) / 2
        offsets[:, 2] *= isinstance(light, PointLight)
    return transform_points(make_light_pose(light), light.size * offsets)


def compute_intensity(light: Light, directions: np.ndarray | None = None) -> np.ndarray:
    """Return the radiant intensity (..., 3) in W/sr along world `directions` (..., 3). Default: the light's axis."""
    cosine = 1.0 if directions is None else normalize_vectors(directions) @ make_light_pose(light)[:3, 2]
    if isinstance(light, PointLight):
        profile = np.ones_like(cosine) / (4 * np.pi)
    elif isinstance(light, AreaLight):
        profile = np.maximum(cosine, 0) / np.pi
    else:
        outer, inner = compute_cone_angles(light)
        solid_angle = 2 * np.pi * (1 - (np.sin(outer) - np.sin(inner)) / (outer - inner))
        profile = np.clip((outer - np.arccos(np.clip(cosine, -1, 1))) / (outer - inner), 0, 1) / solid_angle
    return np.multiply.outer(profile * light.power, light.color)


def compute_cone_angles(light: SpotLight) -> tuple[float, float]:
    """Return the half angles in radians at which the intensity reaches zero, and at which it starts to fall."""
    outer = np.radians(light.angle / 2)
    return outer, outer * (1 - np.clip(light.blend, 1e-3, 1 - 1e-3))
