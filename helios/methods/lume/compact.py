"""The compact model: both stages as small UNets that predict gains on the source.

Images are sRGB in 0..1, and lighting maps are linear. Both are (B, V, 3, H, W): B scenes of V views.
"""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.lume.config import PALETTE_DIRECTIONS, CompactConfig
from helios.models.ops import decode_srgb, encode_srgb, make_coordinate_channels, resize_like

BLACK_LEVEL = 0.003  # added to the linear source, so that a gain can brighten black pixels
MAX_LOG_GAIN = 6


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.GroupNorm(4, width), nn.Conv2d(width, width, 3, 1, 1), nn.SiLU(), nn.Conv2d(width, width, 3, 1, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class GainUNet(nn.Module):
    """Maps (B, V, C, H, W) to log gains. With `multi_view`, the bottleneck attends to all V views of a scene."""

    def __init__(self, input_count: int, output_count: int, width: int, multi_view: bool) -> None:
        super().__init__()
        widths, self.multi_view = [width, 2 * width, 4 * width, 4 * width], multi_view
        self.encoder = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 2, 2), ResidualBlock(b)) for a, b in pairwise([input_count + 1, *widths])
        )
        self.view_attention, self.scene_attention = (
            nn.TransformerEncoderLayer(4 * width, 4, 8 * width, 0, batch_first=True, norm_first=True) for _ in range(2)
        )
        self.projections = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(map(ResidualBlock, widths[:-1]))
        self.head = nn.Conv2d(width, 4 * output_count, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        x, skips = inputs.flatten(0, 1), []
        x = torch.cat([x, make_coordinate_channels(x)[:, 1:2]], 1).contiguous(memory_format=torch.channels_last)
        for level in self.encoder:
            skips.append(x := level(x))
        tokens = self.view_attention(x.flatten(2).mT)
        tokens = self.scene_attention(tokens.reshape(len(inputs) if self.multi_view else len(x), -1, x.shape[1]))
        x = tokens.reshape(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)
        for projection, block, skip in reversed(list(zip(self.projections, self.decoder, skips, strict=False))):
            x = block(skip + resize_like(projection(x), skip))
        return F.pixel_shuffle(self.head(x), 2).contiguous().clamp(max=MAX_LOG_GAIN).unflatten(0, inputs.shape[:2])


def compose_light[T: (Tensor, np.ndarray)](source: T, lighting_map: T, reflectance: T, direct: T, indirect: T) -> T:
    """Return the linear result for a linear `source`. The last three arguments are those of `predict_gains`."""
    return (source + BLACK_LEVEL) * reflectance * (lighting_map * direct + indirect)


def normalize_source(source: Tensor) -> Tensor:
    return (source + 0.1).log() * 2 + 1.5


class CompactModel(nn.Module):
    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.config, palette_channels = config, 3 * len(PALETTE_DIRECTIONS) * config.palette
        self.casting = GainUNet(3 + 3 + palette_channels, 3 + 1 + 3, config.width, config.multi_view)
        self.palette = GainUNet(3, palette_channels, config.width, multi_view=False) if config.palette else None

    def predict_palette_gains(self, source: Tensor) -> Tensor:
        """Return the log gains (B, V, 12, H, W) from each view to its four palette images."""
        assert self.palette is not None
        return self.palette(normalize_source(source))

    def predict_palette(self, source: Tensor) -> Tensor:
        """Return the palette (B, V, 4, 3, H, W), in the order of `PALETTE_DIRECTIONS`."""
        gains = self.predict_palette_gains(source).unflatten(2, (-1, 3)).exp()
        return encode_srgb((decode_srgb(source) + BLACK_LEVEL)[:, :, None] * gains)

    def predict_gains(self, source: Tensor, lighting_map: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gain from the source to its reflectance, the gain on the map, and the light that the map omits.

        The network sees the map over its mean, so the result is linear in the lights' power.
        """
        mean_light = lighting_map.mean((1, 3, 4) if self.config.multi_view else (3, 4), keepdim=True)
        relative_map = lighting_map / (mean_light.mean(2, keepdim=True) + 1e-12)
        inputs = [normalize_source(source), (relative_map + 0.1).log() * 0.7 + 0.5]
        if self.palette:
            inputs.append(self.predict_palette_gains(source))
        reflectance, direct, indirect = self.casting(torch.cat(inputs, 2)).exp().split([3, 1, 3], 2)
        return 1.5 * reflectance, direct, 0.2 * indirect * mean_light

    def forward(self, source: Tensor, lighting_map: Tensor) -> Tensor:
        """Return the relit views, not clipped."""
        return encode_srgb(compose_light(decode_srgb(source), lighting_map, *self.predict_gains(source, lighting_map)))
