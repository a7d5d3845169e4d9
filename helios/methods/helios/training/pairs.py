"""The second pass of paired training: for each term, its inputs and their expected images."""

from typing import NamedTuple

import torch
from torch import Tensor

from helios.methods.helios.config import VEHICLES_CHANNEL
from helios.methods.helios.lighting import TABLE_ALTITUDES, extract_condition, interpolate_rows
from helios.methods.helios.training import synthesis
from helios.methods.helios.training.config import PairFractions
from helios.models.ops import normalize_image

NIGHT_FRACTION = 0.25  # of each term's frames
EDIT_PROBABILITY, SHADOW_PROBABILITY = 0.3, 0.3


class FirstPass(NamedTuple):
    """Frames and their translations. Images are sRGB (B, 3, H, W)."""

    image: Tensor
    relit: Tensor
    box_masks: Tensor
    own_condition: Tensor
    target_condition: Tensor

    @property
    def is_day(self) -> Tensor:
        """(B, 1, 1, 1), true for frames above the horizon."""
        return (self.own_condition[:, 0] >= 0).view(-1, 1, 1, 1)


class Pairs(NamedTuple):
    image: Tensor
    condition: Tensor
    log_edit: Tensor  # a change of log reflectance, which is applied to the albedo only
    expected: Tensor


def draw_frame_indices(fractions: PairFractions, pair_count: int, device: torch.device) -> dict[str, Tensor]:
    """Return each term's indices into a batch of `pair_count` day frames and then as many night frames.

    Their number is constant, and the number of night frames is `NIGHT_FRACTION` of it, with stochastic rounding.
    """
    indices = {}
    for name, fraction in fractions:
        positions = torch.arange(max(round(fraction * pair_count), 1), device=device)
        is_night = (positions + torch.rand((), device=device)) / len(positions) > 1 - NIGHT_FRACTION
        indices[name] = positions + pair_count * is_night
    return indices


def draw_frame_mask(probability: float, image: Tensor) -> Tensor:
    return torch.rand(len(image), 1, 1, 1, device=image.device) < probability


def build_cycle_pairs(frames: FirstPass) -> Pairs:
    """Eq. 5, with the albedo estimated again. Most pairs expect a real day, which is what teaches night to day."""
    image = frames.image
    return Pairs(synthesis.degrade_image(frames.relit), frames.own_condition, torch.zeros_like(image), image)


def build_reconstruction_pairs(frames: FirstPass) -> Pairs:
    """Eq. 4. Some frames are recolored through their albedo, so the output's color must follow the albedo."""
    image, vehicles = frames.image, frames.box_masks[:, VEHICLES_CHANNEL, None]
    edit = synthesis.draw_albedo_edit(vehicles) * draw_frame_mask(EDIT_PROBABILITY, image)
    return Pairs(image, frames.own_condition, edit, synthesis.apply_albedo_edit(image, edit))


def build_superposition_pairs(frames: FirstPass, twilight_table: Tensor) -> Pairs:
    """Twilights at random altitudes, superposed from a frame and its translation."""
    image = frames.image
    day, night = image.where(frames.is_day, frames.relit), frames.relit.where(frames.is_day, image)
    limits = synthesis.MIN_TWILIGHT_ALTITUDE, synthesis.MAX_TWILIGHT_ALTITUDE
    altitude = synthesis.draw_uniform(*limits, 2, len(image), device=image.device).mean(0)  # most near the horizon
    twilight = synthesis.superpose_twilight(day, night, interpolate_rows(twilight_table, altitude - TABLE_ALTITUDES[0]))
    return Pairs(image, extract_condition(altitude, normalize_image(twilight)), torch.zeros_like(image), twilight)


def build_equivariance_pairs(frames: FirstPass) -> Pairs:
    """A small crop of a frame expects that crop of its translation. Some frames get sun shadows, and some an edit."""
    shadowed = synthesis.cast_shadows(frames.image, frames.box_masks.amax(1, keepdim=True))
    image = shadowed.where(frames.is_day & draw_frame_mask(SHADOW_PROBABILITY, shadowed), frames.image)
    scale = synthesis.draw_uniform(0.93, 0.99, len(image), device=image.device)
    grid = synthesis.make_crop_grid((image.shape[3], image.shape[2]), scale)
    image, expected = (synthesis.warp_image(x, grid).clamp(0, 1) for x in (image, frames.relit))
    edit = synthesis.draw_albedo_edit(torch.zeros_like(image[:, :1])) * draw_frame_mask(EDIT_PROBABILITY, image)
    expected = synthesis.apply_albedo_edit(expected, edit)
    return Pairs(synthesis.degrade_image(image), frames.target_condition, edit, expected)


def build_pairs(first: FirstPass, indices: dict[str, Tensor], twilight_table: Tensor) -> dict[str, Pairs]:
    """Return the pairs of each term. `twilight_table` is `TWILIGHT_KNOTS`, tabulated on the batch's device."""
    frames = {name: FirstPass(*(field[index] for field in first)) for name, index in indices.items()}
    return {
        "cycle": build_cycle_pairs(frames["cycle"]),
        "reconstruction": build_reconstruction_pairs(frames["reconstruction"]),
        "superposition": build_superposition_pairs(frames["superposition"], twilight_table),
        "equivariance": build_equivariance_pairs(frames["equivariance"]),
    }
