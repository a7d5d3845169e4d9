"""Compare full-size twilights with their superposed targets: `python tools/evaluate_twilight.py DAY_FRAMES`."""

from pathlib import Path

import cv2
import numpy as np
import torch
import typer

from helios import Relighter
from helios.media.images import load_image
from helios.methods.helios.lighting import TABLE_ALTITUDES, tabulate_knots
from helios.methods.helios.training.synthesis import TWILIGHT_KNOTS, superpose_twilight

ALTITUDES, NIGHT_ALTITUDE = (0, -5), -20
MIN_EDGE_CONTRAST, EDGE_WINDOW, TONE_WINDOW = 0.1, (17, 17), (129, 129)


def make_edge_mask(image: np.ndarray) -> np.ndarray:
    """Return (H, W), true within `EDGE_WINDOW` of a pixel whose luminance differs from its 5×5 mean."""
    luminance = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    edges = np.abs(luminance - cv2.blur(luminance, (5, 5))) > MIN_EDGE_CONTRAST
    return cv2.dilate(edges.astype(np.uint8), np.ones(EDGE_WINDOW, np.uint8)) > 0


def match_tone(image: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Give `image` the local mean color of `expected`, so that the remaining error is halos and color bleeding."""
    return image * (cv2.blur(expected, TONE_WINDOW) + 0.01) / (cv2.blur(image, TONE_WINDOW) + 0.01)


def main(directory: Path, model: str = "bundled") -> None:
    relighter, table, scores = Relighter(model), tabulate_knots(TWILIGHT_KNOTS), []
    for path in sorted(directory.glob("*.jpg")):
        pixels = np.asarray(load_image(path).oriented_rgb)
        images = [pixels, *relighter.sweep(pixels, [NIGHT_ALTITUDE, *ALTITUDES])]
        day, night, *twilights = (image.astype(np.float32) / 255 for image in images)
        mask, endpoints = make_edge_mask(day), [torch.from_numpy(x).permute(2, 0, 1)[None] for x in (day, night)]
        for altitude, twilight in zip(ALTITUDES, twilights, strict=True):
            parameters = table[None, TABLE_ALTITUDES.index(altitude)]
            expected = (
                superpose_twilight(endpoints[0], endpoints[1], parameters)[0].permute(1, 2, 0).contiguous().numpy()
            )
            scores.append([cv2.PSNR(x[mask], expected[mask], 1) for x in (twilight, match_tone(twilight, expected))])
    means = np.reshape(scores, (-1, len(ALTITUDES), 2)).mean(0)
    for altitude, (plain, matched) in zip(ALTITUDES, means, strict=True):
        print(f"{altitude}°: {plain:.1f} dB near edges, and {matched:.1f} dB after matching the tone")


if __name__ == "__main__":
    typer.run(main)
