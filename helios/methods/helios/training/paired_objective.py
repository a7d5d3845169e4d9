"""The loss of a `paired` phase, for one-step models.

The first pass translates each frame to its partner's lighting. Each frame of the second pass has an expected image.
All shapes are static, and nothing is read back to the host.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.data.lighting import MIN_DAY_ALTITUDE
from helios.methods.helios.lighting import extract_condition, tabulate_knots
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.training.config import PairedPhaseConfig
from helios.methods.helios.training.discriminator import Discriminator, DiscriminatorInput
from helios.methods.helios.training.losses import TRANSLATION_LOSSES, Translation, compute_box_loss, sum_terms
from helios.methods.helios.training.pairs import FirstPass, Pairs, build_pairs, draw_frame_indices
from helios.methods.helios.training.resident_dataset import ResidentBatch
from helios.methods.helios.training.synthesis import TWILIGHT_KNOTS
from helios.methods.helios.training.teacher import estimate_classical_albedo
from helios.models.ops import denormalize_image, downsample_2x, normalize_image, resize_bicubic, resize_like

UNRAMPED_TERMS = {"reconstruction", "albedo", "boxes", "distillation", "agreement", "overshoot", "light"}
# From a night, these terms expect scenery that the model invented. An absolute error blurs it.
NIGHT_SOURCE_WEIGHTS = {"superposition": 0.2, "equivariance": 0.2}


class Generated(NamedTuple):
    relit: Tensor  # (B, 3, H, W), normalized
    denoised: Tensor  # (B, 3, H / 2, W / 2), before the detail decoder
    albedo: Tensor  # (B, 3 + scene_features, H / 2, W / 2)


def generate_images(model: HeliosModel, source: Tensor, condition: Tensor, log_edit: Tensor) -> Generated:
    """Relight normalized `source` to `condition` (B, 10), with `log_edit` (B, 3, H, W) applied to its albedo."""
    albedo = model.predict_albedo(source)
    edited = (albedo[:, :3].logit(1e-4) + 2.2 * downsample_2x(log_edit)).sigmoid()
    denoised = model.sample_image(torch.cat([edited, albedo[:, 3:]], 1), condition)
    return Generated(model.decoder(denoised, source), denoised, albedo)


class PairedLoss(nn.Module):
    """Maps a `ResidentBatch` to the weighted sum of the terms, and each term before its weight."""

    twilight_table: Tensor

    def __init__(
        self,
        model: HeliosModel,
        discriminator: Discriminator,
        teacher: HeliosModel | None,
        phase: PairedPhaseConfig,
        batches_per_step: int = 1,
        compile_passes: bool = False,
    ) -> None:
        super().__init__()
        assert discriminator.resnet
        self.model, self.discriminator, self.teacher, self.phase = model, discriminator, teacher, phase
        self.weights = {name: weight for name, weight in phase.losses if weight}
        self.ramp_batches = phase.ramp_steps * batches_per_step
        self.register_buffer("twilight_table", tabulate_knots(TWILIGHT_KNOTS).to(model.device), False)

        def wrap(function: Callable) -> Callable:
            return torch.compile(function, dynamic=False) if compile_passes else function

        self.generate, self.extract_resnet = wrap(generate_images), wrap(discriminator.resnet.forward)
        if phase.losses.needs_vit:
            exact = discriminator.vit
            regularized = exact.copy_with_regularized_gradient() if phase.regularized else exact
            observer, layout = (regularized if name in phase.regularized else exact for name in ("observer", "layout"))
            self.extract_vit = wrap(observer.forward)
            self.extract_layout = None if layout is observer else wrap(layout.forward)
        self.measure_distance, self.measure_translation = (
            wrap(compute_feature_distance),
            wrap(compute_translation_terms),
        )

    def measure_perceptual_error(self, features: list[Tensor], expected: Tensor) -> Tensor:
        """Return the weighted distance between an image's ResNet `features` and those of normalized `expected`."""
        with torch.no_grad():
            expected_features = self.extract_resnet(expected.contiguous())
        norms = self.discriminator.heads.resnet.norms
        return self.phase.losses.perceptual * self.measure_distance(features, expected_features, norms)

    def measure_distillation_error(
        self, image: Tensor, target: Tensor, generated: Generated, features: list[Tensor]
    ) -> Tensor:
        """Compare `generated`, whose ResNet features are `features`, with the teacher's translation of sRGB `image`."""
        frames = slice(self.phase.pairs if self.phase.distil_sources == "night" else 0, None)
        with torch.no_grad():
            source = normalize_image(image[frames]).contiguous()
            relit = self.generate(self.teacher, source, target[frames], torch.zeros_like(source)).relit
        expected = normalize_image(resize_bicubic(denormalize_image(relit), generated.relit.shape[2:]))
        absolute_errors = compute_absolute_errors(Generated(*(x[frames] for x in generated)), expected)
        return absolute_errors.mean() + self.measure_perceptual_error([x[frames] for x in features], expected)

    def observe(self, image: Tensor, altitude: Tensor, offset: Tensor | None) -> DiscriminatorInput:
        """Extract the discriminator's features under instance noise. `offset` is that of the ViT's crop."""
        noisy = image.contiguous() + self.phase.noise * torch.randn(image.shape, device=image.device)
        tokens = [] if offset is None else self.extract_vit(self.discriminator.vit.crop_at_offset(noisy, offset))
        return DiscriminatorInput(noisy, altitude, self.extract_resnet(noisy), tokens)

    def forward(self, batch: ResidentBatch) -> tuple[Tensor, dict[str, Tensor]]:
        model, discriminator, weights, half = self.model, self.discriminator, self.weights, self.phase.pairs
        image = resize_bicubic(batch.image, model.config.size[::-1]).contiguous()  # from the teacher's resolution
        source, box_masks = normalize_image(image), resize_like(batch.box_masks, image)
        own = extract_condition(batch.altitude, source)
        target, daylight = own.roll(half, 0), (batch.altitude >= MIN_DAY_ALTITUDE).float()

        first = self.generate(model, source, target, torch.zeros_like(source))
        relit = denormalize_image(first.relit.detach())
        indices = draw_frame_indices(self.phase.fractions, half, image.device)
        cases = build_pairs(FirstPass(image, relit, box_masks, own, target), indices, self.twilight_table)
        pairs = Pairs(*(torch.cat(field).contiguous() for field in zip(*cases.values(), strict=True)))
        second = self.generate(model, normalize_image(pairs.image), pairs.condition, pairs.log_edit)
        counts = [len(case.image) for case in cases.values()]
        expected = normalize_image(pairs.expected)
        errors = compute_absolute_errors(second, expected).split(counts)
        terms = {
            name: (error * daylight[indices[name]].clamp(min=NIGHT_SOURCE_WEIGHTS.get(name, 1))).mean()
            for name, error in zip(cases, errors, strict=True)
        }
        cycle_features = self.extract_resnet(second.relit[: counts[0]].contiguous())
        terms["cycle"] = terms["cycle"] + self.measure_perceptual_error(cycle_features, expected[: counts[0]])

        # Eq. 7 on day frames, and online distillation: the estimate from a night follows the one from its day.
        label = estimate_classical_albedo(downsample_2x(image[: half - 1]))
        terms["albedo"] = (first.albedo[: half - 1, :3] - label).abs().mean()
        from_real, from_relit = first.albedo.index_select(0, indices["cycle"]), second.albedo[: counts[0]]
        is_day = daylight[indices["cycle"]].view(-1, 1, 1, 1) > 0
        deviation = torch.where(is_day, from_relit - from_real.detach(), from_real - from_relit.detach()).abs()
        terms["invariance"] = deviation[:, :3].mean() + 0.1 * deviation[:, 3:].sum() / deviation[:, :3].numel()
        terms["agreement"] = (downsample_2x(first.relit) - first.denoised).abs().mean()
        if "boxes" in weights:
            terms["boxes"] = compute_box_loss(model.estimator.predict_box_logits(first.albedo), box_masks)  # type: ignore[operator]

        offset, vit_masks = None, box_masks
        if self.phase.losses.needs_vit:  # a new offset at each step keeps the patch grid out of the images
            offset = torch.randint(discriminator.vit.patch_size + 1, (2,), device=image.device)
            vit_masks = discriminator.vit.crop_at_offset(box_masks, offset)
        with torch.no_grad():
            real = self.observe(source, batch.altitude, offset)
        fake = self.observe(first.relit, target[:, 0], offset)
        if self.teacher and "distillation" in weights:
            terms["distillation"] = self.measure_distillation_error(batch.image, target, first, fake.resnet_features)
        names, norms = [name for name in TRANSLATION_LOSSES if name in weights], discriminator.heads.resnet.norms
        content = fake
        if offset is not None and self.extract_layout:
            content = replace(
                fake, vit_features=self.extract_layout(discriminator.vit.crop_at_offset(fake.image, offset))
            )
        terms |= self.measure_translation(names, source, first.relit, target, box_masks, daylight, real, content, norms)
        terms |= discriminator.compute_generator_losses(weights, fake, vit_masks)
        terms = {name: term for name, term in terms.items() if name in weights}

        ramp = ((batch.batch_index + 1) / (self.ramp_batches + 1)).clamp(max=1) ** 2
        loss = sum_terms([weights[name] * (x if name in UNRAMPED_TERMS else ramp * x) for name, x in terms.items()])
        head_terms = discriminator.compute_discriminator_losses(weights, real, fake, vit_masks)
        return sum(head_terms.values(), loss), {name: term.detach() for name, term in (terms | head_terms).items()}


