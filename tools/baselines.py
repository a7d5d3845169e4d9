"""The baseline architectures of the benchmark. Random weights cost the same time as trained ones."""

from collections.abc import Callable

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from PIL import Image
from torch import Tensor, nn

from helios.media.tensors import from_pil, to_pil

Baseline = Callable[[Image.Image], Image.Image]


def wrap_for_pil(network: Callable[[Tensor], Tensor]) -> Baseline:
    return torch.no_grad()(lambda image: to_pil(network(from_pil(image)[None] / 127.5 - 1)[0].clamp(-1, 1) / 2 + 0.5))


def build_convolution(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        kernel_size // 2,
        padding_mode="reflect" if stride == 1 else "zeros",
    )
    return nn.Sequential(layer, nn.InstanceNorm2d(out_channels))


class ResidualBlock(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(build_convolution(256, 256, 3), nn.ReLU(True), build_convolution(256, 256, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def build_cyclegan() -> Baseline:
    """Return the generator: c7s1-64, d128, d256, 9 × R256, u128, u64, c7s1-3 (Zhu et al., 2017)."""
    layers: list[nn.Module] = [build_convolution(3, 64, 7), nn.ReLU(True)]
    for width in (64, 128):
        layers += [build_convolution(width, 2 * width, 3, stride=2), nn.ReLU(True)]
    layers += [ResidualBlock() for _ in range(9)]
    for width in (128, 64):
        layers += [nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1), nn.InstanceNorm2d(width), nn.ReLU(True)]
    network = nn.Sequential(*layers, nn.Conv2d(64, 3, 7, padding=3, padding_mode="reflect"), nn.Tanh()).eval()
    return wrap_for_pil(network)


def build_stable_diffusion_2() -> tuple[AutoencoderKL, UNet2DConditionModel]:
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    vae = AutoencoderKL(block_out_channels=[128, 256, 512, 512], layers_per_block=2, **blocks)
    unet = UNet2DConditionModel(
        cross_attention_dim=1024, attention_head_dim=[5, 10, 20, 20], use_linear_projection=True
    )
    return vae.eval(), unet.eval()


def build_cyclegan_turbo() -> Baseline:
    """Return one step of Stable Diffusion 2 inside its VAE. The omitted skips and adapters would make it slower."""
    (vae, unet), prompt = build_stable_diffusion_2(), torch.zeros(1, 77, 1024)
    return wrap_for_pil(lambda x: vae.decode(unet(vae.encode(x).latent_dist.mode(), 999, prompt).sample).sample)
