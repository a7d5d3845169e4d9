"""Draws the object network's output at any resolution: on crops in training, and on the source's pixels in inference.

Images are sRGB (N, 3, H, W) in 0..1, and their square is taken as linear light. `columns` (N, W) and `rows` (N, H) are
the pixels' box coordinates. Each pixel depends on that pixel of the inputs alone. Shading fades to nothing before
the crop's edge, and a lamp's glare may reach beyond it.
"""

import torch
from torch import Tensor

from helios.methods.objects.crops import SHADE_FADE, make_crop_axis

MAP_SIZE = 16
GAUSSIAN_SIZE = 8  # the center (2), the standard deviations (2), the linear RGB peak, and the peak on red lenses
LENS_COLOR = (1, 0.035, 0.025)
MIN_LIGHT = 1e-6  # keeps the gradient of the square root finite, and rounds to black in 8 bits


def compute_window(axis: Tensor, start: float, stop: float) -> Tensor:
    """Return 1 within `start` of the box's center, and a smooth fade to 0 at `stop`."""
    x = ((stop - axis.abs()) / (stop - start)).clamp(0, 1)
    return x * x * (3 - 2 * x)


def compute_map_weights(axis: Tensor) -> Tensor:
    """Return the weights (N, L, MAP_SIZE) that interpolate a map smoothly at `axis` (N, L)."""
    nodes = axis.new_tensor(make_crop_axis(MAP_SIZE).tolist())
    spacing = axis.new_tensor(abs(make_crop_axis(MAP_SIZE, 1)[2:] - make_crop_axis(MAP_SIZE, 1)[:-2]).tolist()) / 2
    return (-1.6 * ((axis[..., None] - nodes) / spacing).square()).clamp(min=-30).softmax(-1)


def compute_redness(day: Tensor) -> Tensor:
    """Return (N, 1, H, W) in 0..1: 1 on the color of a tail light's lens, and 0 on gray, orange and yellow."""
    red, green, blue = day.split(1, 1)
    purity = (red - torch.maximum(green, blue) - (green - blue).relu()) / (red + 0.15)
    return (5 * purity - 0.5).clamp(0, 1)


def shade_object(
    night: Tensor, day: Tensor, columns: Tensor, rows: Tensor, maps: Tensor, guides: Tensor, colors: Tensor
) -> Tensor:
    """Return `night` with three changes: a gain, frontal light that `day` reflects, and fill light.

    Each has two of `maps` (N, 6, MAP_SIZE, MAP_SIZE), and a pixel's color in `day` chooses between them. A change
    therefore follows the picture's edges, and not those of the box.

    Args:
        maps: The gain minus 1, the frontal light and the fill light where a guide is 0, and then where it is 1.
        guides: (N, 3, 4), affine functions of RGB that give each guide's logit.
        colors: (N, 2, 3), of the frontal light and of the fill light.
    """
    left, right = (compute_map_weights(x) * compute_window(x, *SHADE_FADE)[..., None] for x in (rows, columns))
    low, high = (left[:, None] @ (maps @ right[:, None].transpose(2, 3))).split(3, 1)
    logits = (guides[..., :3] @ day.flatten(2) + guides[..., 3:]).view_as(day)
    gain, frontal, fill = (low + (high - low) * logits.sigmoid()).split(1, 1)
    frontal_color, fill_color = colors[..., None, None].unbind(1)
    light = night * night
    change = light * gain + day * day * frontal_color * frontal + fill_color * fill
    rise = change.relu()  # it has a shoulder, so that a white car keeps its detail
    return (light + change - rise + (1 - light) * rise / (1 + 1.3 * rise)).clamp(min=MIN_LIGHT).sqrt()


def render_emission(day: Tensor, columns: Tensor, rows: Tensor, gaussians: Tensor) -> Tensor:
    """Return the linear, unclipped light (N, 3, H, W) of `gaussians` (N, K, GAUSSIAN_SIZE)."""

    def compute_profiles(axis: Tensor, index: int) -> Tensor:
        distances = (axis[:, None] - gaussians[..., index, None]) / gaussians[..., 2 + index, None]
        return (-0.5 * distances.square()).clamp(min=-30).exp()

    peaks = gaussians[..., 4:].transpose(1, 2)[:, :, None]
    light = (compute_profiles(rows, 1).transpose(1, 2)[:, None] * peaks) @ compute_profiles(columns, 0)[:, None]
    is_inside = [
        ((1.05 - axis.abs()) * 10).clamp(0.0, 1.0) for axis in (rows[:, None, :, None], columns[:, None, None])
    ]
    return (
        light[:, :3]
        + light[:, 3:] * is_inside[0] * is_inside[1] * compute_redness(day) * day.new_tensor(LENS_COLOR)[:, None, None]
    )


def expose_emission(image: Tensor, emission: Tensor) -> Tensor:
    """Add `emission` to `image` through a sensor that saturates, which turns a bright lamp's core white."""
    return (1 - (1 - image * image) * (-emission.clamp(max=20)).exp()).clamp(min=MIN_LIGHT).sqrt()
