"""Fit `LowLightCamera` to real nights: `python tools/fit_camera.py TRAIN.csv`. Use frames at the camera's own size.

Day frames of the train split are relit with variety and degraded. The fit matches the mean and the spread of their
intensity quantiles and band-pass amplitudes to those of the split's night frames. No detector takes part.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import typer
from scipy.optimize import least_squares

from helios import LowLightCamera, Relighter
from helios.data.lighting import classify_altitude
from helios.data.manifest import read_manifest
from helios.media.images import load_image

NIGHT_ALTITUDE = -20
RANGES = {
    "highlight_gain": (0, 6),
    "motion_blur": (0, 0.02),
    "bloom": (0, 2),
    "exposure": (-1, 1.5),
    "exposure_jitter": (0, 1.5),
    "shot_noise": (0, 0.02),
    "read_noise": (0, 0.002),
    "noise_reduction": (0, 8),
    "jpeg_quality": (10, 100),
}


def compute_statistics(frame: np.ndarray) -> np.ndarray:
    """Return log quantiles of the luma of a uint8 RGB `frame`, and of its luma and chroma in four octaves."""
    level = cv2.cvtColor(frame.astype(np.float32), cv2.COLOR_RGB2YUV)
    values = [*(np.quantile(level[::4, ::4, 0], [0.05, 0.25, 0.5, 0.75, 0.95, 0.995]) + 4)]
    for octave in range(4):
        coarser, stride = cv2.pyrDown(level), max(3 - octave, 1)
        band = abs(level - cv2.pyrUp(coarser, dstsize=level.shape[1::-1]))[::stride, ::stride]
        values += [*(np.quantile(band[..., 0], [0.5, 0.9, 0.99]) + 0.05), band[..., 1:].mean() + 0.05]
        level = coarser
    return np.log(values)


def make_camera(fractions: np.ndarray) -> LowLightCamera:
    """Return the camera whose parameters lie at `fractions` (0..1) of their `RANGES`."""
    values = (float(np.interp(x, [0, 1], bounds)) for x, bounds in zip(fractions, RANGES.values(), strict=True))
    return LowLightCamera(**dict(zip(RANGES, values, strict=True)))


def main(manifest: Path, model: str = "bundled", frames: int = 24, iterations: int = 4) -> None:
    rows, relighter = [row for row in read_manifest(manifest) if row.split == "train"], Relighter(model)
    days, nights = ([row.image for row in rows if classify_altitude(row.altitude) == x] for x in ("day", "night"))
    real = np.stack([compute_statistics(np.asarray(load_image(path).oriented_rgb)) for path in nights])
    sources = days[:: max(len(days) // frames, 1)][:frames]
    images = [np.asarray(load_image(path).oriented_rgb) for path in sources]
    relight: Callable[..., Any] = partial(
        relighter, images, NIGHT_ALTITUDE, variety=None, sequence=[path.name for path in sources]
    )

    def compute_residuals(images: list[np.ndarray]) -> np.ndarray:
        synthetic = np.stack(list(map(compute_statistics, images)))
        return (np.stack([synthetic.mean(0) - real.mean(0), synthetic.std(0) - real.std(0)]) / real.std(0)).ravel()

    def evaluate_parameters(shifted: np.ndarray) -> np.ndarray:
        return compute_residuals(relight(camera=make_camera(shifted - 1)))

    # The finite-difference step is relative, so the parameters are shifted away from 0.
    start = np.full(len(RANGES), 1.35)
    fit = least_squares(evaluate_parameters, start, bounds=(1, 2), diff_step=0.03, max_nfev=iterations)
    before, after = (np.sqrt(np.mean(residuals**2)) for residuals in (compute_residuals(relight()), fit.fun))
    print(f"RMS error in standard deviations of {len(real)} real nights: {before:.2f} without, {after:.2f} with")
    print(*(f"{name}={value:.3g}" for name, value in make_camera(fit.x - 1)))


if __name__ == "__main__":
    typer.run(main)
