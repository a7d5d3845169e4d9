"""The methods that a model is compared with: another tool's outputs, and histogram matching."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError, format_truncated_list
from helios.core.progress import track_progress
from helios.evaluation.output_names import match_output_files
from helios.media.images import load_image

type Method = Callable[[Path, Image.Image, float], Image.Image]  # of a source's path, upright image and altitude

MAX_HISTOGRAM_FRAMES = 500


def compute_cdf(image: Image.Image) -> np.ndarray:
    """Return (3, 256): the fraction of each RGB channel at or below each level."""
    return np.reshape(image.histogram(), (3, 256)).cumsum(1) / (image.width * image.height)


def build_histogram_matcher(targets: Sequence[Path]) -> Method:
    """Return a method that matches each channel to the mean histogram of the images at `targets`."""
    paths = targets[:: -(-len(targets) // MAX_HISTOGRAM_FRAMES)]
    target_cdf = np.mean([compute_cdf(load_image(path).oriented_rgb) for path in paths], 0)

    def relight(path: Path, image: Image.Image, sun: float) -> Image.Image:
        cdf = compute_cdf(image)
        midpoints = cdf - np.diff(cdf, prepend=0) / 2
        return image.point(np.concatenate(list(map(np.searchsorted, target_cdf, midpoints))).clip(0, 255).tolist())

    return relight


def load_relit_directory(directory: Path, sizes: dict[Path, tuple[int, int]]) -> Method:
    """Return a method that reads outputs from `directory`, after checking them against the sources' upright `sizes`."""
    outputs = match_output_files(directory, list(sizes), "relit version")
    pairs = track_progress(outputs.items(), f"checking {directory}", len(outputs))
    if resized := [output for source, output in pairs if load_image(output).oriented_rgb.size != sizes[source]]:
        raise HeliosError(f"relit frames must be the size of their sources, unlike {format_truncated_list(resized)}")
    return lambda path, image, sun: load_image(outputs[path]).oriented_rgb
