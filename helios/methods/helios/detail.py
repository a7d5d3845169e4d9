"""The detail decoders, which upsample the denoiser's output to the processing resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.models.ops import apply_box_filter, downsample_2x, resize_like

FULL_BRIGHTENING = 0.3  # of the normalized mean: about half of that from night to day


class DetailDecoder(nn.Module):
    """Upsamples by 2, and learns how much of the source's fine detail is visible under the new lighting."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(3 + 3 + 12, width, 3, padding=1)
        self.body = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=2, dilation=2),
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.tail = nn.Conv2d(width, 3 + 1 + 12, 3, padding=1)
        for parameter in self.tail.parameters():  # it starts as bilinear upsampling plus the source's detail
            nn.init.zeros_(parameter)

    def forward(self, denoised: Tensor, source: Tensor) -> Tensor:
        """Return normalized (B, 3, H, W) from `denoised` (B, 3, H / 2, W / 2) and `source` (B, 3, H, W)."""
        low = downsample_2x(source)
        detail = source - resize_like(low, source)
        # The input has the source's edges but not its intensities, from which it would learn to copy the lighting.
        edges = low - resize_like(downsample_2x(low), low)
        x = self.head(torch.cat([denoised, 4 * edges, 6 * F.pixel_unshuffle(detail, 2)], 1))
        correction, gain, residual = self.tail(F.silu(x + self.body(x))).float().split([3, 1, 12], 1)
        smooth, gain = resize_like(torch.cat([denoised + 0.3 * correction, 0.7 + gain], 1), source).split(3, 1)
        return smooth + gain * detail + 0.1 * F.pixel_shuffle(residual, 2)


class GainDecoder(nn.Module):
    """Upsamples by 2 as a smooth gain on the source, plus emitted light.

    The gain keeps the source's edges exactly. A learned gate passes the rest of the denoiser's output, such as lamps
    and what the source is too dark to show, and rejects its halos.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(4 * 3 + 12, width, 3, padding=1)
        self.body = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in (2, 4, 1))
        self.tail = nn.Conv2d(width, 3 + 1 + 12, 3, padding=1)
        for parameter in self.tail.parameters():
            nn.init.zeros_(parameter)

    def forward(self, denoised: Tensor, source: Tensor) -> Tensor:
        """Return normalized (B, 3, H, W) from `denoised` (B, 3, H / 2, W / 2) and `source` (B, 3, H, W)."""
        amplitude, target = (source + 1) / 2, (denoised + 1) / 2  # 0 is no light, so illumination is a factor
        low = downsample_2x(amplitude)
        local_mean = apply_box_filter(low, 2).clamp(min=0.1)
        log_ratio = (apply_box_filter(target, 2).clamp(min=0.1) / local_mean).log()
        edges = low - resize_like(downsample_2x(low), low)
        detail = F.pixel_unshuffle(amplitude - resize_like(low, amplitude), 2)
        inputs = torch.cat([denoised, log_ratio, 6 * (low - local_mean), 8 * edges, 12 * detail], 1)
        x = self.head(inputs.contiguous(memory_format=torch.channels_last))
        for conv in self.body:
            x = x + conv(F.silu(x))
        log_gain, gate, residual = self.tail(F.silu(x)).float().split([3, 1, 12], 1)
        gain = (log_ratio.clamp(max=0) + 2 * log_gain.tanh()).exp()  # brightening starts at gain 1: it amplifies noise
        emission = (2 * gate + 1).sigmoid() * (target - gain * low)
        gain, emission = resize_like(torch.cat([gain, emission], 1), source).split(3, 1)
        return 2 * (gain * amplitude + emission) - 1 + 0.1 * F.pixel_shuffle(residual, 2)


class BlendDecoder(nn.Module):
    """`GainDecoder` for a frame that is dimmed, and `DetailDecoder` for one that is brightened.

    A gain on a night frame would keep its glare and its noise.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.detail = GainDecoder(width), DetailDecoder(width)

    def forward(self, denoised: Tensor, source: Tensor) -> Tensor:
        brightening = denoised.detach().mean((1, 2, 3), keepdim=True) - source.mean((1, 2, 3), keepdim=True)
        detail_weight = (brightening / FULL_BRIGHTENING).clamp(0, 1).square()
        return self.gain(denoised, source).lerp(self.detail(denoised, source), detail_weight)


class IdentityDecoder(nn.Module):
    """The paper's form: diffusion runs at the processing resolution."""

    def forward(self, denoised: Tensor, source: Tensor) -> Tensor:
        return denoised
