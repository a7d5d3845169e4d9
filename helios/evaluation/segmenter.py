"""The light segmenter: a small head, tuned on CamVid, on frozen DINOv2 features."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.data.masks import CLASS_COUNTS

WEIGHTS_PATH = Path(__file__).with_name("segmenter.safetensors")
LAYERS = (3, 6, 9, 12)
GRID = (16, 28)  # patches of a 392×224 frame


def make_feature_map(hidden_states: tuple[Tensor, ...]) -> Tensor:
    """Return the patch tokens of DINOv2's `LAYERS` as (B, 4 × 384, 16, 28)."""
    patches = torch.cat([F.layer_norm(hidden_states[layer][:, 1:], [384]) for layer in LAYERS], 2)
    return patches.unflatten(1, GRID).permute(0, 3, 1, 2)


def build_head() -> nn.Module:
    """Return a head from a feature map to CamVid logits (B, 11, 64, 112)."""
    return nn.Sequential(
        nn.Dropout2d(0.2),
        nn.Conv2d(384 * len(LAYERS), 128, 1),
        nn.GELU(),
        nn.Conv2d(128, 128, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(128, CLASS_COUNTS["camvid"] * 16, 1),
        nn.PixelShuffle(4),
    )
