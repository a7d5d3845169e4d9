"""Random materials, with procedural textures."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

TEXTURE_SIZE = 128


@dataclass(frozen=True, eq=False)
class Material:
    texture: np.ndarray  # linear reflectance, (TEXTURE_SIZE, TEXTURE_SIZE, 3)
    tile_size: float  # meters
    roughness: float | None = None  # of a specular coat; None is diffuse


def sample_color(rng: Generator, reflectance: tuple[float, float], saturation: float) -> np.ndarray:
    """Return linear RGB whose largest channel is in `reflectance`. Warm hues are the most likely, as in photos."""
    log_color = saturation * rng.exponential() * (rng.normal(size=3) + np.array([0.5, 0, -0.5]))
    return rng.uniform(*np.sqrt(reflectance)) ** 2 * np.exp(log_color - log_color.max()).clip(0.03)


def sample_noise(rng: Generator) -> np.ndarray:
    """Return multi-octave noise with a standard deviation near 1, stretched along one axis like wood grain."""
    size, stretch = (TEXTURE_SIZE, TEXTURE_SIZE), int(rng.choice([1, 1, 4]))
    octaves = (rng.normal(size=(count, max(count // stretch, 2))) for count in (4, 12, 32, 64))
    return np.sum([cv2.resize(octave, size, interpolation=cv2.INTER_CUBIC) for octave in octaves], axis=0) / 2


def sample_material(
    rng: Generator, reflectance: tuple[float, float] = (0.03, 0.85), saturation: float = 0.5, patterned: float = 0.6
) -> Material:
    """Return a material that has tiles, stripes or patches with the probability `patterned`."""
    texture = np.tile(sample_color(rng, reflectance, saturation), (TEXTURE_SIZE, TEXTURE_SIZE, 1))
    rows, columns = np.indices(texture.shape[:2]) // rng.choice([8, 16, 32, 64], 2)[:, None, None]
    match rng.choice(["tiles", "stripes", "patches"]) if rng.random() < patterned else "plain":
        case "tiles":
            texture *= np.exp(rng.uniform(0.1, 0.5) * rng.normal(size=(16, 16, 1)))[rows, columns]
        case "stripes":
            texture[(rows + rng.integers(2) * columns) % 2 == 0] = sample_color(rng, reflectance, saturation)
        case "patches":
            for _ in range(rng.integers(4, 30)):
                (top, left), (height, width) = rng.integers(TEXTURE_SIZE, size=2), rng.integers(3, 40, 2)
                texture[top : top + height, left : left + width] = sample_color(rng, (0.02, 0.85), saturation)
    texture *= np.exp(0.4 * rng.random() ** 2 * sample_noise(rng))[..., None]
    roughness = rng.uniform(0.2, 0.5) if rng.random() < 0.35 else None
    return Material(texture.clip(0.01, 0.9).astype(np.float32), rng.uniform(0.8, 3), roughness)
