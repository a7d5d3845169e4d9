"""Decides whether a vehicle shows tail lights, brake lights, headlights or none.

A GAN that has to learn this switches every lamp off. So real nights are labeled by a rule, a classifier learns those
labels from a box's place among the others, and both networks of the GAN are conditioned on them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.objects.crops import CONDITION_SIZE, CROP_SIZE, VEHICLE, make_crop_axis
from helios.methods.objects.rendering import compute_redness

MIN_TAIL_LIGHT_CHROMA, MIN_HEADLIGHT_LEVEL = 0.17, 0.8  # in a real night, sRGB
MIN_BRAKE_LIGHT_CHROMA = 0.03  # the mean over a crop
HEADLIGHT_ROWS = slice(13, 25)  # of a crop: below the windshield
LOGISTIC_DEVIATION = 1.7  # scales normal noise to about that of a logistic draw
SHARPNESS = 5
ON_LOGIT = 1.3  # added to the logit of being on, since the rule misses dim lamps
MAX_LENS_FRACTION = 0.22  # of a box: more red is paint
REAR_LOGIT, FRONT_LOGIT = -4, 0.7  # added to the logit of facing the camera, with red lenses and without


def mask_own_pixels(others: Tensor) -> Tensor:
    """Return (N, 1, S, S): 1 inside the box, except where the mask `others` says that another object is in front."""
    is_inside = (others.new_tensor(make_crop_axis().tolist()).abs() < 1).float()
    return is_inside[:, None] * is_inside * (1 - others)


def find_lenses(day: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Return the map (N, 1, S, S) of a vehicle's red lenses, and (N,), which falls from 1 to 0 for red paint."""
    own = mask_own_pixels(others)
    redness = compute_redness(day) * own
    is_distinct = (
        2 - 2 * (10 * redness).clamp(max=1).sum((1, 2, 3)) / (MAX_LENS_FRACTION * own.sum((1, 2, 3)) + 1)
    ).clamp(0, 1)
    return redness * is_distinct[:, None, None, None], is_distinct


def label_lamp_states(night: Tensor, others: Tensor) -> Tensor:
    """Return (N, 3) for real `night` crops: whether a vehicle's lamps are on, are headlights, and are brake lights."""
    red, green, blue = (night * (mask_own_pixels(others) > 0.7)).unbind(1)
    chroma = (red - torch.maximum(green, blue) - (green - blue).relu()).relu()
    level = F.avg_pool2d(torch.minimum(green, 1.3 * blue)[:, HEADLIGHT_ROWS], 3, 1).amax((1, 2))  # a glint is smaller
    is_bright = level > MIN_HEADLIGHT_LEVEL
    is_rear = chroma.amax((1, 2)) > MIN_TAIL_LIGHT_CHROMA * (1 - is_bright / 3)  # an overexposed tail light is pale
    is_braking = chroma.mean((1, 2)) > MIN_BRAKE_LIGHT_CHROMA
    return torch.stack([is_rear | is_bright, is_bright & ~is_rear, is_braking], 1).float()


def add_lamp_states(condition: Tensor, states: Tensor) -> Tensor:
    """Return `condition` with each vehicle's `states` (N, 3) in the columns of a white, a red and an amber signal."""
    is_on, is_oncoming, is_braking = (states * condition[:, VEHICLE, None]).split(1, 1)
    columns = is_on * torch.cat([is_oncoming, 1 - is_oncoming, (1 - is_oncoming) * is_braking], 1)
    return condition + F.pad(columns, (4, CONDITION_SIZE - 7))


class LampStateClassifier(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Linear(CONDITION_SIZE + 16, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 3)
        )

    def predict_logits(self, others: Tensor, condition: Tensor) -> Tensor:
        """Return the logits (N, 3) of `label_lamp_states`, from what a day and a night have in common."""
        return self(torch.cat([2 * condition, F.avg_pool2d(others, CROP_SIZE // 4).flatten(1)], 1)).float()

    def draw_states(self, day: Tensor, others: Tensor, sizes: Tensor, condition: Tensor, noise: Tensor) -> Tensor:
        """Return nearly binary states (N, 3): the likelier ones where `noise` (N, 3) is 0."""
        cast = day.mean((2, 3), keepdim=True) + 0.01  # a tinted windshield hides red
        lenses, is_distinct = find_lenses(day * (cast.mean(1, keepdim=True) / cast).clamp(0.85, 1.2), others)
        is_rear = (lenses.sum((1, 2, 3)) / 1.6).clamp(max=1)
        is_large = (sizes.amin(1) / 12 - 1).clamp(0, 1)  # enough for its lenses to show
        evidence = REAR_LOGIT * is_rear + FRONT_LOGIT * (1 - is_rear) * is_large * is_distinct
        logits = self.predict_logits(others, condition).detach() + F.pad(evidence[:, None], (1, 1))
        logits = logits + logits.new_tensor([ON_LOGIT, 0, 0])
        return (SHARPNESS * (logits + LOGISTIC_DEVIATION * noise)).sigmoid()
