"""The loss of a `train` phase: the paper's Eq. 4, 5 and 7, and the auxiliary terms that have a weight.

In the paper's notation, `source` is x, `relit` is y and `albedo` is a.
"""

import torch
from torch import Tensor, nn

from helios.methods.helios.lighting import extract_condition
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.training.config import TrainPhaseConfig
from helios.methods.helios.training.dataset import Batch
from helios.methods.helios.training.discriminator import Discriminator, DiscriminatorInput
from helios.methods.helios.training.losses import TRANSLATION_LOSSES, Translation, compute_weighted_mean, sum_terms
from helios.models.autoencoder import Autoencoder
from helios.models.ops import normalize_image
from helios.models.scheduler import sample_timesteps

ADVERSARIAL_TERMS = {"critic", "observer", "objects"}


class HeliosLoss(nn.Module):
    """Maps a `Batch` to the weighted sum of the terms, and each term before its weight.

    `autoencoder` encodes the batch's own frames and labels, and may cache them.
    """

    def __init__(
        self, model: HeliosModel, discriminator: Discriminator, phase: TrainPhaseConfig, autoencoder: Autoencoder
    ) -> None:
        super().__init__()
        self.model, self.discriminator, self.phase, self.autoencoder = model, discriminator, phase, autoencoder
        self.weights = {name: weight for name, weight in (*phase.losses, *phase.additions) if weight}
        self.needs_translation_terms = bool(self.weights.keys() & {*TRANSLATION_LOSSES, *ADVERSARIAL_TERMS})
        self.needs_relit_features = bool(self.weights.keys() & {"reestimation", "invariance", "features", "critic"})
        self.needs_relit = self.needs_translation_terms or self.needs_relit_features or "agreement" in self.weights

    def compute_distance(self, a: Tensor, b: Tensor) -> Tensor:
        """Return (B,): the paper's squared error, blended toward the absolute error by `additions.absolute`."""
        return (a - b).square().lerp((a - b).abs(), self.phase.additions.absolute).mean((1, 2, 3))

    def observe(self, image: Tensor, altitude: Tensor, autoencoder: Autoencoder | None = None) -> DiscriminatorInput:
        """Extract features under instance noise, which keeps the denoiser from hiding a signal for the estimator."""
        noisy = image + self.phase.noise * torch.randn(image.shape, device=image.device)
        features = self.model.extract_features(noisy, None if self.phase.noise else autoencoder)
        return DiscriminatorInput(noisy, altitude, features)

    def denoise_albedo(self, sample: Tensor, frames: DiscriminatorInput) -> Tensor:
        """A(a_t, x) at a random timestep. Its gradient reaches only the estimator."""
        t = sample_timesteps([self.model.config.estimator.steps], sample)
        noisy_sample = self.model.scheduler.add_noise(sample.detach(), t)
        return self.model.estimator(
            noisy_sample, t, frames.image.detach(), [x.detach() for x in frames.resnet_features]
        )

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        model, phase, weights, distance, terms = self.model, self.phase, self.weights, self.compute_distance, {}
        source = normalize_image(batch.image)
        latent, own_condition = (
            self.autoencoder.encode(model.downsample(source)),
            extract_condition(batch.altitude, source),
        )
        t = sample_timesteps(model.config.steps, source)
        count = max(round(phase.rebuilt * len(source)), 1)
        first, last = slice(count), slice(-count, None)  # the frames of the shuffled batch for Eq. 4, and for Eq. 5

        def denoise(latent: Tensor, condition: Tensor, albedo: Tensor, frames: slice = slice(None)) -> Tensor:
            noisy_sample = model.scheduler.add_noise(latent[frames], t[frames])
            control = None if phase.condition == "none" else albedo[frames]
            return model.denoise(noisy_sample, t[frames], condition[frames], control)

        use_estimator = phase.condition == "estimator"
        albedo = batch.albedo if use_estimator else model.attach_scene_features(batch.albedo, source)
        if use_estimator or weights.keys() & {"albedo", "invariance", "reestimation"}:
            albedo_sample = label = model.estimator.encode(albedo, self.autoencoder)
        if use_estimator:
            real = self.observe(source, batch.altitude, self.autoencoder)
            albedo_sample = self.denoise_albedo(label, real)
            albedo = model.estimator.decode(albedo_sample, self.autoencoder)

        if "reconstruction" in weights or "detail" in weights:  # Eq. 4
            reconstructed = denoise(latent, own_condition, albedo, first)
            terms["reconstruction"] = distance(reconstructed, latent[first]).mean()

        if "cycle" in weights or self.needs_relit:
            translated = denoise(latent, batch.target_condition, albedo)
        if self.needs_relit or ("cycle" in weights and "detail" in weights):
            denoised = model.autoencoder.decode(translated)
            relit = model.decoder(denoised, source)
            terms["agreement"] = distance(model.downsample(relit), denoised).mean()
            fake = DiscriminatorInput(relit, batch.target_condition[:, 0])
        if self.needs_relit_features:
            fake = self.observe(relit, fake.altitude)
        if "invariance" in weights or "reestimation" in weights:  # online distillation: A(y) matches A(x)
            reestimate = self.denoise_albedo(albedo_sample, fake)
            terms["invariance"] = distance(reestimate / 2, albedo_sample.detach() / 2).mean()
            albedo = albedo.lerp(model.estimator.decode(reestimate, self.autoencoder), phase.additions.reestimation)

        if "cycle" in weights:  # Eq. 5. Without the detach, the first pass is rewarded for not translating.
            cycled = denoise(translated.detach(), own_condition, albedo, last)
            terms["cycle"] = distance(cycled, latent[last]).mean()

        if not use_estimator and ("albedo" in weights or self.needs_translation_terms):
            real = self.observe(source, batch.altitude, self.autoencoder)
        if "albedo" in weights:  # Eq. 7, on labels made by day. Halving maps samples to a range of 1.
            estimate = albedo_sample if use_estimator else self.denoise_albedo(label, real)
            terms["albedo"] = compute_weighted_mean(
                distance(estimate[:, : label.shape[1]] / 2, label / 2), batch.daylight
            )

        if "detail" in weights:  # Eq. 4 and Eq. 5 again, after the detail decoder
            cases = [(reconstructed, source[first], source[first])]
            cases += [(cycled, relit[last].detach(), source[last])] if "cycle" in weights else []
            latents, guides, expected = map(torch.cat, zip(*cases, strict=True))
            terms["detail"] = distance(model.decoder(model.autoencoder.decode(latents), guides), expected).mean()

        terms = {name: term for name, term in terms.items() if name in weights}
        if self.needs_translation_terms:
            terms |= self.compute_translation_terms(batch, source, relit, real, fake)
        loss = sum_terms([weights.get(name, 1) * term for name, term in terms.items()])
        return loss, {name: term.detach() for name, term in terms.items()}

    def compute_translation_terms(
        self, batch: Batch, source: Tensor, relit: Tensor, real: DiscriminatorInput, fake: DiscriminatorInput
    ) -> dict[str, Tensor]:
        """Return the terms of `TRANSLATION_LOSSES`, the generator's adversarial terms, and the discriminator's."""
        discriminator, weights, box_masks, resnet_pairs = self.discriminator, self.weights, batch.box_masks, []
        if "features" in weights:
            norms = self.model.estimator.norms
            resnet_pairs = list(zip(norms(fake.resnet_features), norms(real.resnet_features), strict=True))
        if "critic" in weights:
            for frames in (fake, real):
                frames.resnet_features = discriminator.extract_resnet_features(frames.image, frames.resnet_features)
        if self.phase.additions.needs_vit:  # a new offset at each step keeps the patch grid out of the images
            vit = discriminator.vit
            offset = torch.randint(vit.patch_size + 1, (2,), device=source.device)
            real.vit_features, fake.vit_features = (vit(vit.crop_at_offset(x, offset)) for x in (source, relit))
            box_masks = vit.crop_at_offset(box_masks, offset)
        vit_pairs = list(zip(fake.vit_features, real.vit_features, strict=True))
        translation = Translation(
            source, relit, batch.target_condition, batch.box_masks, batch.daylight, resnet_pairs, vit_pairs
        )
        terms = {name: compute(translation) for name, compute in TRANSLATION_LOSSES.items() if name in weights}
        terms |= discriminator.compute_generator_losses(weights, fake, box_masks)
        return terms | discriminator.compute_discriminator_losses(weights, real, fake, box_masks)
