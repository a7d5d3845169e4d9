"""The lighting condition, (B, 10): the solar altitude in degrees, then an illumination descriptor."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.helios.config import DESCRIPTOR_SIZE, LightingArchitecture, LightingInferenceSettings
from helios.methods.helios.variation import VARIATION_SHAPE
from helios.models.ops import BLACK_OFFSET, denormalize_image, make_unit_linspace

FREQUENCY_COUNT = 8
WHITE_OFFSET = 0.1  # bounds the odds of a white sky
TABLE_ALTITUDES = range(-90, 91)
MAX_OWN_LIGHT_OFFSET = 0.4  # how much darker than the mean day, or brighter than the mean night, a frame may be


def compute_illumination_descriptor(normalized: Tensor) -> Tensor:
    """Return (B, 9): the normalized RGB of the sky, the skyline and the ground of images (B, 3, H, W).

    Frames at one altitude differ in weather, lamps and exposure. Given these values, the denoiser can reconstruct
    a frame without the albedo having to encode them.
    """
    cells = F.interpolate(F.avg_pool2d(normalized.float(), 4), (18, 32), mode="bilinear")
    top = cells[:, :, :6].flatten(2)
    ranked = top.gather(2, top.mean(1, keepdim=True).argsort(dim=2).expand_as(top))
    _, lower, upper, brightest = (quartile.mean(2) for quartile in ranked.chunk(4, dim=2))
    return torch.cat([brightest, (lower + upper) / 2, cells[:, :, 10:15].mean((2, 3))], 1)


def extract_condition(altitude: Tensor, normalized: Tensor) -> Tensor:
    """Return the lighting condition of images (B, 3, H, W) taken at `altitude` (B,)."""
    return torch.cat([altitude[:, None], compute_illumination_descriptor(normalized)], 1)


def apply_descriptor_change(image: Tensor, current: Tensor, target: Tensor) -> Tensor:
    """Return sRGB `image` (B, 3, H, W) with its light changed from the descriptor `current` to `target`, both (B, 9).

    The gain is on the odds of each value, so that lamps stay white. It is interpolated from the skyline to the ground.
    """
    before, after = (compute_odds(denormalize_image(x).view(-1, 3, 3, 1, 1)) for x in (current, target))
    sky, skyline, ground = (after / before).log().unbind(1)
    ground_weight = (make_unit_linspace(image.shape[2], image.device)[:, None] / 0.6 + 0.7).clamp(0, 1)
    gain = skyline.lerp(sky, 0.25).lerp(ground, ground_weight).exp()
    lower, upper = gain * (image + BLACK_OFFSET), 1 + WHITE_OFFSET - image
    return (lower / (lower + upper) * (1 + BLACK_OFFSET + WHITE_OFFSET) - BLACK_OFFSET).clamp(0, 1)


def compute_odds(image: Tensor) -> Tensor:
    return (image + BLACK_OFFSET) / (1 + WHITE_OFFSET - image)


def interpolate_rows(table: Tensor, position: Tensor) -> Tensor:
    """Return the rows of `table` (N, C) at fractional indices `position` (B,) in 0..N − 1."""
    lower = position.floor().clamp(0, len(table) - 2).long()
    return table[lower].lerp(table[lower + 1], (position - lower)[:, None])


def tabulate_knots(knots: Mapping[int, tuple[float, ...]]) -> Tensor:
    """Interpolate values given at some altitudes to one row for each of `TABLE_ALTITUDES`."""
    altitudes, rows = zip(*sorted(knots.items()), strict=True)
    return torch.tensor(np.array([np.interp(TABLE_ALTITUDES, altitudes, x) for x in np.transpose(rows)]).T).float()


class LightingEmbedding(nn.Module):
    """Maps a lighting condition to the tokens that take the text prompt's position in cross-attention."""

    descriptor_table: Tensor  # the training data's mean descriptor for each of `TABLE_ALTITUDES`

    def __init__(self, config: LightingArchitecture, width: int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("descriptor_table", torch.zeros(len(TABLE_ALTITUDES), DESCRIPTOR_SIZE))
        self.project = nn.Sequential(
            nn.Linear(2 * FREQUENCY_COUNT + DESCRIPTOR_SIZE, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, config.tokens * width),
        )

    def normalize_altitude(self, altitude: Tensor) -> Tensor:
        """Map degrees to −1..1, with most of the range near the horizon, where the lighting changes fastest."""
        return (altitude / self.config.softness).tanh()

    def fit_descriptor_table(self, altitudes: Tensor, descriptors: Tensor) -> None:
        """Set each row to the kernel-weighted mean of `descriptors` (N, 9), measured at `altitudes` (N,)."""
        positions = self.normalize_altitude(altitudes)
        for index, center in enumerate(self.normalize_altitude(torch.tensor(TABLE_ALTITUDES))):
            self.descriptor_table[index] = (-((positions - center) / 0.15).square()).softmax(0) @ descriptors

    def forward(self, condition: Tensor) -> Tensor:
        """Return (B, tokens, width) for `condition` (B, 10)."""
        frequencies = torch.linspace(0.5, 3, FREQUENCY_COUNT, device=condition.device)
        angles = self.normalize_altitude(condition[:, :1]) * frequencies
        descriptor = 3 * condition[:, 1:] * self.config.light_code
        encoding = torch.cat([angles.sin(), angles.cos(), descriptor], 1)
        return self.project(encoding).unflatten(1, (self.config.tokens, -1))


def build_inference_condition(
    settings: LightingInferenceSettings,
    table: Tensor,
    altitude: Tensor,
    source: Tensor,
    variation: Tensor | None = None,
) -> Tensor:
    """Return the condition that relights normalized `source` (B, 3, H, W) to `altitude` (B,).

    The descriptor comes from `table` (181, 9), whose day and night are each shifted. The shift comes from a reference
    in `variation` (B, 2, 10); or else, with `own_light`, from a source of that time of day; or else from the offset in
    `variation`. A shift of brightness fades as the table's brightness does, which keeps sweeps monotonic.
    """
    descriptor = interpolate_rows(table, altitude - TABLE_ALTITUDES[0]).view(-1, 3, 3)
    brightness, night, day = descriptor.mean((1, 2), keepdim=True), table[0].view(3, 3), table[-1].view(3, 3)
    day_weight = (brightness - night.mean()) / (day.mean() - night.mean() + 1e-8)
    own = compute_illumination_descriptor(source).view(-1, 3, 3)
    variation = table.new_zeros(1, *VARIATION_SHAPE) if variation is None else variation
    for index, (typical, weight, sign) in enumerate(((day, day_weight, 1), (night, 1 - day_weight, -1))):
        requested, is_reference = variation[:, index, :-1].reshape(-1, 3, 3), variation[:, index, -1:, None]
        own_offset = (sign * (own - typical).mean(2, keepdim=True)).amin(1, keepdim=True)
        membership = ((MAX_OWN_LIGHT_OFFSET + own_offset) / 0.1).clamp(0, 1) * settings.own_light
        shift = requested.lerp(own - typical, membership).lerp(requested - typical, is_reference)
        offset, color_weight = shift.mean(2, keepdim=True), ((sign * altitude - 4) / 10).clamp(0, 1).view(-1, 1, 1)
        descriptor = descriptor + weight * offset + color_weight * (shift - offset)
    return torch.cat([torch.minimum(altitude, altitude * settings.hasten)[:, None], descriptor.flatten(1)], 1)
