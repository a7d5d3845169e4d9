"""A(a_t, x) of Eq. 7: a denoiser of the albedo, conditioned on the image."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from diffusers import UNet2DConditionModel
from torch import Tensor, nn

from helios.methods.helios.config import BOX_CHANNEL_COUNT, EstimatorConfig
from helios.models.autoencoder import Autoencoder
from helios.models.backbone import PyramidNorm
from helios.models.ops import (
    add_coordinate_channels,
    compute_log_image,
    denormalize_image,
    downsample_2x,
    normalize_image,
    resize_like,
)
from helios.models.scheduler import NUM_TRAIN_TIMESTEPS, NoiseScheduler


class AlbedoEstimator(nn.Module, ABC):
    """Denoises *samples*: albedos in the estimator's own encoding."""

    norms: PyramidNorm  # only with a backbone

    @abstractmethod
    def encode(self, albedo: Tensor, autoencoder: Autoencoder) -> Tensor:
        """Map albedos (B, 3, H / scale, W / scale) in 0..1 to samples."""

    @abstractmethod
    def decode(self, sample: Tensor, autoencoder: Autoencoder) -> Tensor:
        """Invert `encode`."""

    @abstractmethod
    def get_sample_shape(self, source: Tensor, features: list[Tensor]) -> tuple[int, ...]: ...

    @abstractmethod
    def forward(self, noisy_sample: Tensor, t: Tensor, source: Tensor, features: list[Tensor]) -> Tensor:
        """Return the original sample, given normalized `source` (B, 3, H, W) and its `extract_features`."""


class UNetAlbedoEstimator(AlbedoEstimator):
    """The paper's form: a copy of the base model's UNet, given the image's latent beside the albedo's."""

    def __init__(self, unet: UNet2DConditionModel, scheduler: NoiseScheduler) -> None:
        super().__init__()
        self.unet, self.predict_original_sample = unet, scheduler.predict_original_sample
        conv_in = unet.conv_in  # the image enters through new, zero-initialized weights
        conv_in.weight = nn.Parameter(torch.cat([conv_in.weight, torch.zeros_like(conv_in.weight)], 1))
        conv_in.in_channels *= 2
        self.prompt = nn.Parameter(torch.zeros(1, 1, unet.config.cross_attention_dim))

    def encode(self, albedo: Tensor, autoencoder: Autoencoder) -> Tensor:
        return autoencoder.encode(normalize_image(albedo))

    def decode(self, sample: Tensor, autoencoder: Autoencoder) -> Tensor:
        return denormalize_image(autoencoder.decode(sample))

    def get_sample_shape(self, source: Tensor, features: list[Tensor]) -> tuple[int, ...]:
        return features[0].shape

    def forward(self, noisy_sample: Tensor, t: Tensor, source: Tensor, features: list[Tensor]) -> Tensor:
        prediction = self.unet(torch.cat([noisy_sample, *features], 1), t, self.prompt.expand(len(t), -1, -1)).sample
        return self.predict_original_sample(noisy_sample, t, prediction.float())


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.SiLU(), first, nn.SiLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class FpnAlbedoEstimator(AlbedoEstimator):
    """A feature pyramid network on the backbone. The albedo has half the image's resolution.

    `config.scene_features` further channels follow the albedo's three. They are trained to be invariant to lighting,
    and `box_head` reads the objects' box masks from them.
    """

    def __init__(self, config: EstimatorConfig, channels: list[int]) -> None:
        super().__init__()
        fine, middle, coarse = config.widths
        self.norms = PyramidNorm(channels)
        self.lateral = nn.ModuleList(nn.Conv2d(c + 4, w, 1) for c, w in zip(channels, config.widths, strict=True))
        self.context = nn.Sequential(nn.Linear(channels[-1] + 1, coarse), nn.SiLU(), nn.Linear(coarse, coarse))
        self.coarse = nn.Sequential(ResidualBlock(coarse), ResidualBlock(coarse), nn.Conv2d(coarse, middle, 1))
        self.middle = nn.Sequential(ResidualBlock(middle), nn.Conv2d(middle, fine, 1))
        self.pixels = nn.Conv2d(9 * 4, fine, 3, padding=1)
        self.fine = nn.Sequential(ResidualBlock(fine), nn.Conv2d(fine, (3 + config.scene_features) * 4, 3, padding=1))
        self.box_head = nn.Conv2d(config.scene_features, BOX_CHANNEL_COUNT, 4, 2, 1) if config.scene_features else None

    def predict_box_logits(self, albedo: Tensor) -> Tensor:
        """Return the box masks' logits (B, 4, h / 2, w / 2) from `albedo` (B, 3 + scene_features, h, w)."""
        assert self.box_head
        return 6 * self.box_head(2 * albedo[:, 3:] - 1).float() - 3

    def encode(self, albedo: Tensor, autoencoder: Autoencoder) -> Tensor:
        return 2 * albedo - 1

    def decode(self, sample: Tensor, autoencoder: Autoencoder) -> Tensor:
        return (sample + 1) / 2

    def get_sample_shape(self, source: Tensor, features: list[Tensor]) -> tuple[int, ...]:
        return source.shape[0], 3, source.shape[2] // 2, source.shape[3] // 2

    def forward(self, noisy_sample: Tensor, t: Tensor, source: Tensor, features: list[Tensor]) -> Tensor:
        features = self.norms(features)
        fine, middle, coarse = (
            conv(add_coordinate_channels(x)) for conv, x in zip(self.lateral, features, strict=True)
        )
        context = self.context(torch.cat([features[-1].mean((2, 3)), t[:, None] / NUM_TRAIN_TIMESTEPS], 1))
        x = self.coarse(coarse + context[..., None, None])
        x = self.middle(middle + resize_like(x, middle))
        x = fine + resize_like(x, fine)

        log = compute_log_image(denormalize_image(downsample_2x(source)))
        centered = log - log.mean((1, 2, 3), keepdim=True)
        high_pass = log - resize_like(F.avg_pool2d(log, 8), log)
        pixels = self.pixels(F.pixel_unshuffle(torch.cat([noisy_sample[:, :3], centered, 3 * high_pass], 1), 2))
        logits = F.pixel_shuffle(self.fine(x + pixels), 2)
        return 2 * (logits + F.pad(high_pass, (0, 0, 0, 0, 0, logits.shape[1] - 3))).sigmoid() - 1


class IdentityEstimator(FpnAlbedoEstimator):
    """CycleNet's condition, for the ablation: the image itself replaces its albedo."""

    def forward(self, noisy_sample: Tensor, t: Tensor, source: Tensor, features: list[Tensor]) -> Tensor:
        return 2 * denormalize_image(downsample_2x(source)) - 1
