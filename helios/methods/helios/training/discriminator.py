"""The projected discriminator of HELIOS: frozen backbones, and heads with a logit for night, twilight and day."""

from dataclasses import dataclass, field
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE
from helios.methods.helios.training.config import TrainingConfig
from helios.methods.helios.training.samples import CATEGORY_GROUPS
from helios.models.backbone import TimmBackbone, ViTBackbone
from helios.models.discriminator import (
    ProjectedHeads,
    add_row_channel,
    build_head,
    compute_logistic_gan_loss,
    select_class_logits,
)

LIGHTING_CLASS_COUNT = 3
CELLS_PER_PATCH = 4  # the objectness head's resolution along each side of a ViT patch


def classify_lighting(altitude: Tensor) -> Tensor:
    """Return 0 for night, 1 for twilight and 2 for day."""
    return (altitude >= MAX_NIGHT_ALTITUDE).long() + (altitude >= MIN_DAY_ALTITUDE)


@dataclass
class DiscriminatorInput:
    """Normalized images (B, 3, H, W), their altitudes (B,), and whichever of their features the phase needs."""

    image: Tensor
    altitude: Tensor
    resnet_features: list[Tensor] = field(default_factory=list)
    vit_features: list[Tensor] = field(default_factory=list)


def concatenate_detached(real: list[Tensor], fake: list[Tensor]) -> list[Tensor]:
    return [torch.cat([x.detach(), y.detach()]) for x, y in zip(real, fake, strict=True)]


class Discriminator(nn.Module):
    """Only `heads` is trained and saved. The ViT's heads cover the blind spots of the estimator's ResNet."""

    def __init__(self, config: TrainingConfig) -> None:
        super().__init__()
        self.heads: Any = nn.ModuleDict()
        width = config.critic_width
        self.resnet = TimmBackbone(config.critic_trunk, config.pretrained) if config.critic_trunk else None
        if name := config.model.estimator.trunk:
            if self.resnet:
                channels = self.resnet.channels
            else:
                resnet: Any = timm.create_model(name, config.pretrained)
                self.last_stage = resnet.layer4.requires_grad_(False).eval()
                channels = [stage["num_chs"] for stage in resnet.feature_info[1:]]
            widths = (3 + 1, width // 4, width // 2, width)
            self.heads.pixel = build_head(
                LIGHTING_CLASS_COUNT, *(nn.Conv2d(widths[i], widths[i + 1], 4, 2, 1) for i in range(3))
            )
            self.heads.resnet = ProjectedHeads(channels, width, LIGHTING_CLASS_COUNT, first_local=1)
        if config.observer:
            self.vit = ViTBackbone(config.observer, config.pretrained)
            self.heads.vit = ProjectedHeads(self.vit.channels, width, LIGHTING_CLASS_COUNT)
            self.heads.objectness = nn.Sequential(
                nn.Conv2d(sum(self.vit.channels), width, 1),
                nn.SiLU(),
                nn.Conv2d(width, width, 3, padding=1),
                nn.SiLU(),
                nn.Conv2d(width, LIGHTING_CLASS_COUNT * len(CATEGORY_GROUPS) * CELLS_PER_PATCH**2, 1),
                nn.PixelShuffle(CELLS_PER_PATCH),
            )
        self.to(memory_format=torch.channels_last)

    def extract_resnet_features(self, image: Tensor, backbone_features: list[Tensor]) -> list[Tensor]:
        """Return the features of `critic_trunk` or, without one, the model's `backbone_features` and one more level."""
        return self.resnet(image) if self.resnet else [*backbone_features, self.last_stage(backbone_features[-1])]

    def compute_resnet_loss(self, levels: list[Tensor], altitude: Tensor, targets: Tensor) -> Tensor:
        """`levels` are the image, then its ResNet features. `targets` (B,) are 1 for real and −1 for fake."""
        image, *features = levels
        logits = [self.heads.pixel(add_row_channel(3 * image)), *self.heads.resnet(self.heads.resnet.norms(features))]
        return compute_logistic_gan_loss(logits, classify_lighting(altitude), targets)

    def compute_vit_loss(self, levels: list[Tensor], altitude: Tensor, targets: Tensor) -> Tensor:
        logits = self.heads.vit(self.heads.vit.norms(levels))
        return compute_logistic_gan_loss(logits, classify_lighting(altitude), targets)

    def compute_objectness_loss(self, frames: DiscriminatorInput, box_masks: Tensor) -> Tensor:
        """Return the cross-entropy against `box_masks` (B, 4, H, W). Frames with no boxes contribute 0."""
        logits = self.heads.objectness(torch.cat(self.heads.vit.norms(frames.vit_features), 1))
        logits = select_class_logits(
            logits.unflatten(1, (LIGHTING_CLASS_COUNT, -1)), classify_lighting(frames.altitude)
        )
        targets = F.avg_pool2d(box_masks, self.vit.patch_size // CELLS_PER_PATCH)
        errors = F.binary_cross_entropy_with_logits(logits, targets, 1 + 2 * targets, reduction="none")
        return (errors.mean((2, 3)).sum(1) * box_masks.amax((1, 2, 3))).mean()

    def compute_generator_losses(
        self, weights: dict[str, float], fake: DiscriminatorInput, box_masks: Tensor
    ) -> dict[str, Tensor]:
        """Return the adversarial terms in `weights`. Their gradients reach `fake`, and not the heads."""
        terms, targets = {}, torch.ones_like(fake.altitude)
        self.heads.requires_grad_(False)
        if "critic" in weights:
            terms["critic"] = self.compute_resnet_loss([fake.image, *fake.resnet_features], fake.altitude, targets)
        if "observer" in weights:
            terms["observer"] = self.compute_vit_loss(fake.vit_features, fake.altitude, targets)
        if "objects" in weights:
            terms["objects"] = self.compute_objectness_loss(fake, box_masks)
        self.heads.requires_grad_(True)
        return terms

    def compute_discriminator_losses(
        self, weights: dict[str, float], real: DiscriminatorInput, fake: DiscriminatorInput, box_masks: Tensor
    ) -> dict[str, Tensor]:
        """Return the heads' own loss for each adversarial term in `weights`. Their gradients reach only the heads."""
        terms, ones = {}, torch.ones_like(real.altitude)
        altitude, targets = torch.cat([real.altitude, fake.altitude]), torch.cat([ones, -ones])
        if "critic" in weights:
            levels = concatenate_detached([real.image, *real.resnet_features], [fake.image, *fake.resnet_features])
            terms["critic_error"] = self.compute_resnet_loss(levels, altitude, targets)
        if "observer" in weights:
            levels = concatenate_detached(real.vit_features, fake.vit_features)
            terms["observer_error"] = self.compute_vit_loss(levels, altitude, targets)
        if "objects" in weights:  # this head learns from real frames only
            terms["objects_error"] = self.compute_objectness_loss(real, box_masks)
        return terms
