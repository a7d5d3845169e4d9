"""Relighting with torch: any model, device and dtype."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from helios.core.errors import HeliosError
from helios.media.tensors import convert_dtype, to_batch_tensor
from helios.methods.helios.model import load_model
from helios.methods.helios.pipeline import HeliosPipeline, InferenceOptions
from helios.runtime.arguments import Altitudes, broadcast_altitudes, compute_chunk_size


def resolve_device(name: str | torch.device | None) -> torch.device:
    """Return the device `name`, which must be usable. None is a GPU if there is one, or else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1).to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise HeliosError(f"cannot use the device {name}: {str(error).splitlines()[0]}") from None


class TorchBackend:
    """Its methods take what `to_batch_tensor` takes, and return the same type."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        self.device, self.pipeline = device, HeliosPipeline(load_model(directory).to(device))
        if self.pipeline.model.backbone:
            self.pipeline.model.backbone.fuse_batch_norms()

    def sweep(
        self, image: Any, suns: Iterable[Altitudes], variation: np.ndarray, albedo: Any = None, **options: Any
    ) -> Iterator[Any]:
        """Yield `image` relit to each of `suns`. A batch that fits one chunk is analyzed only once.

        `variation` is (B, 2, 10), and `options` are the other fields of `InferenceOptions`.
        """
        (pixels, restore_input_type), variations = to_batch_tensor(image), torch.tensor(variation, device=self.device)
        edited = None if albedo is None else to_batch_tensor(albedo)[0]
        if edited is not None and edited.shape != pixels.shape:
            shapes = f"expected {tuple(pixels.shape)}, got {tuple(edited.shape)}"
            raise HeliosError(f"albedo must have the size of image: {shapes}")

        @lru_cache(1)
        def analyze_chunk(indices: slice) -> tuple[Tensor, Tensor, Tensor]:
            resized = self.pipeline.resize_to_processing_resolution(chunk := self.to_float(pixels[indices]))
            return chunk, resized, self.pipeline.predict_padded_albedo(resized)

        def relight_chunk(indices: slice) -> Tensor:
            chunk, resized, estimate = analyze_chunk(indices)
            edited_chunk = None if edited is None else self.to_float(edited[indices])
            chunk_options = InferenceOptions(**options, variation=variations[indices] if variation.any() else None)
            return self.pipeline.relight(chunk, resized, altitudes[indices], chunk_options, edited_chunk, estimate)

        for sun in suns:
            altitudes = torch.tensor(broadcast_altitudes(len(pixels), sun), device=self.device)
            yield restore_input_type(self.map_chunks(pixels, relight_chunk))

    def measure_descriptor(self, image: Any) -> list[float]:
        """Return the illumination descriptor of one image."""
        if not self.pipeline.config.sun.light_code:
            raise HeliosError("reference needs a model that was trained with model.sun.light_code")
        resized = self.pipeline.resize_to_processing_resolution(self.to_float(to_batch_tensor(image)[0]))
        return self.pipeline.measure_descriptor(resized)[0].tolist()

    def estimate_albedo(self, image: Any) -> Any:
        pixels, restore_input_type = to_batch_tensor(image)
        albedo = self.map_chunks(pixels, lambda indices: self.pipeline.estimate_albedo(self.to_float(pixels[indices])))
        return restore_input_type(albedo)

    def to_float(self, pixels: Tensor) -> Tensor:
        return convert_dtype(pixels.to(self.device).contiguous(), torch.float32)

    @torch.no_grad()
    def map_chunks(self, pixels: Tensor, function: Callable[[slice], Tensor]) -> Tensor:
        results, size = torch.empty_like(pixels), compute_chunk_size(*pixels.shape[2:])
        for start in range(0, len(pixels), size):
            indices = slice(start, start + size)
            output = function(indices)
            for channel in range(3):  # into interleaved pixels, this is twice as fast as one copy
                results[indices, channel] = convert_dtype(output[:, channel], pixels.dtype)
        return results
