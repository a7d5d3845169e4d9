"""The object network's loss: a conditional GAN against real night crops that are aligned by their boxes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.objects.crops import CONDITION_SIZE, CROP_SIZE, NOISE_SIZE, VEHICLE, make_crop_axis
from helios.methods.objects.lamp_states import add_lamp_states, label_lamp_states, mask_own_pixels
from helios.methods.objects.network import (
    ObjectLight,
    ObjectNetwork,
    build_convolution,
    make_coordinates,
    normalize_crop,
)
from helios.methods.objects.rendering import (
    compute_window,
    expose_emission,
    render_emission,
    shade_object,
)

LUMA_BLUR, CHROMA_BLUR = 0.5, 0.9  # in the thumbnail's pixels: of its resampling, and of JPEG's subsampling
INSTANCE_NOISE = 1.5 / 255  # hides compression artifacts from the discriminator
VISIBLE_FADE = (1.1, 1.8)  # in box coordinates
EXPOSURE_JITTER = 0.3  # of log sRGB: the discriminator must not judge how bright the scene is
R1_INTERVAL = 6  # steps
WEIGHTS = {"discriminator": 1, "r1": 0.05 * R1_INTERVAL, "change": 0.5, "spill": 8, "level": 1, "states": 1}


class CropBatch(NamedTuple):
    """`Crops` as tensors."""

    pixels: Tensor
    axes: Tensor
    sizes: Tensor
    condition: Tensor


class ObjectBatch(NamedTuple):
    day: CropBatch  # with the relit scene before the day's channels
    night: CropBatch
    has_r1: bool


class CropDiscriminator(nn.Module):
    coordinates: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("coordinates", make_coordinates(CROP_SIZE), persistent=False)
        self.stem = build_convolution(6, width, 2)
        self.modulation = nn.Linear(CONDITION_SIZE, width)
        self.body = nn.Sequential(
            build_convolution(width, width),
            build_convolution(width, 2 * width, 2),
            build_convolution(2 * width, 3 * width, 2),
            nn.Flatten(),
            nn.Linear(48 * width, 6 * width),
            nn.LeakyReLU(0.2),
        )
        self.projection = nn.Sequential(
            nn.Linear(CONDITION_SIZE, 2 * width), nn.LeakyReLU(0.2), nn.Linear(2 * width, 6 * width)
        )

    def forward(self, image: Tensor, mask: Tensor, condition: Tensor) -> Tensor:
        """Return the logits (N,) that the part of `image` under `mask` is real."""
        inputs = torch.cat([normalize_crop(image) * mask, mask, self.coordinates.expand(len(image), -1, -1, -1)], 1)
        features = self.stem(inputs.contiguous(memory_format=torch.channels_last))
        features = features * (1 + self.modulation(condition)[..., None, None])
        return (self.body(features) * self.projection(condition)).float().sum(1)


def compute_visible_mask(crops: CropBatch) -> Tensor:
    """Return (N, 1, S, S): 0 on other objects, which are unlit in a day's crop, and at the crop's edge."""
    window = compute_window(crops.axes.new_tensor(make_crop_axis().tolist()), *VISIBLE_FADE)
    return window[:, None] * window * (1 - crops.pixels[:, -1:] / 255)


def blur_like_thumbnail(change: Tensor, crops: CropBatch) -> Tensor:
    """Blur `change` (N, 3, S, S) as a small real object is blurred, so that the network's lamps can be sharp."""

    def blur(x: Tensor, sigma: float) -> Tensor:
        pixels = crops.axes * crops.sizes[..., None] / 2
        weights = (-0.5 * ((pixels[..., None] - pixels[:, :, None]) / sigma).square()).clamp(min=-30).softmax(3)
        return weights[:, 1:] @ x @ weights[:, :1].transpose(2, 3)

    luma = change.mean(1, keepdim=True)
    return blur(luma, LUMA_BLUR) + blur(change - luma, CHROMA_BLUR)


def render_crops(light: ObjectLight, crops: CropBatch) -> tuple[Tensor, Tensor]:
    """Return the change that shading makes, and the relit `crops` as a thumbnail would show them."""
    night, day, _ = (crops.pixels / 255).split(3, 1)
    columns, rows = crops.axes.unbind(1)
    shaded = shade_object(night, day, columns, rows, light.maps, light.guides, light.colors)
    lit = expose_emission(shaded, render_emission(day, columns, rows, light.gaussians))
    return shaded - night, (night + blur_like_thumbnail(lit - night, crops)).clamp(min=0)


class ObjectLoss(nn.Module):
    """The non-saturating loss with an R1 penalty, in which one backward pass trains both networks."""

    def __init__(self, network: ObjectNetwork, discriminator_width: int) -> None:
        super().__init__()
        self.network = network
        self.discriminator = CropDiscriminator(discriminator_width)

    def discriminate(self, image: Tensor, crops: CropBatch) -> Tensor:
        image = (image * (EXPOSURE_JITTER * torch.randn_like(image[:, :1, :1, :1])).exp()).clamp(max=1.2)
        noisy = (image + INSTANCE_NOISE * torch.randn_like(image)).clamp(min=-0.01)
        return self.discriminator(noisy, compute_visible_mask(crops), crops.condition)

    def forward(self, batch: ObjectBatch) -> tuple[Tensor, dict[str, Tensor]]:
        day, night, has_r1 = batch
        noise = torch.randn(len(day.pixels), NOISE_SIZE, device=day.pixels.device)
        day = day._replace(condition=self.network.complete_condition(day.pixels, day.sizes, day.condition, noise))
        light = self.network.predict_light(day.pixels, day.sizes, day.condition, noise)
        with torch.autocast(day.pixels.device.type, enabled=False):
            change, fake = render_crops(light, day)
        real, others = (x / 255 for x in night.pixels.split(3, 1))
        states, state_logits = (
            label_lamp_states(real, others),
            self.network.classifier.predict_logits(others, night.condition),
        )
        state_weights = night.condition[:, VEHICLE, None] * F.pad(states[:, :1].expand(-1, 2), (1, 0), value=1)
        night = night._replace(condition=add_lamp_states(night.condition, states))
        real.requires_grad_(has_r1)
        judged = fake.view_as(fake)
        fake_logits, real_logits = self.discriminate(judged, day), self.discriminate(real, night)
        # The generator's gradient is the discriminator's, scaled for each sample (Shen et al., 2021).
        judged.register_hook(lambda gradient: -gradient * (-fake_logits.detach()).clamp(max=30).exp().view(-1, 1, 1, 1))
        terms = {
            "discriminator": F.softplus(fake_logits).mean() + F.softplus(-real_logits).mean(),
            "change": change.abs().mean(),
            "spill": (change.abs() * (1 - mask_own_pixels(day.pixels[:, -1:] / 255))).mean(),
            "level": (
                (change.mean((1, 2, 3)) / (day.pixels[:, :3].float().mean((1, 2, 3)) / 255 + 0.05)).square()
                * day.condition[:, VEHICLE]
            ).mean(),
            "states": F.binary_cross_entropy_with_logits(state_logits, states, state_weights),
        }
        if has_r1:
            (gradient,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
            terms["r1"] = gradient.square().sum((1, 2, 3)).mean()
        loss = torch.stack([WEIGHTS[name] * value for name, value in terms.items()]).sum()
        return loss, {name: value.detach() for name, value in terms.items()}
