"""The auxiliary losses that compare a relit frame with its source, and their table.

Images are normalized (B, 3, H, W). Masks are (B, 1, H, W) in 0..1, and `boxes` is the mask of all labeled boxes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from helios.data.lighting import MAX_NIGHT_ALTITUDE
from helios.methods.helios.config import SIGNALS_CHANNEL, VEHICLES_CHANNEL
from helios.methods.helios.lighting import compute_illumination_descriptor
from helios.methods.helios.postprocessing import compute_signal_purity
from helios.models.ops import (
    BLACK,
    WHITE,
    apply_box_filter,
    compute_luminance,
    downsample_2x,
    make_coordinate_channels,
    resize_like,
)


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + 1e-6)


def compute_structure_loss(relit: Tensor, source: Tensor, boxes: Tensor) -> Tensor:
    """Return 1 − the squared correlation of luminance in 4- and 12-pixel windows where `source` has contrast."""
    x, y = compute_luminance(source), compute_luminance(relit)
    moments, terms = downsample_2x(torch.cat([x, y, x * x, y * y, x * y, boxes], 1)), []
    for windows in (F.avg_pool2d(moments, 2, 1), F.avg_pool2d(downsample_2x(moments), 3, 1)):
        x, y, xx, yy, xy, box_fraction = windows.unbind(1)
        variance = xx - x * x
        correlation = (xy - x * y).square() / ((variance + 1e-4) * (yy - y * y + 1e-4))
        terms.append(compute_weighted_mean(1 - correlation, variance / (variance + 0.002) * (1 + 2 * box_fraction)))
    return torch.stack(terms).mean()


def compute_feature_loss(relit: Tensor, source: Tensor, boxes: Tensor) -> Tensor:
    """Return the cosine distance of two feature maps, after removing each row's mean, which is mostly lighting."""
    relit, source = (x.float() - x.float().mean(3, keepdim=True) for x in (relit, source))
    box_fraction = F.avg_pool2d(boxes, boxes.shape[2] // relit.shape[2])[:, 0]
    return compute_weighted_mean(1 - F.cosine_similarity(relit, source, eps=1e-3), 1 + 4 * box_fraction)


def compute_layout_loss(relit: Tensor, source: Tensor) -> Tensor:
    """Return the mean squared difference between the self-similarity matrices of two token maps."""
    a, b = (F.normalize(x.float().flatten(2), dim=1) for x in (relit, source))
    return (a.mT @ a - b.mT @ b).float().square().mean()


def compute_color_loss(relit: Tensor, source: Tensor, boxes: Tensor) -> Tensor:
    """Return the cosine distance of the mean-centered chroma where `source` is saturated; mostly in boxes."""
    x, y = (downsample_2x(image - image.mean(1, keepdim=True)) for image in (source, relit))
    x, y = (chroma - chroma.mean((2, 3), keepdim=True) for chroma in (x, y))
    saturation = x.square().sum(1).sqrt()
    cosine = (x * y).sum(1) / ((saturation + 1e-3) * (y.square().sum(1) + 1e-3).sqrt())
    weights = ((saturation - 0.08) / 0.15).clamp(0, 1) * (0.03 + downsample_2x(boxes)[:, 0])
    return ((1 - cosine) * weights).sum() / (weights.sum() + 10)  # the offset discounts isolated pixels


def compute_signal_loss(relit: Tensor, source: Tensor, boxes: Tensor) -> Tensor:
    """Penalize lit red and green lamps inside `boxes` for losing saturation or brightness."""
    purity = compute_signal_purity(source, 0.05)
    lit = ((purity - 0.08) / 0.1).clamp(0, 1) * (source.amax(1, keepdim=True) > 0.15) * boxes
    gray, relit_gray = source.mean(1, keepdim=True), relit.mean(1, keepdim=True)
    expected_chroma = (source - gray) * (0.3 / purity.clamp(min=0.12)).clamp(min=1)
    errors = (relit - relit_gray - expected_chroma).abs().sum(1, keepdim=True) + (gray - relit_gray).relu()
    return (errors * lit).sum() / (lit.sum() + 10)


def make_sky_mask(source: Tensor, boxes: Tensor) -> Tensor:
    """Return 1 for pixels in the upper frame that are bright, no redder than they are blue, and outside `boxes`."""
    red, _, blue = source.split(1, 1)
    return (make_coordinate_channels(source)[:, 1:2] < 0.1) * (blue > 0.5) * (blue > red - 0.03) * (1 - boxes)


def compute_sky_loss(relit: Tensor, mask: Tensor) -> Tensor:
    """Return the mean excess of the channel maximum over its mean inside `mask`, beyond a tolerance of 0.15."""
    value = relit.amax(1, keepdim=True)
    mean = (value * mask).sum((2, 3), keepdim=True) / (mask.sum((2, 3), keepdim=True) + 1)
    return ((value - mean.detach() - 0.15).relu() * mask).sum() / (mask.sum() + 0.05 * value[0].numel())


def compute_spot_loss(relit: Tensor, mask: Tensor) -> Tensor:
    """Return the 3-norm of local brightness peaks in the interior of `mask`. Unlike a mean, it counts small lamps."""
    value = downsample_2x(relit.amax(1, keepdim=True))
    surround = resize_like(F.avg_pool2d(value, 8), value).detach()
    interior = (-F.max_pool2d(-downsample_2x(mask), 3, 1, 1)).floor()
    return ((value - surround - 0.05).relu() * interior).flatten(1).norm(3, 1).mean()


def compute_highlight_loss(relit: Tensor, mask: Tensor) -> Tensor:
    """Return the mean squared excess over 0.3 of the channel maximum in `mask`. 6×6 pooling excludes lamps."""
    patches = F.avg_pool2d(downsample_2x((relit.amax(1, keepdim=True) + 1) * mask - 1), 3, 1)
    return (patches - 0.3).relu().square().mean()


def compute_smoothness_loss(relit: Tensor, source: Tensor, frame_weights: Tensor) -> Tensor:
    """Return the total variation of the log gain `relit` / `source` where `source` is flat, at three scales.

    Halos and color bleeding are variations of the gain beside an edge of the source. `frame_weights` is (B, 1, 1, 1).
    """
    log_gain, terms = ((relit + 1).clamp(min=0.2) / (source + 1)).log(), []
    for _ in range(3):
        for dim in (2, 3):
            flatness = (-source.diff(dim=dim).abs().mean(1, keepdim=True) / 0.03).exp()
            terms.append(
                compute_weighted_mean(log_gain.diff(dim=dim).abs().mean(1, keepdim=True), flatness * frame_weights)
            )
        log_gain, source = downsample_2x(log_gain), downsample_2x(source)
    return torch.stack(terms).mean()


def compute_shadow_loss(relit: Tensor, source: Tensor, mask: Tensor) -> Tensor:
    """Return how much darker `relit` is in the road's sun shadows, inside `mask`, than on the sunlit road around them.

    A shadow is darker and bluer than the nearby road. At stride 4, a minimum filter first removes lane markings.
    """
    relit, source, mask = (F.avg_pool2d(x, 4) for x in (relit, source, mask))
    column, row = make_coordinate_channels(source)[:, :2].split(1, 1)
    road = mask.floor() * (row > 0.1) * (row < 0.7) * (column.abs() < 0.3 + 1.4 * row)
    luminance, blueness = compute_luminance(source), source[:, 2:] - source[:, :1]

    def average_nearby(x: Tensor, weights: Tensor) -> Tensor:
        return apply_box_filter(x * weights, 10) / (apply_box_filter(weights, 10) + 1e-3)

    eroded = -F.max_pool2d(-luminance, 3, 1, 1)
    sunlit = road * (eroded > average_nearby(eroded, road)) * (eroded > 0.15)
    depth = average_nearby(eroded, sunlit) - luminance
    shadow = (
        road * (depth > 0.15) * (blueness > average_nearby(blueness, sunlit)) * (apply_box_filter(sunlit, 10) > 0.1)
    )
    brightness = compute_luminance(relit)
    return ((average_nearby(brightness, sunlit) - brightness).relu() * shadow).sum() / (shadow.sum() + 100)


def compute_paint_loss(relit: Tensor, source: Tensor, mask: Tensor) -> Tensor:
    """Return how far saturated surfaces of `source` in `mask`, such as banners and cones, glow in `relit`.

    Their channel maximum may be 0.65 of the source's, in amplitude. A blue sky does not count as saturated.
    """
    saturation = torch.maximum(source[:, :1], source[:, 1:2]) - source.amin(1, keepdim=True)
    is_paint = F.max_pool2d(
        ((saturation - 0.35) / 0.15).clamp(0, 1) * (source[:, 2:] < source[:, :2].amax(1, True)), 3, 1, 1
    )
    limit = 0.65 * (source.amax(1, keepdim=True).clamp(min=0.3) + 1) - 1
    weights = is_paint * mask
    return ((relit.amax(1, keepdim=True) - limit).relu() * weights).sum() / (weights.sum() + 200)


def compute_checkerboard_loss(relit: Tensor) -> Tensor:
    """Return the amplitude of patterns with a period of 2 or 4 pixels, which pixel shuffles leave."""
    blurred = apply_box_filter(relit, 2)
    phases = F.pixel_unshuffle((relit - blurred).clamp(-0.05, 0.05), 4)  # the clamp discounts edges
    return F.avg_pool2d(phases, (phases.shape[2] // 2, phases.shape[3] // 2)).abs().mean()


def compute_box_loss(logits: Tensor, box_masks: Tensor) -> Tensor:
    """Return the cross-entropy of `logits` (B, 4, H / 4, W / 4). A cell that touches a box is inside it.

    Positive cells weigh more, the smaller their share of their group's mask, so traffic lights count as vehicles do.
    """
    masks = F.max_pool2d(box_masks, 4)
    positive_weight = (masks.mean((0, 2, 3), keepdim=True) + 0.002).rsqrt()
    return 4 * F.binary_cross_entropy_with_logits(logits, masks, 1 + (positive_weight - 1) * masks)


@dataclass
class Translation:
    """The paper's x and y = F(x_t, θy, a), with what the table of losses reads of them."""

    source: Tensor
    relit: Tensor
    target_condition: Tensor  # (B, 10)
    box_masks: Tensor  # (B, 4, H, W), one for each of `CATEGORY_GROUPS`
    daylight: Tensor  # (B,), 1 for sources taken by day
    resnet_pairs: list[tuple[Tensor, Tensor]]  # each level's normalized features of `relit` and `source`
    vit_pairs: list[tuple[Tensor, Tensor]]

    def __post_init__(self) -> None:
        self.boxes = self.box_masks.amax(1, keepdim=True)
        self.to_night = (self.daylight * (self.target_condition[:, 0] < MAX_NIGHT_ALTITUDE)).view(-1, 1, 1, 1)
        emitters = self.box_masks[:, VEHICLES_CHANNEL, None] + self.box_masks[:, SIGNALS_CHANNEL, None]
        self.night_non_emitters = (apply_box_filter(emitters, 2) == 0) * self.to_night
        self.night_sky = make_sky_mask(self.source, self.boxes) * self.to_night


def sum_terms(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).sum()


# By key of `additions`. The deeper levels of each backbone describe content rather than lighting.
TRANSLATION_LOSSES: dict[str, Callable[[Translation], Tensor]] = {
    "overshoot": lambda t: (t.relit - t.relit.clamp(BLACK, WHITE)).abs().mean(),
    "light": lambda t: (compute_illumination_descriptor(t.relit) - t.target_condition[:, 1:]).abs().mean(),
    "structure": lambda t: compute_structure_loss(t.relit, t.source, t.boxes),
    "features": lambda t: sum_terms([compute_feature_loss(*pair, t.boxes) for pair in t.resnet_pairs[1:]]),
    "layout": lambda t: sum_terms([compute_layout_loss(*pair) for pair in t.vit_pairs[2:]]) / 2,
    "colour": lambda t: compute_color_loss(t.relit, t.source, t.boxes),
    "signals": lambda t: compute_signal_loss(t.relit, t.source, t.box_masks[:, SIGNALS_CHANNEL, None]),
    "sky": lambda t: compute_sky_loss(t.relit, t.night_sky),
    "spots": lambda t: compute_spot_loss(t.relit, t.night_sky),
    "blaze": lambda t: compute_highlight_loss(t.relit, (1 - t.boxes) * t.to_night),
    "smoothness": lambda t: compute_smoothness_loss(t.relit, t.source, t.to_night),
    "shadows": lambda t: compute_shadow_loss(t.relit, t.source, (1 - t.boxes) * t.to_night),
    "paint": lambda t: compute_paint_loss(t.relit, t.source, t.night_non_emitters),
    "checkerboard": lambda t: compute_checkerboard_loss(t.relit),
}