def compute_absolute_errors(generated: Generated, expected: Tensor) -> Tensor:
    """Return each frame's error (B,) against normalized `expected`, before and after the decoder."""
    before = (generated.denoised - downsample_2x(expected)).abs().mean((1, 2, 3))
    return (generated.relit - expected).abs().mean((1, 2, 3)) + 0.5 * before


def compute_feature_distance(features: list[Tensor], expected_features: list[Tensor], norms: nn.Module) -> Tensor:
    """Return the sum of each level's mean cosine distance."""
    levels = zip(norms(features), norms(expected_features), strict=True)
    return sum_terms([1 - F.cosine_similarity(a.float(), b.float(), eps=1e-3).mean() for a, b in levels])


def compute_translation_terms(
    names: list[str],
    source: Tensor,
    relit: Tensor,
    target: Tensor,
    box_masks: Tensor,
    daylight: Tensor,
    real: DiscriminatorInput,
    fake: DiscriminatorInput,
    norms: nn.Module,
) -> dict[str, Tensor]:
    """Return the terms `names` of `TRANSLATION_LOSSES`."""
    resnet_pairs = list(zip(norms(fake.resnet_features), norms(real.resnet_features), strict=True))
    vit_pairs = list(zip(fake.vit_features, real.vit_features, strict=True))
    translation = Translation(source, relit, target, box_masks, daylight, resnet_pairs, vit_pairs)
    return {name: TRANSLATION_LOSSES[name](translation) for name in names}
