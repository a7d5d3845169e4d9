"""Stateless operations on (B, C, H, W) tensors."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

BLACK_OFFSET = 0.02
BLACK, WHITE = 2 * BLACK_OFFSET**0.5 - 1, 2 * (1 + BLACK_OFFSET) ** 0.5 - 1


def normalize_image(image: Tensor) -> Tensor:
    """Map sRGB in 0..1 to `BLACK`..`WHITE` by a square root, which gives dark values more of the range."""
    return 2 * (image + BLACK_OFFSET).sqrt() - 1


def denormalize_image(normalized: Tensor) -> Tensor:
    """Invert `normalize_image`, and clamp to 0..1."""
    return (((normalized.clamp(min=BLACK) + 1) / 2).square() - BLACK_OFFSET).clamp(0, 1)


def compute_log_image(image: Tensor) -> Tensor:
    """Return the logarithm of `image` plus an offset that follows its exposure and limits the gain on sensor noise."""
    return (image + 0.03 + 0.06 * image.mean((1, 2, 3), keepdim=True)).log()


def compute_luminance(image: Tensor) -> Tensor:
    """Return the BT.601 luma (B, 1, H, W) of (B, 3, H, W)."""
    return (0.299 * image[:, :1]).add_(image[:, 1:2], alpha=0.587).add_(image[:, 2:], alpha=0.114)


def downsample_2x(x: Tensor) -> Tensor:
    """Average 2×2 blocks."""
    return F.avg_pool2d(x, 2)


def apply_box_filter(x: Tensor, radius: int, zero_padding: bool = False) -> Tensor:
    """Average windows of side 2 × `radius` + 1: over their part inside `x`, unless `zero_padding`."""
    rows = F.avg_pool2d(x, (1, 2 * radius + 1), 1, (0, radius), count_include_pad=zero_padding)
    return F.avg_pool2d(rows, (2 * radius + 1, 1), 1, (radius, 0), count_include_pad=zero_padding)


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Resize `x` bilinearly to the height and width of `reference`."""
    return F.interpolate(x, reference.shape[-2:], mode="bilinear")


def resize_bilinear(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize to `size` (H, W) plane by plane. For three planes, `interpolate` first copies to channels-last."""
    return F.interpolate(x.reshape(-1, 1, *x.shape[2:]), size, mode="bilinear").view(*x.shape[:2], *size)


def resize_bicubic(image: Tensor, size: Sequence[int]) -> Tensor:
    """Resize an image in 0..1 to `size` (H, W), with antialiasing."""
    return F.interpolate(image, size, mode="bicubic", antialias=True).clamp(0, 1)


def make_unit_linspace(count: int, device: torch.device) -> Tensor:
    """Return `count` values from −1 to 1. `torch.linspace` would make `count` a constant of an exported graph."""
    indices = torch.arange(count, device=device)
    return 2 * indices / indices[-1].clamp(min=1) - 1


def make_coordinate_channels(x: Tensor) -> Tensor:
    """Return (B, 4, H, W) for `x`: the column and the row in −1..1, and their squares."""
    batch_size, _, height, width = x.shape
    rows, columns = (make_unit_linspace(count, x.device) for count in (height, width))
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
    return torch.cat([grid, grid.square()]).to(x.dtype).expand(batch_size, -1, -1, -1)


def add_coordinate_channels(x: Tensor) -> Tensor:
    """CoordConv: append `make_coordinate_channels(x)`."""
    return torch.cat([x, make_coordinate_channels(x)], 1).contiguous(memory_format=torch.channels_last)


def decode_srgb(image: Tensor) -> Tensor:
    """Return the linear light of sRGB values in 0..1."""
    return torch.where(image <= 0.04045, image / 12.92, ((image + 0.055) / 1.055) ** 2.4)


def encode_srgb(light: Tensor) -> Tensor:
    """Invert `decode_srgb`. Values above 1 are not clipped."""
    return torch.where(light <= 0.0031308, 12.92 * light, 1.055 * light.clamp(min=0.0031308) ** (1 / 2.4) - 0.055)
