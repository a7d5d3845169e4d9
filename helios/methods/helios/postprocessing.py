"""Corrections after the networks: artificial light, traffic lights and black borders. Images are sRGB in 0..1."""

import torch
from torch import Tensor

from helios.data.lighting import MIN_DAY_ALTITUDE
from helios.models.ops import (
    BLACK_OFFSET,
    apply_box_filter,
    compute_luminance,
    downsample_2x,
    make_coordinate_channels,
    make_unit_linspace,
    resize_bilinear,
    resize_like,
)

LAMPS_ON_ALTITUDE = -2.0
MAX_BORDER_VALUE, MIN_BORDER_AREA = 2.5 / 255, 0.01


def compute_night_weight(altitude: Tensor) -> Tensor:
    """Return (B, 1, 1, 1) for `altitude` (B,): 0 by day, rising to 1 at `LAMPS_ON_ALTITUDE`."""
    return ((MIN_DAY_ALTITUDE - altitude) / (MIN_DAY_ALTITUDE - LAMPS_ON_ALTITUDE)).clamp(0, 1).view(-1, 1, 1, 1)


def make_headlight_mask(image: Tensor) -> Tensor:
    """Return (B, 1, H, W): 1 on the road ahead, which the ego vehicle's headlights illuminate, fading to 0."""
    column, row = make_coordinate_channels(image)[:, :2].split(1, 1)
    return ((row + 0.05) / 0.2).clamp(0, 1) * ((0.45 + row - column.abs()) / 0.3).clamp(0, 1)


def scale_artificial_light(relit: Tensor, source: Tensor, altitude: Tensor, lights: float, headlamps: bool) -> Tensor:
    """Scale by `lights` the part of `relit` that exceeds an ambient gain on `source`, which has the same shape.

    The ambient gain is estimated beside the road and for each row, since a twilight sky dims less than the ground.
    """
    if not torch.compiler.is_exporting() and lights == 1 and headlamps:  # a graph may take them as inputs
        return relit
    road = make_headlight_mask(relit)
    gain = (compute_luminance(relit) + BLACK_OFFSET) / (compute_luminance(source) + BLACK_OFFSET)
    roadside = 1.001 - road
    row_log_gain = (gain.log() * roadside).sum(3, keepdim=True) / roadside.sum(3, keepdim=True)
    rows = make_unit_linspace(relit.shape[2], relit.device)
    ambient_gain = ((-((rows[:, None] - rows) / 0.3).square()).softmax(1) @ row_log_gain).exp()
    ambient = (ambient_gain * (source + BLACK_OFFSET) - BLACK_OFFSET).clamp(min=0)
    unlit = torch.minimum(relit, ambient.lerp(relit, (ambient_gain - 1).clamp(0, 1)))
    return relit.lerp(unlit, compute_night_weight(altitude) * (1 - lights * (1 - road * (1 - headlamps))))


def compute_signal_purity(image: Tensor, red_offset: float) -> Tensor:
    """Return (B, 1, H, W), positive for saturated red, amber, green or teal, and 0 for gray and for sky blue.

    `red_offset` is the redness that is ignored, such as that of brick and rust.
    """
    red, green, blue = image.split(1, 1)
    greenness = torch.minimum(green - red, 2 * (green - blue) + 0.2)
    return torch.maximum(red - torch.maximum(green, blue) - red_offset, greenness).relu()


def add_traffic_light_glow(relit: Tensor, image: Tensor, altitude: Tensor, strength: Tensor | float) -> Tensor:
    """Make the small, bright, saturated red and green spots of `image` (any size) glow in `relit` after sunset.

    Most traffic lights are under a pixel wide at the processing resolution, so they are detected at twice that.
    """
    source = resize_bilinear(image, [2 * side for side in relit.shape[2:]])
    purity = compute_signal_purity(source, 0.1)
    brightness = ((torch.maximum(source[:, :1], source[:, 1:2]) - 0.3) / 0.15).clamp(0, 1)
    surround = resize_like(apply_box_filter(downsample_2x(purity), 3, zero_padding=True), source)  # excludes paint
    core = downsample_2x(((purity * brightness - 1.5 * surround - 0.12) / 0.12).clamp(0, 1) * source)
    glow = 2 * core + 5 * apply_box_filter(apply_box_filter(core, 1, zero_padding=True), 1, zero_padding=True)
    intensity = glow.amax(1, keepdim=True)
    return relit.lerp(glow / (intensity + 1e-4), intensity.clamp(max=0.9) * compute_night_weight(altitude) * strength)


def make_border_mask(image: Tensor) -> Tensor:
    """Return (B, 1, H, W), 1 on a letterbox, a pillarbox or a fisheye lens's black corners.

    Unlike a black night sky, these are symmetric: the rectangle from a pixel to its corner is black in each corner.
    """

    def merge_mirror_images(x: Tensor) -> Tensor:
        x = torch.maximum(x, x.flip(2))
        return torch.maximum(x, x.flip(3))

    is_content = (merge_mirror_images(image.amax(1, keepdim=True)) > MAX_BORDER_VALUE).float()
    mask = merge_mirror_images((is_content.cumsum(2).cumsum(3) == 0).float())
    area = mask.mean((2, 3), keepdim=True)
    return mask * (area > MIN_BORDER_AREA)
