"""Conversion between sRGB and linear light, and tone mapping of HDR video."""

from functools import cache
from typing import Literal

import cv2
import numpy as np

REFERENCE_WHITE = 203  # cd/m², from ITU-R BT.2408
KNEE = 0.5  # of the reference white; brighter values are compressed
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f4")

type Transfer = Literal["pq", "hlg"]


def decode_srgb(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 sRGB `pixels` to float32 linear light in 0..1."""
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    return cv2.LUT(pixels, np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4))


@cache
def make_srgb_table() -> np.ndarray:
    light = np.linspace(0, 1, 2**16)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)


def encode_srgb(light: np.ndarray) -> np.ndarray:
    """Convert linear `light`, clipped to 0..1, to uint8 sRGB."""
    return make_srgb_table().take((65535 * light.clip(0, 1) + 0.5).astype(np.uint16))


@cache
def make_luminance_table(transfer: Transfer) -> np.ndarray:
    """Return the display light of each 16-bit code, relative to the reference white (ITU-R BT.2100)."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == "pq":
        power = signal ** (1 / 78.84375)
        light = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = 1000 * scene**1.2
    return (light / REFERENCE_WHITE).astype(np.float32)


def tone_map(pixels: np.ndarray, transfer: Transfer) -> np.ndarray:
    """Convert uint16 BT.2020 RGB `pixels` (H, W, 3) to uint8 sRGB, with a Reinhard curve above `KNEE`."""
    light = np.maximum(make_luminance_table(transfer)[pixels] @ BT2020_TO_BT709.T, 0)
    peak = np.maximum(light.max(2, keepdims=True), KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    return encode_srgb(light)
