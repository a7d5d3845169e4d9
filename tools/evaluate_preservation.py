"""Measure how well colors and objects survive relighting: `python tools/evaluate_preservation.py VAL.csv`."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import typer

from helios import Relighter
from helios.data.boxes import Box, load_boxes
from helios.data.lighting import classify_altitude
from helios.data.manifest import read_manifest
from helios.media.images import load_image

SWEEP_ALTITUDES, SWEEP_FRAMES = np.arange(20, -26, -1), 10  # degrees, and frames of each lighting
ALTITUDES = {"day": 30, "night": -20}


def crop_box(pixels: np.ndarray, box: Box) -> np.ndarray:
    return pixels[round(box.top) : round(box.bottom) + 1, round(box.left) : round(box.right) + 1]


def compute_redness(pixels: np.ndarray) -> np.ndarray:
    """Return a score (...) of RGB `pixels` (..., 3): positive for a red lamp, negative for a green one, else near 0."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return (red - np.maximum(green, blue)).clip(0) - (np.minimum(green - red, 2 * (green - blue) + 0.3)).clip(0)


def compute_chroma(pixels: np.ndarray) -> np.ndarray:
    """Return the median RGB (3,) of `pixels` (H, W, 3), relative to their brightness."""
    return np.median(pixels / (pixels.mean(2, keepdims=True) + 0.02), (0, 1))


def measure_box(box: Box, frames: list[np.ndarray], casts: list[np.ndarray]) -> dict[str, float]:
    source, relit = (crop_box(frame, box) for frame in frames)
    if box.category == "traffic light" and (lit := np.abs(compute_redness(source)) > 0.25).sum() >= 2:
        before, after = compute_redness(source[lit]).mean(), compute_redness(relit[lit]).mean()
        return {f"{'red' if before > 0 else 'green'} signals still that color": np.sign(before) * after > 0.1}
    if min(source.shape[:2]) < 10:
        return {}
    chromas = (compute_chroma(x) / (cast + 0.01) for x, cast in zip((source, relit), casts, strict=True))
    old, new = (chroma - chroma.mean() for chroma in chromas)
    if box.category == "car" and np.linalg.norm(old) > 0.3:
        return {"colored cars within 30° of their hue": old @ new > 0.866 * np.linalg.norm(old) * np.linalg.norm(new)}
    if box.category in ("traffic sign", "person"):
        correlation = np.corrcoef(source.mean(2).flat, relit.mean(2).flat)[0, 1]
        return {f"correlation inside each {box.category}'s box": correlation}
    return {}


def main(manifest: Path, model: str = "bundled", frames: int = 150) -> None:
    relighter, rows = Relighter(model), read_manifest(manifest)
    values = defaultdict[str, dict[str, list[float]]](lambda: {lighting: [] for lighting in ALTITUDES})
    for lighting, other in (("day", "night"), ("night", "day")):
        selected = [frame for frame in rows if classify_altitude(frame.altitude) == lighting][:frames]
        for index, (frame, boxes) in enumerate(zip(selected, load_boxes(selected), strict=True)):
            source = np.asarray(load_image(frame.image).oriented_rgb, np.float32) / 255
            same, relit = relighter([source, source], [ALTITUDES[lighting], ALTITUDES[other]])
            results = [{"dB under its own light": -10 * np.log10(np.square(same - source).mean())}]
            casts = [
                compute_chroma(x[len(x) // 2 :: 4, ::4]) for x in (source, relit)
            ]  # the road's color approximates the illuminant
            results += [measure_box(box, [source, relit], casts) for box in boxes or []]
            if index < SWEEP_FRAMES:
                steps = np.diff([image.mean() for image in relighter([source] * len(SWEEP_ALTITUDES), SWEEP_ALTITUDES)])
                results += [{"worst rise in one degree": steps.max()}]
                results += [{"worst fraction of one degree": steps.min() / steps.sum()}]
            for name, value in (pair for result in results for pair in result.items()):
                values[name][lighting].append(value)
    print("| | day frames | night frames |\n|---|---|---|")
    for name, lists in sorted(values.items()):
        cells = (f"{max(v) if 'worst' in name else np.nanmean(v):.3g} ({len(v)})" if v else "" for v in lists.values())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
