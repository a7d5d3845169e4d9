"""Inference from image to image at any size: the one module that every interface runs."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.helios.config import SIGNALS_CHANNEL, SIGNS_CHANNEL, VEHICLES_CHANNEL
from helios.methods.helios.lighting import (
    apply_descriptor_change,
    build_inference_condition,
    compute_illumination_descriptor,
    tabulate_knots,
)
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.postprocessing import (
    add_traffic_light_glow,
    compute_night_weight,
    make_border_mask,
    scale_artificial_light,
)
from helios.methods.helios.upsampling import guided_upsample
from helios.models.ops import denormalize_image, normalize_image, resize_bicubic, resize_like
from helios.models.resolution import compute_processing_size

MIN_ALBEDO_EDIT = 0.02
# A network follows only part of a change of its descriptor, so most of a variation is applied to its output.
NETWORK_VARIATION_FRACTION = 1 / 3


@dataclass(frozen=True)
class InferenceOptions:
    """The arguments of `Relighter.__call__` for one batch. `variation` is (B, 2, 10), from `build_variation`."""

    steps: int | None = None
    seed: int = 0
    lights: float = 1
    headlamps: bool = True
    variation: Tensor | None = None


class ObjectMasks(NamedTuple):
    """(B, 1, H, W) in 0..1 at the processing resolution, or one value for every pixel."""

    emitters: Tensor | float  # near vehicles and traffic lights
    signs: Tensor | float


class HeliosPipeline(nn.Module):
    """Applies the inference settings of a model's config around its networks. Images are sRGB (B, 3, H, W) in 0..1."""

    dial_table: Tensor | None

    def __init__(self, model: HeliosModel) -> None:
        super().__init__()
        self.model, self.config, dial = model, model.config, model.config.sun.dial
        self.register_buffer("dial_table", tabulate_knots(dial).to(model.device) if dial else None, persistent=False)

    def resize_to_processing_resolution(self, image: Tensor) -> Tensor:
        """Resize to about the area of `config.size`, at about the image's own aspect ratio."""
        return resize_bicubic(image, compute_processing_size(image.shape[2], image.shape[3], self.config.size))

    def pad_input(self, x: Tensor, scale: int = 1) -> Tensor:
        """Add the margin that absorbs the border artifacts of zero-padded convolutions."""
        return F.pad(x, [self.config.margin // scale] * 4, mode="replicate")

    def crop_padding(self, x: Tensor, scale: int = 1) -> Tensor:
        return F.pad(x, [-self.config.margin // scale] * 4)

    def render(
        self,
        albedo: Tensor,
        source: Tensor,
        altitude: Tensor,
        steps: int | None = None,
        seed: int = 0,
        variation: Tensor | None = None,
    ) -> Tensor:
        """Return the image of `albedo` at `altitude` (B,), with the size and the detail of normalized `source`."""
        table = self.model.denoiser.lighting_embedding.descriptor_table if self.dial_table is None else self.dial_table
        condition = target = build_inference_condition(self.config.sun, table, altitude, source)
        if variation is not None:
            target = build_inference_condition(self.config.sun, table, altitude, source, variation)
            condition = condition.lerp(target, NETWORK_VARIATION_FRACTION)
        image = denormalize_image(self.model.decoder(self.model.sample_image(albedo, condition, steps, seed), source))
        return image if variation is None else apply_descriptor_change(image, condition[:, 1:], target[:, 1:])

    def measure_descriptor(self, resized: Tensor) -> Tensor:
        """Return the illumination descriptor (B, 9) of an image at the processing resolution."""
        return compute_illumination_descriptor(normalize_image(resized))

    def predict_padded_albedo(self, resized: Tensor) -> Tensor:
        """Return the denoiser's input for an image at the processing resolution. It serves every altitude."""
        return self.model.predict_albedo(self.pad_input(normalize_image(resized)))

    def estimate_albedo(self, image: Tensor) -> Tensor:
        """Return the albedo of `image`, upsampled to its size."""
        albedo = self.predict_padded_albedo(self.resize_to_processing_resolution(image))
        return resize_like(self.crop_padding(albedo[:, :3], self.config.scale), image)

    def compute_albedo_delta(self, albedo: Tensor, edited: Tensor) -> Tensor:
        """Downsample only the difference that `edited` makes, so that the rest of `albedo` stays sharp."""
        cropped = self.crop_padding(albedo[:, :3], self.config.scale)
        delta = F.interpolate(edited - resize_like(cropped, edited), cropped.shape[2:], mode="bilinear", antialias=True)
        return F.pad(self.pad_input(delta, self.config.scale), (0, 0, 0, 0, 0, albedo.shape[1] - 3))

    def predict_object_masks(self, albedo: Tensor) -> ObjectMasks:
        """Read the masks from the scene features of padded `albedo`. Without any, everything may emit light."""
        if not self.config.estimator.scene_features:
            return ObjectMasks(1.0, 0.0)
        logits = F.max_pool2d(self.model.estimator.predict_box_logits(albedo), 3, 1, 1)  # type: ignore[operator]
        vehicle, signal, sign = (logits[:, x, None] for x in (VEHICLES_CHANNEL, SIGNALS_CHANNEL, SIGNS_CHANNEL))
        emitter = torch.maximum(vehicle - 1, signal + 1 - sign.relu())  # a missed signal is worse than a glowing sign
        masks = (1.5 * torch.cat([emitter, sign], 1) + 1.5).clamp(0, 1)
        return ObjectMasks(*self.crop_padding(F.interpolate(masks, scale_factor=4.0, mode="bilinear")).split(1, 1))

    def relight_resized(
        self,
        image: Tensor,
        resized: Tensor,
        altitude: Tensor,
        options: InferenceOptions,
        edited: Tensor | None = None,
        albedo: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Relight `resized`, which is `image` at the processing resolution. `image` is read at twice that.

        Returns the result, and the `lamp_strength` of `compute_guide`, which is 0 on signs to keep their text.
        """
        source, sampling = self.pad_input(normalize_image(resized)), (options.steps, options.seed, options.variation)
        albedo = self.model.predict_albedo(source) if albedo is None else albedo
        relit = self.render(albedo, source, altitude, *sampling)
        if edited is not None:  # group normalization would spread an edit over the whole frame, so it is masked
            delta = self.compute_albedo_delta(albedo, edited)
            mask = resize_like((delta.abs().amax(1, keepdim=True) / MIN_ALBEDO_EDIT - 1).clamp(0, 1), relit)
            repainted = self.render((albedo + delta).clamp(0, 1), source, altitude, *sampling)
            relit = relit.lerp(repainted, mask)
        relit = scale_artificial_light(self.crop_padding(relit), resized, altitude, options.lights, options.headlamps)
        masks = self.predict_object_masks(albedo)
        if self.config.signals:
            relit = add_traffic_light_glow(relit, image, altitude, options.lights * masks.emitters)
        if self.config.keep_borders:
            relit = relit.lerp(resized, make_border_mask(resized))
        return relit, compute_night_weight(altitude) * (1 - masks.signs) if self.config.lamp_cores else None

    def relight(
        self,
        image: Tensor,
        resized: Tensor,
        altitude: Tensor,
        options: InferenceOptions,
        edited: Tensor | None = None,
        albedo: Tensor | None = None,
    ) -> Tensor:
        """`forward`, given `resized`, `image` at the processing resolution, and optionally its padded `albedo`."""
        relit, lamp_strength = self.relight_resized(image, resized, altitude, options, edited, albedo)
        if not self.config.guided:
            return resize_bicubic(relit, image.shape[2:])
        return guided_upsample(relit, resized, image, self.config.color_detail, lamp_strength)

    def forward(
        self, image: Tensor, altitude: Tensor, options: InferenceOptions, edited: Tensor | None = None
    ) -> Tensor:
        """Relight `image` to `altitude` (B,), at its own size. `edited` is a modified `estimate_albedo(image)`."""
        return self.relight(image, self.resize_to_processing_resolution(image), altitude, options, edited)
