"""Inference on arrays of any size, with either architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from helios.core.errors import HeliosError, format_truncated_list
from helios.media.color import decode_srgb, encode_srgb
from helios.media.tensors import convert_dtype
from helios.methods.helios.upsampling import guided_upsample
from helios.methods.lume.compact import CompactModel, compose_light
from helios.methods.lume.config import LORA_PATHS, SIZE_MULTIPLE, VIEW_COUNT, CompactConfig, FluxConfig
from helios.methods.lume.directory import BUNDLED_NAME, resolve_model
from helios.models import ops
from helios.models.checkpoint import load_weights
from helios.models.directory import WEIGHTS_NAME
from helios.scenes.filters import resize_image


def compute_processing_size(shape: Sequence[int], model_size: tuple[int, int]) -> list[int]:
    """Return (H, W) with about the aspect ratio of `shape` (H, W) and the area of `model_size`."""
    scale = (np.prod(model_size) / np.prod(shape)) ** 0.5
    return [SIZE_MULTIPLE * max(1, round(side * scale / SIZE_MULTIPLE)) for side in shape]


def check_array(name: str, array: np.ndarray, dtype: type[np.generic]) -> None:
    """Raise `HeliosError` unless `array` is a non-empty (H, W, 3) of `dtype`, finite and not negative."""
    if array.ndim != 3 or array.shape[2] != 3 or not array.size or not np.issubdtype(array.dtype, dtype):
        raise HeliosError(f"{name} must be {dtype.__name__} (H, W, 3), got {array.dtype} {array.shape}")
    if not 0 <= array.min() <= array.max() < np.inf:
        raise HeliosError(f"{name} must be finite and not negative, and spans {array.min():g} to {array.max():g}")


class Caster(ABC):
    """Relights the views of one scene."""

    min_view_count = 1

    def __init__(self, size: tuple[int, int], device: torch.device) -> None:
        self.size, self.device = size, device

    def resize_for_model(self, arrays: Sequence[np.ndarray], view: np.ndarray) -> Tensor:
        """Return `arrays` as (V, 3, h, w), at the processing size of `view`."""
        height, width = compute_processing_size(view.shape[:2], self.size)
        resized = np.stack([resize_image(array, width, height) for array in arrays])
        return convert_dtype(torch.from_numpy(resized).permute(0, 3, 1, 2), torch.float32).to(self.device)

    @abstractmethod
    def relight_views(
        self, views: Sequence[np.ndarray], lighting_maps: Sequence[np.ndarray], seed: int
    ) -> Iterator[np.ndarray]:
        """Yield the results of `reflect_light`, for validated arguments."""

    def __call__(
        self, views: Sequence[np.ndarray], lighting_maps: Sequence[np.ndarray], seed: int = 0
    ) -> list[np.ndarray]:
        """Return the results of `reflect_light` as uint8 sRGB."""
        return list(map(encode_srgb, self.reflect_light(views, lighting_maps, seed)))

    @torch.no_grad()
    def reflect_light(
        self, views: Sequence[np.ndarray], lighting_maps: Sequence[np.ndarray], seed: int = 0
    ) -> list[np.ndarray]:
        """Return each view under the light of its map alone, as unclipped float32 linear light of its size.

        Args:
            views: uint8 sRGB (H, W, 3).
            lighting_maps: Linear float (H, W, 3) of any size: the radiance of white geometry, where 1 is white.
            seed: Of the noise that the LoRAs start from. The compact model is deterministic.
        """
        if len(views) < self.min_view_count:
            raise HeliosError(f"this model needs {self.min_view_count} or more views, got {len(views)}")
        if len(lighting_maps) != len(views):
            raise HeliosError(f"expected one lighting map for each of {len(views)} views, got {len(lighting_maps)}")
        for index, (view, lighting_map) in enumerate(zip(views, lighting_maps, strict=True)):
            check_array(f"views[{index}]", view, np.uint8)
            check_array(f"lighting_maps[{index}]", lighting_map, np.floating)
        return list(self.relight_views(views, [np.asarray(x, np.float32) for x in lighting_maps], seed))


class CompactCaster(Caster):
    """Applies gains from the processing size to the full-size source and map, which keeps the detail of both."""

    def __init__(self, directory: Path, config: CompactConfig, device: torch.device) -> None:
        super().__init__(config.size, device)
        self.model = CompactModel(config).eval().to(device)
        load_weights(self.model, directory / WEIGHTS_NAME)

    def relight_views(
        self, views: Sequence[np.ndarray], lighting_maps: Sequence[np.ndarray], seed: int
    ) -> Iterator[np.ndarray]:
        gains = self.model.predict_gains(*(self.resize_for_model(x, views[0])[None] for x in (views, lighting_maps)))
        arrays = (gain[0].expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().cpu().numpy() for gain in gains)
        for view, *factors in zip(views, lighting_maps, *arrays, strict=True):
            resized = (resize_image(factor, *view.shape[1::-1]) for factor in factors)
            yield compose_light(decode_srgb(view), *resized)


class FluxCaster(Caster):
    min_view_count = VIEW_COUNT

    def __init__(self, directory: Path, config: FluxConfig, device: torch.device) -> None:
        from helios.methods.lume.flux import FluxModel

        super().__init__(config.size, device)
        if missing := [path for path in LORA_PATHS.values() if not (directory / path).is_file()]:
            raise HeliosError(f"{directory} lacks {format_truncated_list(missing)}: train both stages")
        self.model = FluxModel(config, device, torch.bfloat16 if device.type == "cuda" else torch.float32)
        for name in LORA_PATHS:
            self.model.load_adapter(name, directory)

    def relight_views(
        self, views: Sequence[np.ndarray], lighting_maps: Sequence[np.ndarray], seed: int
    ) -> Iterator[np.ndarray]:
        source, lighting_map = (self.resize_for_model(x, views[0]) for x in (views, lighting_maps))
        for view, relit, resized in zip(views, self.model(source, lighting_map, seed).cpu(), source.cpu(), strict=True):
            image = torch.from_numpy(view.copy()).permute(2, 0, 1) / 255
            upsampled = guided_upsample(relit[None], resized[None], image[None])[0].clamp(0, 1)
            yield ops.decode_srgb(upsampled).permute(1, 2, 0).contiguous().numpy()


def load_caster(
    name: str | Path = BUNDLED_NAME, device: str | torch.device | None = None, base: str | None = None
) -> Caster:
    """Load a Lume-Palette model.

    Args:
        name: `lume-compact`, a run of `helios-train`, or a directory or hub repository of LoRAs.
        device: Default: a GPU if there is one.
        base: The Flux.2 Klein model under LoRAs. Default: the one that they were trained on.
    """
    directory, config = resolve_model(name)
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if isinstance(config, CompactConfig):
        return CompactCaster(directory, config, device)
    return FluxCaster(directory, config.model_copy(update={"base": base or config.base}), device)
