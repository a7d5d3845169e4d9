"""A small center-based detector, which finds objects in frames that have no labels."""

from typing import Any, cast

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.objects.config import DetectorConfig
from helios.methods.objects.crops import CLASS_NAMES

STRIDE, CLASS_COUNT = 8, len(CLASS_NAMES)


def build_block(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding="same", bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


class CenterDetector(nn.Module):
    """CenterNet's heat maps (Zhou et al., 2019) with FCOS's distances, on a timm backbone up to stride 16."""

    def __init__(self, config: DetectorConfig, pretrained: bool = False) -> None:
        super().__init__()
        backbone, width = config.backbone, config.width
        self.backbone = cast(Any, timm.create_model(backbone, pretrained, features_only=True, out_indices=(2, 3)))
        fine, coarse = self.backbone.feature_info.channels()
        self.context = nn.Sequential(build_block(coarse, 2 * width, 1), build_block(2 * width, 2 * width, 3))
        self.reduce = nn.Conv2d(2 * width, width, 1)
        self.lateral = build_block(fine, width, 1)
        self.head = nn.Sequential(build_block(width, width, 3), nn.Conv2d(width, CLASS_COUNT + 4, 3, padding=1))
        self.head[1].bias = nn.Parameter(torch.tensor([-4.0] * CLASS_COUNT + [0.3] * 4))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits and the boxes in pixels, both (B, 4, H / 8, W / 8), of `image` in 0..255."""
        fine, coarse = self.backbone(((image - 115) / 57).contiguous(memory_format=torch.channels_last))
        coarse = F.interpolate(self.reduce(self.context(coarse)), scale_factor=2.0, mode="bilinear")
        logits, log_distances = self.head(self.lateral(fine) + coarse).float().split([CLASS_COUNT, 4], 1)
        before, after = (STRIDE * log_distances.clamp(max=5).exp()).split(2, 1)
        centers = make_cell_centers(logits)
        return logits, torch.cat([centers - before, centers + after], 1)


def make_cell_centers(logits: Tensor, stride: int = STRIDE) -> Tensor:
    """Return the pixel coordinates (2, h, w) of the cells of `logits` (..., h, w)."""
    rows, columns = (stride * (torch.arange(side, device=logits.device) + 0.5) for side in logits.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
