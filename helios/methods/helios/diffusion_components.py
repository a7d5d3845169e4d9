"""The UNet, its autoencoder and its scheduler: loaded from a Stable Diffusion model, or newly initialized."""

from typing import NamedTuple

import torch
from diffusers import DDIMScheduler, UNet2DConditionModel

from helios.core.errors import HeliosError
from helios.methods.helios.config import Architecture
from helios.models.autoencoder import Autoencoder, PixelUnshuffleAutoencoder, VaeAutoencoder
from helios.models.checkpoint import wrap_load_errors
from helios.models.scheduler import NUM_TRAIN_TIMESTEPS, PREDICTION_TYPES, NoiseScheduler


class DiffusionComponents(NamedTuple):
    autoencoder: Autoencoder
    unet: UNet2DConditionModel
    scheduler: NoiseScheduler


def load_base_unet(base: str) -> UNet2DConditionModel:
    """Load the UNet of the Stable Diffusion model `base`, a hub name or a directory."""
    return UNet2DConditionModel.from_pretrained(base, subfolder="unet", use_safetensors=True, dtype=torch.float32)


def load_components(base: str) -> DiffusionComponents:
    """Load a text-to-image Stable Diffusion 1.x or 2.x, without its text encoder."""
    with wrap_load_errors("the base model", base):
        scheduler = DDIMScheduler.from_config(DDIMScheduler.load_config(base, subfolder="scheduler"))
        vae, unet = VaeAutoencoder(base, "vae"), load_base_unet(base)
    if unet.config.addition_embed_type or unet.config.class_embed_type or unet.config.in_channels != vae.channels:
        raise HeliosError(f"{base} needs conditions besides a prompt: use a text-to-image Stable Diffusion 1.x or 2.x")
    if scheduler.config.prediction_type not in PREDICTION_TYPES or len(scheduler) != NUM_TRAIN_TIMESTEPS:
        types = ", ".join(PREDICTION_TYPES)
        raise HeliosError(f"{base} must predict one of {types}, over {NUM_TRAIN_TIMESTEPS} timesteps")
    return DiffusionComponents(vae, unet, NoiseScheduler(scheduler))


def build_components(config: Architecture) -> DiffusionComponents:
    """Build a randomly initialized UNet, whose blocks the lighting tokens also modulate."""
    autoencoder, denoiser = VaeAutoencoder(config.vae) if config.vae else PixelUnshuffleAutoencoder(), config.denoiser
    unet = UNet2DConditionModel(
        in_channels=autoencoder.channels,
        out_channels=autoencoder.channels,
        block_out_channels=denoiser.widths,
        layers_per_block=denoiser.layers,
        down_block_types=("DownBlock2D",) * len(denoiser.widths),
        up_block_types=("UpBlock2D",) * len(denoiser.widths),
        norm_num_groups=denoiser.groups,
        attention_head_dim=denoiser.heads,
        cross_attention_dim=config.sun.width,
        class_embed_type="projection",
        projection_class_embeddings_input_dim=config.sun.tokens * config.sun.width,
        resnet_time_scale_shift="scale_shift",
    )
    return DiffusionComponents(autoencoder, unet, NoiseScheduler())
