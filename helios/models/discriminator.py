"""Class-conditional heads of a projected discriminator (Sauer et al., 2021), and their logistic loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from helios.models.backbone import PyramidNorm
from helios.models.ops import make_coordinate_channels


def build_head(class_count: int, *layers: nn.Conv2d) -> nn.Sequential:
    """Return `layers` and a last layer with one logit for each class, all under spectral normalization."""
    hidden = [module for layer in layers for module in (spectral_norm(layer), nn.LeakyReLU(0.2))]
    return nn.Sequential(*hidden, spectral_norm(nn.Conv2d(layers[-1].out_channels, class_count, 1)))


def add_row_channel(x: Tensor) -> Tensor:
    """Append the row coordinate in −1..1."""
    return torch.cat([x, make_coordinate_channels(x)[:, 1:2]], 1).contiguous(memory_format=torch.channels_last)


def select_class_logits(logits: Tensor, classes: Tensor) -> Tensor:
    """From `logits` (B, class_count, ...), return (B, ...) for `classes` (B,)."""
    selected = classes[:, None] == torch.arange(logits.shape[1], device=logits.device)
    return (logits.float().movedim((0, 1), (-2, -1)) * selected).sum(-1).movedim(-1, 0)


def compute_logistic_gan_loss(logits: list[Tensor], classes: Tensor, targets: Tensor) -> Tensor:
    """Sum the heads' losses. `logits` are (B, class_count, H, W), and `targets` (B,) are 1 for real or −1 for fake."""
    signs = -targets[:, None, None]
    return torch.stack([F.softplus(signs * select_class_logits(x, classes)).mean() for x in logits]).sum()


class ProjectedHeads(nn.Module):
    """A patch head on each of a backbone's levels from `first_local` on, and one head on all levels pooled."""

    def __init__(self, channels: list[int], width: int, class_count: int, first_local: int = 0) -> None:
        super().__init__()
        self.norms, self.first_local = PyramidNorm(channels), first_local
        self.local = nn.ModuleList(
            build_head(class_count, nn.Conv2d(count + 1, width, 1), nn.Conv2d(width, width, 3, padding=1))
            for count in channels[first_local:]
        )
        self.pooled = build_head(class_count, nn.Conv2d(sum(channels), 2 * width, 1))

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """Return each head's logits (B, class_count, H, W), for `levels` that `norms` has normalized."""
        local = [head(add_row_channel(x)) for head, x in zip(self.local, levels[self.first_local :], strict=True)]
        return [*local, self.pooled(torch.cat([x.mean((2, 3), keepdim=True) for x in levels], 1))]
