"""Synthetic inputs and expected images for paired training. Images are sRGB (B, 3, H, W) in 0..1.

Random values are drawn on the device, so each function can be captured in a CUDA graph.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_FULL_DAY_ALTITUDE
from helios.methods.helios.lighting import TABLE_ALTITUDES, compute_illumination_descriptor, tabulate_knots
from helios.models.ops import apply_box_filter, denormalize_image, make_coordinate_channels, normalize_image

GAMMA = 2.2
# By altitude: the zenith's sRGB, the horizon's sRGB, the ground's sRGB gain, the night image's gain, the sky's weight.
TWILIGHT_KNOTS = {
    -18: (0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1),
    -14: (0.02, 0.04, 0.10, 0.03, 0.06, 0.12, 0.03, 0.04, 0.07, 1, 1),
    -10: (0.05, 0.10, 0.23, 0.09, 0.15, 0.29, 0.08, 0.10, 0.15, 1, 1),
    -7: (0.09, 0.18, 0.39, 0.20, 0.27, 0.45, 0.16, 0.19, 0.27, 0.95, 1),
    -4: (0.19, 0.30, 0.56, 0.52, 0.46, 0.52, 0.29, 0.32, 0.41, 0.85, 1),
    -1: (0.36, 0.45, 0.66, 0.88, 0.63, 0.48, 0.49, 0.47, 0.50, 0.6, 1),
    2: (0.52, 0.58, 0.74, 0.98, 0.78, 0.56, 0.72, 0.63, 0.56, 0.25, 1),
    6: (0.66, 0.71, 0.82, 0.96, 0.88, 0.76, 0.91, 0.84, 0.75, 0, 0.7),
    14: (0.70, 0.78, 0.90, 0.92, 0.92, 0.92, 1, 1, 1, 0, 0),
}
MIN_TWILIGHT_ALTITUDE, MAX_TWILIGHT_ALTITUDE = min(TWILIGHT_KNOTS), max(TWILIGHT_KNOTS)


def draw_uniform(low: float, high: float, *shape: int, device: torch.device) -> Tensor:
    return low + (high - low) * torch.rand(shape, device=device)


def make_crop_grid(size: tuple[int, int], scale: Tensor, mirror: Tensor | bool = False) -> Tensor:
    """Return a `grid_sample` grid of `size` (W, H) for crops of relative size `scale` (B,) at random offsets."""
    columns, rows = ((2 * torch.arange(count, device=scale.device) + 1) / count - 1 for count in size)
    offset = (1 - scale)[:, None] * draw_uniform(-1, 1, len(scale), 2, device=scale.device)
    x = (scale - 2 * scale * mirror)[:, None, None] * columns + offset[:, :1, None]
    y = scale[:, None, None] * rows[:, None] + offset[:, 1:, None]
    return torch.stack(torch.broadcast_tensors(x, y), 3)


def warp_image(image: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(image, grid, "bicubic", "border", align_corners=False)


def degrade_image(image: Tensor) -> Tensor:
    """Simulate a camera's noise, denoising and 8-bit output, which erase low-amplitude signals."""
    shape = (len(image), 1, 1, 1)
    image = image + draw_uniform(0, 0.008, *shape, device=image.device) * torch.randn_like(image)
    smooth, threshold = apply_box_filter(image, 1), draw_uniform(0, 3 / 255, *shape, device=image.device)
    image = smooth + (image - smooth).sign() * ((image - smooth).abs() - threshold).relu()
    return (255 * image).round().clamp(0, 255) / 255


