"""Guided upsampling: from the processing resolution to the source's. Images are sRGB (B, 3, H, W) in 0..1."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from helios.methods.helios.postprocessing import compute_signal_purity
from helios.models.ops import BLACK_OFFSET, apply_box_filter, compute_luminance, resize_bilinear

FLAT_VARIANCE, MAX_SLOPE = 1e-3, 4
TEXTURE_VARIANCE = 3e-4  # of the result: above it, texture masks the source's noise
LAMP_WINDOW, MAX_LAMP_VARIANCE, MIN_LAMP_EMISSION = 2, 1.6, 0.2  # the first two are in pixels and pixels²
MAX_LAMP_PURITY, CORE_SHARPNESS, MAX_CORE_GAIN = 0.14, 8, 3


def compute_guide(
    relit: Tensor, resized: Tensor, color_detail: bool = False, lamp_strength: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Return the maps at the processing resolution that `apply_guide` takes.

    The detail is scaled by the local regression slope of `relit` on `resized`. Where `resized` is too flat to give a
    slope, it is scaled as illumination scales it: by the ratio of the luminances. With `color_detail`, the part of the
    slope in 0..1 is a gain on all three channels. The rest applies to luminance alone, since dark chroma is noisy,
    and where `relit` is smooth the ratio is at most 1, so that sensor noise is not amplified.
    With `lamp_strength`, the map of `locate_lamps` follows.
    """
    x, y = compute_luminance(resized), compute_luminance(relit)
    moments = apply_box_filter(torch.cat([x, y, x * y, x * x, y * y], 1), 1)
    mean_x, mean_y, mean_xy, mean_xx, mean_yy = moments.split(1, 1)
    ratio = (mean_y + BLACK_OFFSET) / (mean_x + BLACK_OFFSET)
    if color_detail:
        texture = ((mean_yy - mean_y**2) / TEXTURE_VARIANCE).clamp(0, 1)
        ratio = torch.minimum(ratio, 1 + (MAX_SLOPE - 1) * texture.square())
    slope = (mean_xy - mean_x * mean_y + FLAT_VARIANCE * ratio) / (mean_xx - mean_x**2 + FLAT_VARIANCE)
    slope = apply_box_filter(slope.clamp(-1, MAX_SLOPE), 1)
    gain = slope.clamp(0, int(color_detail))
    maps = relit - gain * resized, gain, x, slope - gain
    if lamp_strength is None:
        return maps
    purity = F.max_pool2d(compute_signal_purity(relit, 0.1), 3, 1, 1)  # a core would clip a signal's hue
    return *maps, locate_lamps(y, x, lamp_strength * (2 - 2 * purity / MAX_LAMP_PURITY).clamp(0, 1))


def locate_lamps(relit: Tensor, source: Tensor, strength: Tensor) -> Tensor:
    """Return (B, 3, H, W): the offset to the center of the nearest small lamp, and the gain at that center.

    `relit` and `source` are luminances, and a lamp is a compact peak of the light that `relit` adds. Around it the
    offset is linear, so upsampling keeps the core round. `strength`, in 0..1, scales the core's area.
    """
    source_mean, relit_mean = apply_box_filter(torch.cat([source, relit], 1), 3).split(1, 1)
    emission = (relit - relit_mean * (0.3 + 0.7 * source / (source_mean + BLACK_OFFSET))).relu()
    offsets = torch.arange(-LAMP_WINDOW, LAMP_WINDOW + 1, device=relit.device).to(relit.dtype)
    row, column = torch.meshgrid(offsets, offsets, indexing="ij")
    kernels = torch.stack([torch.ones_like(row), column, row, column * column, row * row, column * row])[:, None]
    moments = F.conv2d(F.pad(emission.square().square(), [LAMP_WINDOW] * 4, mode="replicate"), kernels)
    mass = moments[:, :1] + 1e-7
    x, y, xx, yy, xy = (moments[:, 1:] / mass).split(1, 1)
    xx, yy, xy = xx - x * x, yy - y * y, xy - x * y
    major_variance = (xx + yy + ((xx - yy).square() + 4 * xy.square()).sqrt()) / 2  # 2 along an edge
    compactness = (2 * (MAX_LAMP_VARIANCE - major_variance)).clamp(0, 1)
    area = ((mass.sqrt().sqrt() - MIN_LAMP_EMISSION) * 1.5).clamp(0, 1) * compactness * strength
    return torch.cat([CORE_SHARPNESS**0.5 * x, CORE_SHARPNESS**0.5 * y, CORE_SHARPNESS * area + 1], 1)


def apply_guide(
    image: Tensor, offset: Tensor, gain: Tensor, luminance: Tensor, slope: Tensor, lamps: Tensor | None = None
) -> Tensor:
    """Return the relit `image`, given the maps of `compute_guide` at its size, which are overwritten.

    Each pixel must depend on that pixel of the inputs alone, since the CPU runtime calls this on strips of rows.
    """
    relit = offset.addcmul_(gain, image).add_(compute_luminance(image).sub_(luminance).mul_(slope))
    if lamps is not None:
        column, row, peak = lamps.split(1, 1)
        relit.mul_((peak - column.square() - row.square()).clamp_(1, MAX_CORE_GAIN))
    return relit.clamp_(0, 1)


def guided_upsample(relit: Tensor, resized: Tensor, image: Tensor, *options: Any) -> Tensor:
    """Upsample `relit` to the size of `image`, with the detail that `resized` lost. `options` go to `compute_guide`."""
    maps = compute_guide(relit, resized, *options)
    return apply_guide(image, *(resize_bilinear(x, image.shape[2:]) for x in maps))
