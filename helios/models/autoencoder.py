"""The latent space of the diffusion model: unshuffled pixels, or a VAE's latents."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from helios.models.ops import denormalize_image, normalize_image


class Autoencoder(nn.Module, ABC):
    channels: int
    stride: int

    @abstractmethod
    def encode(self, normalized: Tensor) -> Tensor:
        """Map normalized images (B, 3, H, W) to (B, channels, H / stride, W / stride)."""

    @abstractmethod
    def decode(self, latent: Tensor) -> Tensor:
        """Invert `encode`."""


class PixelUnshuffleAutoencoder(Autoencoder):
    channels, stride = 12, 2

    def encode(self, normalized: Tensor) -> Tensor:
        return F.pixel_unshuffle(normalized, self.stride)

    def decode(self, latent: Tensor) -> Tensor:
        return F.pixel_shuffle(latent, self.stride)


class VaeAutoencoder(Autoencoder):
    """A frozen `AutoencoderKL`, by hub name or directory."""

    def __init__(self, name: str, subfolder: str | None = None) -> None:
        from diffusers import AutoencoderKL

        super().__init__()
        self.vae = AutoencoderKL.from_pretrained(name, subfolder=subfolder, use_safetensors=True)
        self.vae.requires_grad_(False)
        self.channels = self.vae.config.latent_channels
        self.stride = 2 ** (len(self.vae.config.block_out_channels) - 1)

    def encode(self, normalized: Tensor) -> Tensor:
        return (
            self.vae.encode(2 * denormalize_image(normalized) - 1).latent_dist.mode().float()
            * self.vae.config.scaling_factor
        )

    def decode(self, latent: Tensor) -> Tensor:
        image = (self.vae.decode(latent / self.vae.config.scaling_factor).sample.float() + 1) / 2
        return normalize_image(image.clamp(0, 1))
