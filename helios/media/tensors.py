"""Conversion of PIL images, arrays and tensors to (B, 3, H, W) RGB tensors and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from helios.core.errors import HeliosError
from helios.media.images import DecodedImage, check_size

MAX_VALUES = {torch.uint8: 255, torch.uint16: 65535}


def from_pil(image: Image.Image) -> Tensor:
    """Return an RGB `image` as a uint8 (3, H, W) tensor."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_pil(pixels: Tensor) -> Image.Image:
    """Return `pixels` (3, H, W), uint8 or floats in 0..1, as an RGB image."""
    return Image.fromarray(convert_dtype(pixels, torch.uint8).permute(1, 2, 0).contiguous().cpu().numpy())


def convert_dtype(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """Rescale `pixels` of any shape to `dtype`. uint8 and uint16 span their full range, and floats span 0..1."""
    if pixels.dtype == dtype:
        return pixels
    normalized = pixels.float().div_(MAX_VALUES[pixels.dtype]) if pixels.dtype in MAX_VALUES else pixels.float()
    return (normalized * MAX_VALUES[dtype]).round_().to(dtype) if dtype in MAX_VALUES else normalized.to(dtype)


def check_pixel_range(pixels: Tensor) -> None:
    """Raise `HeliosError` if `pixels` (B, 3, H, W) is empty, too large, or has floats outside 0..1."""
    check_size(pixels.shape[3], pixels.shape[2])
    if pixels.is_floating_point() and len(pixels):
        low, high = map(float, pixels.detach().aminmax())
        if not -1e-3 <= low <= high <= 1 + 1e-3:  # NaN fails this too
            raise HeliosError(f"float images must lie in 0..1, and this one spans {low:g} to {high:g}")


def to_batch_tensor(image: object) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """Validate `image` and convert it to a batch.

    Args:
        image: A PIL image, an RGB array ([B,] H, W, 3) or an RGB tensor ([B,] 3, H, W): uint8, uint16 or in 0..1.

    Returns:
        The pixels as (B, 3, H, W) in their own dtype, and a function that converts such a tensor to `image`'s type.
    """
    if isinstance(image, Image.Image):
        decoded = DecodedImage.of(image)
        return from_pil(decoded.oriented_rgb)[None], lambda result: decoded.with_pixels(to_pil(result[0]))
    if isinstance(image, np.ndarray):
        layout, channel = "an array must be RGB, (H, W, 3) or (B, H, W, 3)", -1
    elif isinstance(image, Tensor):
        layout, channel = "a tensor must be RGB, (3, H, W) or (B, 3, H, W)", -3
    else:
        raise HeliosError(f"expected a PIL image, an array, a tensor or a list of them, not {type(image).__name__}")
    if image.ndim not in (3, 4) or image.shape[channel] != 3:
        raise HeliosError(f"{layout}, not {tuple(image.shape)}")
    if (dtype := str(image.dtype).removeprefix("torch.")) not in ("uint8", "uint16") and "float" not in dtype:
        raise HeliosError(f"pixels must be uint8, uint16 or floats in 0..1, not {dtype}")
    pixels = torch.from_numpy(image.copy()) if isinstance(image, np.ndarray) else image
    pixels = (pixels if image.ndim == 4 else pixels[None]).movedim(channel, 1)
    check_pixel_range(pixels)

    def restore_input_type(result: Tensor) -> Any:
        result = (result if image.ndim == 4 else result[0]).movedim(-3, channel).contiguous()
        return result.numpy() if isinstance(image, np.ndarray) else result

    return pixels, restore_input_type