def cast_shadows(image: Tensor, boxes: Tensor) -> Tensor:
    """Darken random, horizontally stretched regions of the ground outside `boxes` (B, 1, H, W), with a blue cast."""
    count, device = len(image), image.device
    coarse, fine = (
        F.interpolate(torch.randn(count, 1, *size, device=device), image.shape[2:], mode="bicubic")
        for size in ((12, 5), (64, 36))
    )
    noise = coarse + draw_uniform(0, 0.7, count, 1, 1, 1, device=device) * fine
    ground = ((make_coordinate_channels(image)[:, 1:2] - 0.05) / 0.1).clamp(0, 1) * (1 - boxes)
    tint = 1.1 - 0.12 * torch.arange(3, device=device).view(3, 1, 1)
    depth = draw_uniform(0.3, 0.65, count, 1, 1, 1, device=device) * tint
    return image * (1 - depth * ground * (12 * (noise - 0.3)).sigmoid())


def draw_albedo_edit(vehicles: Tensor) -> Tensor:
    """Return a random change of log reflectance (B, 3, H, W) on the mask `vehicles` (B, 1, H, W) and one rectangle."""
    count, device = len(vehicles), vehicles.device
    center, extent = (draw_uniform(*limits, count, 2, 1, 1, device=device) for limits in ((-0.6, 0.8), (0.05, 0.25)))
    rectangle = ((make_coordinate_channels(vehicles)[:, :2] - center).abs() < extent).all(1, keepdim=True)
    colors = 0.5 * torch.randn(2, count, 3, 1, 1, device=device)
    return torch.where(rectangle, 1.5 * colors[0] - 0.3, vehicles * colors[1])


def apply_albedo_edit(image: Tensor, log_edit: Tensor) -> Tensor:
    return ((image + 0.03) * log_edit.exp() - 0.03).clamp(0, 1)


def superpose_twilight(day: Tensor, night: Tensor, parameters: Tensor) -> Tensor:
    """Add, in linear light, `day` under a dimmer sky and the lamps of `night`, which shows the same scene.

    `parameters` (B, 11) are interpolated rows of `TWILIGHT_KNOTS`.
    """
    zenith, horizon, ground_gain, lamp_gain, sky_weight = parameters[..., None, None].split([3, 3, 3, 1, 1], 1)
    row = make_coordinate_channels(day)[:, 1:2]
    day_sky = denormalize_image(compute_illumination_descriptor(normalize_image(day))[:, :3, None, None]).clamp(
        min=0.45
    )
    sky_gain = zenith.lerp(horizon, ((row + 0.9) / 0.8).clamp(0, 1)) / day_sky
    is_sky = ((day[:, 2:] / day_sky[:, 2:] - 0.5) / 0.3).clamp(0, 1) * ((0.25 - row) / 0.35).clamp(0, 1)
    ambient = day * (ground_gain + sky_weight * is_sky * (sky_gain - ground_gain))
    return (ambient**GAMMA + (lamp_gain * night) ** GAMMA).pow(1 / GAMMA).clamp(0, 1)


def fit_twilight_descriptors(table: Tensor, frames: Tensor, altitudes: Tensor) -> None:
    """Set the twilight rows of `table` (181, 9) to the mean descriptors of superposed `frames` (normalized).

    A linear correction makes the two ends meet the rows that were fitted to real frames.
    """
    day, night = (
        denormalize_image(frames[x]) for x in (altitudes >= MIN_FULL_DAY_ALTITUDE, altitudes < MAX_NIGHT_ALTITUDE)
    )
    if not (count := min(len(day), len(night))):
        return
    rows = slice(TABLE_ALTITUDES.index(MIN_TWILIGHT_ALTITUDE), TABLE_ALTITUDES.index(MAX_TWILIGHT_ALTITUDE) + 1)
    twilights = (
        superpose_twilight(day[:count], night[:count], x.expand(count, -1))
        for x in tabulate_knots(TWILIGHT_KNOTS)[rows]
    )
    means = torch.stack([compute_illumination_descriptor(normalize_image(x)).mean(0) for x in twilights])
    weights = torch.linspace(0, 1, len(means))[:, None]
    table[rows] = means + (table[rows][0] - means[0]).lerp(table[rows][-1] - means[-1], weights)
