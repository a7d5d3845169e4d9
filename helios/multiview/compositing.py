"""The image formation of the physical model. Arrays are float32 linear light (H, W, 3), in which 1 is white."""

import cv2
import numpy as np

from helios.media.color import decode_srgb
from helios.scenes.filters import resize_image, upsample_guided
from helios.scenes.lights import Light, PointLight, compute_intensity, make_light_pose, sample_positions
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, normalize_vectors

BLACK_OFFSET = 0.01  # keeps the logarithm of dark pixels, and so their noise, bounded
MAX_GAIN = 8
GLOW_FRACTION = 0.02  # of a source's light, which the lens scatters
MIN_GLOW_RADIUS = 0.012  # radians
SPILL_FRACTION = 0.1  # of the peak intensity: a lamp's lens is bright when seen from outside its beam


def compute_log_luminance(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) logarithm of the luminance of a uint8 sRGB `image`."""
    return np.log(cv2.cvtColor(decode_srgb(image), cv2.COLOR_RGB2GRAY) + BLACK_OFFSET)


def compute_albedo_gain(image: np.ndarray, albedo: np.ndarray) -> np.ndarray:
    """Return the factor (H, W, 1) that gives `image` (H, W, 3) the brightness of `albedo`; both are uint8 sRGB.

    The estimated albedo is blurred and desaturated, so detail and color come from the image.
    """
    size = (max(1, image.shape[1] // 4), max(1, image.shape[0] // 4))
    guide = compute_log_luminance(image)
    log_gain = resize_image(compute_log_luminance(albedo), *size) - resize_image(guide, *size)
    return np.exp(upsample_guided(log_gain, guide, radius=6, epsilon=0.1)).clip(max=MAX_GAIN)[..., None]


def reflect_light(image: np.ndarray, albedo_gain: np.ndarray, lighting_map: np.ndarray) -> np.ndarray:
    """Return the albedo of the uint8 `image` times `lighting_map`, which may be smaller, as `albedo_gain` is."""
    return decode_srgb(image) * resize_image(albedo_gain * lighting_map, *image.shape[1::-1])


def render_glow(renderer: LightingRenderer, camera: Camera, light: Light) -> np.ndarray | float:
    """Return the glare around `light`, in proportion to the part of it that `camera` sees."""
    offsets = sample_positions(light) - camera.position
    distances, directions = np.linalg.norm(offsets, axis=1), normalize_vectors(offsets)
    visibility = np.mean(renderer.cast_rays(camera.position, directions)[0] > distances)
    if not visibility or camera.project(np.array(light.position))[1] < 0.05:
        return 0.0
    direction, distance = normalize_vectors(offsets.mean(0)), distances.mean()
    intensity = compute_intensity(light, -direction)
    if not isinstance(light, PointLight):
        facing = np.clip(0.1 - direction @ make_light_pose(light)[:3, 2], 0, 1)
        intensity = np.maximum(intensity, SPILL_FRACTION * facing * compute_intensity(light))
    radius = max(MIN_GLOW_RADIUS, light.size / 2 / distance)
    squared_angles = 2 * (1 - normalize_vectors(camera.compute_rays()) @ direction)
    density = radius**2 / (np.pi * (squared_angles + radius**2) ** 2)  # a Moffat profile with unit integral
    return np.multiply.outer(density, GLOW_FRACTION * visibility * intensity / distance**2).astype(np.float32)


def add_light(base: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Return `base + added`, with the added light compressed so that the sum approaches white without clipping."""
    headroom = np.maximum(1 - base, 1e-3)
    return base + headroom * np.tanh(added / headroom)
