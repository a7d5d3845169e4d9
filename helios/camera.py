"""A camera in low light. Relit frames keep the sharpness and the signal-to-noise ratio of daylight without it."""

from itertools import pairwise
from statistics import NormalDist
from typing import Any

import cv2
import numpy as np
from pydantic import Field, NonNegativeFloat

from helios.core.config import BaseConfig
from helios.core.errors import HeliosError
from helios.core.files import hash_values
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE
from helios.runtime.arguments import Altitudes, Sequences, broadcast_altitudes, broadcast_sequences, count_images
from helios.runtime.frames import to_frames

SENSOR_SIZE = 720  # the short side, in pixels, at which the parameters are defined
GAMMA = 2.2
HIGHLIGHT_THRESHOLD, BLOOM_RADII = 0.25, (0.01, 0.04)  # linear intensity; fractions of the short side
NOISE_REDUCTION_OCTAVES = 3
STRIP_ROWS = 16  # a strip's intermediate values fit the CPU's cache
LINEAR_LEVELS = (np.arange(256, dtype=np.float32) / 255) ** GAMMA
NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((index + 0.5) / 256) for index in range(256)], np.float32)


class LowLightCamera(BaseConfig):
    """Applies motion blur, bloom, exposure, sensor noise, noise reduction and compression, in a camera's order.

    Every effect grows from nothing at 4° to the value of its field at -10°. tools/fit_camera.py fits the defaults.

    Attributes:
        highlight_gain: The extra gain on emitted light, since a lamp is brighter than an image's white.
        motion_blur: The mean length of the blur, as a fraction of the short side.
        bloom: The gain of the halo around highlights.
        exposure: The mean change of exposure, in stops.
        exposure_jitter: The standard deviation of `exposure` between seeds.
        shot_noise: The standard deviation of photon noise at white, in linear intensity (0..1).
        read_noise: The standard deviation of the signal-independent noise, in linear intensity.
        noise_reduction: The contrast, in sRGB levels of 255, at which fine detail is halved.
        jpeg_quality: 1..100.
    """

    highlight_gain: NonNegativeFloat = 4.8
    motion_blur: float = Field(0.0044, ge=0, le=0.1)
    bloom: NonNegativeFloat = 0.17
    exposure: float = Field(-0.03, ge=-10, le=10)
    exposure_jitter: float = Field(0.17, ge=0, le=5)
    shot_noise: NonNegativeFloat = 0.0019
    read_noise: NonNegativeFloat = 0.00087
    noise_reduction: NonNegativeFloat = 2.9
    jpeg_quality: float = Field(55, ge=1, le=100)

    def __call__(
        self, image: Any, sun: Altitudes, seed: int = 0, sequence: Sequences = "", frame_index: int = 0
    ) -> Any:
        """Return `image` as this camera records it with the sun at `sun` degrees.

        Args:
            image: Anything that `Relighter` takes. The result has its type.
            sun: The altitude that `image` was relit to: one value, or one for each image.
            seed: Seeds every draw.
            sequence: One name, or one for each image. Images with the same name share their blur and exposure.
            frame_index: Seeds the noise. It is incremented for each image of a batch.
        """
        count = count_images(image)
        draws = list(
            zip(
                broadcast_altitudes(count, sun),
                broadcast_sequences(count, sequence),
                range(frame_index, frame_index + count),
                strict=True,
            )
        )
        if isinstance(image, list | tuple):
            return type(image)(self(x, a, seed, name, index) for x, (a, name, index) in zip(image, draws, strict=True))

        frames, restore_type = to_frames(image)
        recorded = np.empty_like(frames)
        for output, frame, (altitude, name, index) in zip(recorded, frames, draws, strict=True):
            output[:] = self.record_frame(frame, altitude, seed, name, index)
        return restore_type(recorded)

    def record_frame(
        self,
        frame: np.ndarray,
        altitude: float,
        seed: int,
        sequence: str,
        frame_index: int,
        unlit: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the recording of `frame` (H, W, 3), uint8 or float32 in 0..1, with its dtype.

        `unlit` is the frame before its lamps were drawn. Without it, every highlight counts as emitted light.
        A frame smaller than the sensor counts as downscaled: it gets the change that is simulated at the sensor's size.
        """
        if not (strength := float(np.interp(altitude, [MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE], [1, 0]))):
            return frame
        scale = min(max(SENSOR_SIZE / min(frame.shape[:2]), 1), max(4 * SENSOR_SIZE / max(frame.shape[:2]), 1))
        is_uint8 = frame.dtype == np.uint8

        def enlarge(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            enlarged = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
            return enlarged, cv2.LUT(enlarged, LINEAR_LEVELS) if is_uint8 else enlarged.clip(
                0, 1, out=enlarged
            ) ** GAMMA

        enlarged, light = enlarge(frame)
        emitted = extract_highlights(light if unlit is None else cv2.subtract(light, enlarge(unlit)[1]))
        recorded = self.simulate(light, emitted, strength, int(hash_values(int(seed), sequence), 16), frame_index)
        if is_uint8 and scale == 1:
            return recorded
        change = cv2.addWeighted(recorded, 1 if is_uint8 else 1 / 255, enlarged, -1, 0, dtype=cv2.CV_32F)
        result = frame + cv2.resize(change, frame.shape[1::-1], interpolation=cv2.INTER_AREA)
        return result.round().clip(0, 255).astype(np.uint8) if is_uint8 else result.clip(0, 1)

    def simulate(
        self, light: np.ndarray, emitted: np.ndarray, strength: float, seed: int, frame_index: int
    ) -> np.ndarray:
        """Return the uint8 sRGB recording of linear float32 `light` (H, W, 3), with effects at `strength` in 0..1."""
        rng, noise_rng = np.random.default_rng(seed), np.random.default_rng([seed, 1, frame_index])
        length = strength * self.motion_blur * min(light.shape[:2]) * rng.uniform(0, 2)
        highlight_gain = strength**4 * self.highlight_gain  # in twilight, most highlights are sky
        light = cv2.scaleAdd(emitted, highlight_gain, light)
        light = cv2.filter2D(light, -1, make_motion_kernel(length, rng.uniform(0, np.pi)))
        gain = 2 ** (strength * rng.normal(self.exposure, self.exposure_jitter))
        light = cv2.addWeighted(light, gain, compute_halo(light), gain * strength * self.bloom, 0)
        bgr = np.empty(light.shape, np.uint8)
        for start in range(0, len(light), STRIP_ROWS):
            strip = np.maximum(light[start : start + STRIP_ROWS], 0)
            deviation = np.sqrt((strength * self.shot_noise) ** 2 * strip + (strength * self.read_noise) ** 2)
            noise = cv2.LUT(noise_rng.integers(0, 256, strip.shape, np.uint8), NORMAL_QUANTILES)
            signal = np.exp(np.log((strip + deviation * noise).clip(1e-9, 1)) / GAMMA)  # faster than a power
            bgr[start : start + STRIP_ROWS] = cv2.cvtColor(cv2.convertScaleAbs(signal, alpha=255), cv2.COLOR_RGB2BGR)
        if self.noise_reduction:
            bgr = reduce_noise(bgr, strength * self.noise_reduction)
        quality = round(100 + strength * (self.jpeg_quality - 100))
        encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def resolve_camera(camera: LowLightCamera | bool | None) -> LowLightCamera | None:
    """Return `camera`, where true is the default camera, and false is none."""
    if not isinstance(camera, LowLightCamera | bool | None):
        raise HeliosError(f"camera must be True, False or a helios.LowLightCamera, not {camera!r}")
    return LowLightCamera() if camera is True else camera or None


def make_motion_kernel(length: float, angle: float) -> np.ndarray:
    """Return a centered, normalized, antialiased line of `length` pixels at `angle` radians."""
    radius = int(length / 2) + 1
    samples = np.linspace(-length / 2, length / 2, 8 * radius)[:, None]
    rows, columns = ((1 - abs(np.arange(-radius, radius + 1) - samples * f(angle))).clip(0) for f in (np.sin, np.cos))
    return rows.T @ columns / len(samples)


def reduce_noise(image: np.ndarray, threshold: float) -> np.ndarray:
    """Apply Wiener shrinkage to the finest octaves of uint8 `image` (H, W, 3): weak texture goes, and edges stay."""
    levels: list[np.ndarray] = [image.astype(np.float32)]
    for _ in range(NOISE_REDUCTION_OCTAVES):
        levels.append(cv2.pyrDown(levels[-1]))
    result = levels[-1]
    for coarse, fine in pairwise(reversed(levels)):
        band = cv2.subtract(fine, cv2.pyrUp(coarse, dstsize=fine.shape[1::-1]))
        energy = cv2.cvtColor(cv2.multiply(band, band), cv2.COLOR_BGR2GRAY)
        weight = cv2.cvtColor(energy / (energy + threshold**2 + 1e-9), cv2.COLOR_GRAY2BGR)
        result = cv2.accumulateProduct(band, weight, cv2.pyrUp(result, dstsize=fine.shape[1::-1]))
    return cv2.convertScaleAbs(np.maximum(result, 0, out=result))


def extract_highlights(light: np.ndarray) -> np.ndarray:
    return np.maximum(excess := light - HIGHLIGHT_THRESHOLD, 0, out=excess)


def compute_halo(light: np.ndarray) -> np.ndarray:
    """Return the light (H, W, 3) that the lens scatters around the highlights of the linear image `light`."""
    height, width = light.shape[:2]
    size = -(-width // 4), -(-height // 4)
    highlights = cv2.resize(extract_highlights(light), size, interpolation=cv2.INTER_AREA)
    halos = [cv2.GaussianBlur(highlights, (0, 0), radius * min(size)) for radius in BLOOM_RADII]
    return cv2.resize(np.mean(halos, 0), (width, height))
