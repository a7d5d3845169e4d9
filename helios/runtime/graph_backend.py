"""Relighting of uint8 pixels with the graphs that `tools/bundle.py` generates from a model's torch modules.

`scene.onnx` is all that depends on the image alone, `guide.onnx` is the rest of the work at the processing
resolution, and `composite.onnx` is the step at full resolution. They read their weights from `model.safetensors`.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from helios.core.files import hash_files
from helios.media.images import DecodedImage, check_size
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME
from helios.models.resolution import compute_processing_size
from helios.runtime.arguments import Altitudes, broadcast_altitudes
from helios.runtime.resampling import Band, Mode, compute_bands
from helios.runtime.session import get_session, import_onnxruntime, run_session
from helios.runtime.threads import get_thread_count, run_in_threads

GRAPH_NAMES = ("scene", "guide", "composite", "matmul", "descriptor", "albedo")
FINGERPRINT_NAME = "graphs.txt"
MAX_WIDTH = 32_768  # intermediate values have the image's width, and the height of the processing resolution
MAX_THREADS = 8  # of one call: the networks are too small to occupy more
BAND_ROWS = 16
STRIP_PIXELS = 32_000  # a strip's intermediate values fit the CPU's cache

type Values = dict[str, np.ndarray]


def to_uint8_batch(image: Any) -> tuple[np.ndarray, Callable[[np.ndarray], Any]] | None:
    """Return `image` as uint8 (B, H, W, 3) and a function that converts back, or None if the graphs cannot take it."""
    if isinstance(image, Image.Image):
        if max(image.size) > MAX_WIDTH:
            return None
        decoded = DecodedImage.of(image)
        return np.asarray(decoded.oriented_rgb)[None], lambda result: decoded.with_pixels(Image.fromarray(result[0]))
    if (torch := sys.modules.get("torch")) and isinstance(image, torch.Tensor):
        is_supported = image.is_cpu and image.dtype == torch.uint8 and image.ndim >= 3
        if not (is_supported and (batch := to_uint8_batch(image.movedim(-3, -1).numpy()))):
            return None
        return batch[0], lambda result: torch.from_numpy(np.moveaxis(batch[1](result), -1, -3).copy())
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim in (3, 4)):
        return None
    if image.shape[-1] != 3 or image.shape[-2] > MAX_WIDTH:
        return None
    check_size(image.shape[-2], image.shape[-3])
    return (image, lambda result: result) if image.ndim == 4 else (image[None], lambda result: result[0])


def to_planes(pixels: np.ndarray) -> np.ndarray:
    """Convert float32 (H, W, 3) in 0..255 to (1, 3, H, W) in 0..1."""
    return np.multiply(pixels.transpose(2, 0, 1)[None], np.float32(1 / 255), order="C")


class GraphBackend:
    """Any number of threads may use one instance. It holds no session, so it can be pickled."""

    def __init__(self, directory: Path, fingerprint: str) -> None:
        self.directory, self.fingerprint = directory.absolute(), fingerprint
        self.model_size = json.loads((directory / CONFIG_NAME).read_bytes())["model"]["size"]

    @property
    def thread_count(self) -> int:
        return min(get_thread_count(), MAX_THREADS)

    def get_session(self, name: str, thread_count: int) -> Any:
        return get_session(self.directory / f"{name}.onnx", thread_count, self.fingerprint)

    def resize_rows(self, pixels: np.ndarray, height: int, mode: Mode) -> np.ndarray:
        """Return `pixels` (H, W, 3), of any dtype, as float32 (`height`, W, 3)."""
        session = self.get_session("matmul", 1)  # the threads of NumPy's BLAS would spin while the networks run
        output = np.empty((height, pixels[0].size), np.float32)
        for targets, sources, weights in compute_bands(len(pixels), height, mode, BAND_ROWS):
            rows = np.asarray(pixels[sources], np.float32, "C").reshape(-1, output.shape[1])
            (output[targets],) = session.run(None, {"left": weights, "right": rows})
        return output.reshape(height, -1, 3)

    def resize_to_processing_resolution(self, image: np.ndarray) -> np.ndarray:
        """Return uint8 `image` (H, W, 3) as (1, 3, h, w) in 0..1, before clamping."""
        rows, columns = compute_processing_size(image.shape[0], image.shape[1], self.model_size)
        transposed = cv2.transpose(self.resize_rows(image, rows, "bicubic"))
        return to_planes(self.resize_rows(transposed, columns, "bicubic").swapaxes(0, 1))

    def measure_descriptor(self, image: np.ndarray) -> list[float]:
        """Return the illumination descriptor of uint8 `image` (H, W, 3)."""
        inputs = {"resized": self.resize_to_processing_resolution(image).clip(0, 1)}
        return self.get_session("descriptor", 1).run(None, inputs)[0][0].tolist()

    def estimate_albedo(self, image: np.ndarray) -> np.ndarray:
        """Return the albedo of uint8 `image` (H, W, 3), with its size and dtype."""
        inputs = {"resized": self.resize_to_processing_resolution(image).clip(0, 1)}
        (planes,) = self.get_session("albedo", self.thread_count).run(None, inputs)[0]
        return cv2.merge([cv2.convertScaleAbs(cv2.resize(x, image.shape[1::-1]), alpha=255) for x in planes.clip(0, 1)])

    def analyze_scene(self, image: np.ndarray) -> Values:
        """Return the inputs of `guide.onnx` that depend on `image` (H, W, 3) alone."""
        (rows, columns), values = compute_processing_size(image.shape[0], image.shape[1], self.model_size), {}

        def resize(name: str) -> None:
            if name == "resized":
                values[name] = self.resize_to_processing_resolution(image)
            else:
                wide = self.resize_rows(image, 2 * rows, "bilinear")
                values[name] = to_planes(cv2.resize(wide, (2 * columns, 2 * rows)))

        session = self.get_session("scene", self.thread_count)
        run_in_threads(resize, [x.name for x in session.get_inputs()], self.thread_count)
        return values | run_session(session, values)

    def composite(self, image: np.ndarray, maps: Values, output: np.ndarray) -> None:
        """Upsample `maps` horizontally, and then vertically for one strip of `image` and `output` at a time."""
        (height, width), session = image.shape[:2], self.get_session("composite", 1)
        rows, columns = next(iter(maps.values())).shape[2:]
        wide = {
            name: cv2.resize(x.reshape(-1, columns), (width, x.shape[1] * rows)).reshape(1, -1, rows, width)
            for name, x in maps.items()
        }

        def composite_strip(band: Band) -> None:
            inputs = {name: x[:, :, band.sources] for name, x in wide.items()}
            (output[band.targets],) = session.run(
                None, inputs | {"strip": image[band.targets], "weights": band.weights}
            )

        bands = compute_bands(rows, height, "bilinear", max(STRIP_PIXELS // width, 1))
        run_in_threads(composite_strip, bands, self.thread_count)

    def sweep(
        self, images: np.ndarray, suns: Iterable[Altitudes], variation: np.ndarray, lights: float, headlamps: bool
    ) -> Iterator[np.ndarray]:
        """Yield uint8 `images` (B, H, W, 3) relit to each of `suns`. With B = 1, the scene is analyzed only once."""
        scene: Values = {}
        for sun in suns:
            outputs = np.empty(images.shape, np.uint8)
            altitudes = broadcast_altitudes(len(images), sun)
            for image, altitude, rows, output in zip(images, altitudes, variation, outputs, strict=True):
                scene = scene if scene and len(images) == 1 else self.analyze_scene(image)
                lighting = {"altitude": altitude, "lights": lights, "headlamps": headlamps, "variation": rows}
                values = scene | {name: np.array([value], np.float32) for name, value in lighting.items()}
                self.composite(image, run_session(self.get_session("guide", self.thread_count), values), output)
            yield outputs


def compute_graph_fingerprint(directory: Path) -> str:
    """Return a hash of the config and the weights in `directory`, and of the graphs that were generated from them."""
    return hash_files(directory / name for name in (CONFIG_NAME, WEIGHTS_NAME, *(f"{x}.onnx" for x in GRAPH_NAMES)))


def load_graph_backend(directory: Path) -> GraphBackend | None:
    """Return None without ONNX Runtime, without graphs, or if a file of the model changed after they were generated."""
    with suppress(OSError):
        fingerprint = (directory / FINGERPRINT_NAME).read_text()
        if fingerprint == compute_graph_fingerprint(directory) and import_onnxruntime():
            return GraphBackend(directory, fingerprint)
    return None
