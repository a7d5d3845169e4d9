"""Albedo editing: the paper's recoloring."""

from typing import Any

import numpy as np
import torch
from PIL import Image, ImageColor

from helios.core.errors import HeliosError
from helios.media.tensors import convert_dtype, to_batch_tensor
from helios.models.ops import compute_luminance
from helios.relighter import Images


def recolour(albedo: Images, mask: Any, colour: str | tuple[int, int, int]) -> Images:
    """Replace the color of a region of `albedo`, preserving its texture.

    Args:
        albedo: The output of `Relighter.albedo`: a PIL image, an array ([B,] H, W, 3) or a tensor ([B,] 3, H, W).
        mask: An upright (H, W) image or array, nonzero inside the region.
        colour: A CSS color, or an RGB tuple in 0..255.

    Returns:
        The edited albedo, with the type, shape and dtype of `albedo`.
    """
    pixels, restore_type = to_batch_tensor(albedo)
    region = torch.from_numpy(np.asarray(mask.convert("L") if isinstance(mask, Image.Image) else mask) != 0)
    if region.shape != pixels.shape[2:] or not region.any():
        raise HeliosError(f"the mask must be {tuple(pixels.shape[2:])} like its image, and not all 0")
    try:
        rgb = torch.tensor(ImageColor.getcolor(colour, "RGB") if isinstance(colour, str) else colour).view(3, 1, 1)
    except (ValueError, RuntimeError):
        raise HeliosError(f"{colour!r} is not a color, such as 'red', '#2040ff' or (32, 64, 255)") from None
    original = convert_dtype(pixels.cpu(), torch.float32)
    luminance = compute_luminance(original) + 0.05
    edited = (rgb / 255 * luminance / luminance[..., region].mean()).clamp(0, 1)
    return restore_type(convert_dtype(torch.where(region, edited, original), pixels.dtype).to(pixels.device))
