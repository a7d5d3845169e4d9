"""The networks of HELIOS as one module, which works on normalized images at the processing resolution."""

from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.core.errors import HeliosError
from helios.core.serialization import read_versioned_json
from helios.methods.helios.albedo import AlbedoEstimator, FpnAlbedoEstimator, IdentityEstimator, UNetAlbedoEstimator
from helios.methods.helios.config import ModelConfig
from helios.methods.helios.denoiser import Denoiser
from helios.methods.helios.detail import BlendDecoder, DetailDecoder, IdentityDecoder
from helios.methods.helios.diffusion_components import build_components, load_base_unet, load_components
from helios.models.autoencoder import Autoencoder
from helios.models.backbone import TimmBackbone
from helios.models.checkpoint import load_state_dict_checked, read_tensors
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME, resolve_model_directory


class HeliosModel(nn.Module):
    """`base_model_prefixes` names the weights that still equal the base model's, and are therefore not saved."""

    def __init__(self, config: ModelConfig, pretrained_backbone: bool = False) -> None:
        super().__init__()
        self.config, self.base_model_prefixes = config, set[str]()
        components = load_components(config.base) if config.base else build_components(config)
        self.autoencoder, unet, self.scheduler = components
        self.backbone = TimmBackbone(config.estimator.trunk, pretrained_backbone) if config.estimator.trunk else None
        self.estimator: AlbedoEstimator
        if self.backbone:
            estimator_class = FpnAlbedoEstimator if config.condition == "albedo" else IdentityEstimator
            self.estimator = estimator_class(config.estimator, self.backbone.channels)
        else:
            self.estimator = UNetAlbedoEstimator(load_base_unet(str(config.base)), self.scheduler)
        self.denoiser = Denoiser(config, unet, self.autoencoder.stride)
        decoder_class = BlendDecoder if config.decoder == "blend" else DetailDecoder
        self.decoder = decoder_class(config.decoder_width) if config.decoder_width else IdentityDecoder()
        if config.base:
            self.base_model_prefixes = {"autoencoder.", "denoiser.unet.", "estimator.unet."}
        else:
            self.denoiser.reinitialize_controlnet()
            self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.scheduler.sqrt_alphas_cumprod.device

    def get_finetuned_state_dict(self) -> dict[str, Tensor]:
        """Return the state dict without the base model's weights."""
        return {
            name: x for name, x in self.state_dict().items() if not name.startswith(tuple(self.base_model_prefixes))
        }

    def load_finetuned_state_dict(self, state_dict: Mapping[str, Tensor], path: Path) -> None:
        """Invert `get_finetuned_state_dict`. `path` names the file in errors."""
        self.base_model_prefixes -= {p for p in self.base_model_prefixes for name in state_dict if name.startswith(p)}
        load_state_dict_checked(self, state_dict, path, self.base_model_prefixes)

    def resolve_num_inference_steps(self, steps: int | None) -> int:
        """Return `steps` if the model was trained for it, or the model's default for None."""
        if steps is not None and steps not in self.config.steps:
            trained = ", ".join(map(str, self.config.steps))
            raise HeliosError(f"this model cannot sample in {steps} steps: it was trained for {trained}")
        return steps or self.config.steps[0]

    def downsample(self, source: Tensor) -> Tensor:
        """Resize from the processing resolution to the denoiser's."""
        return F.avg_pool2d(source, self.config.scale)

    def extract_features(self, source: Tensor, autoencoder: Autoencoder | None = None) -> list[Tensor]:
        """Return the estimator's view of `source` (B, 3, H, W): backbone features, or else its latent."""
        if self.backbone:
            return self.backbone(source)
        return [(autoencoder or self.autoencoder).encode(self.downsample(source))]

    def denoise(self, noisy_sample: Tensor, t: Tensor, condition: Tensor, albedo: Tensor | None) -> Tensor:
        """F: return the original latent. `t` is (B,), and `condition` is the lighting (B, 10)."""
        prediction = self.denoiser(noisy_sample, t, condition, albedo)
        return self.scheduler.predict_original_sample(noisy_sample, t, prediction)

    def predict_albedo(self, source: Tensor) -> Tensor:
        """Return the albedo of `source` (B, 3, H, W), then any scene features: (B, C, H / scale, W / scale) in 0..1."""
        features = self.extract_features(source)
        shape, steps = self.estimator.get_sample_shape(source, features), self.config.estimator.steps
        sample = self.scheduler.sample(lambda noisy, t: self.estimator(noisy, t, source, features), shape, steps, 0)
        return self.estimator.decode(sample, self.autoencoder)

    def attach_scene_features(self, label: Tensor, source: Tensor) -> Tensor:
        """Append the scene features of `source`, if the model has any, to its stored albedo `label` (B, 3, h, w)."""
        if not self.config.estimator.scene_features:
            return label
        with torch.no_grad():
            return torch.cat([label, self.predict_albedo(source)[:, 3:]], 1)

    def sample_image(self, albedo: Tensor, condition: Tensor, steps: int | None = None, seed: int = 0) -> Tensor:
        """Return the normalized image of `albedo` under the lighting `condition` (B, 10), at the albedo's size."""
        height, width = (side // self.autoencoder.stride for side in albedo.shape[2:])
        shape, steps = (
            (albedo.shape[0], self.autoencoder.channels, height, width),
            self.resolve_num_inference_steps(steps),
        )
        latent = self.scheduler.sample(lambda noisy, t: self.denoise(noisy, t, condition, albedo), shape, steps, seed)
        return self.autoencoder.decode(latent)


def load_model(name: str | Path) -> HeliosModel:
    """Load anything that `resolve_model_directory` accepts, on the CPU and in eval mode."""
    directory = resolve_model_directory(name)
    record = read_versioned_json(directory / CONFIG_NAME, "model")
    with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's generator
        model = HeliosModel(ModelConfig.parse(record.get("model"), directory / CONFIG_NAME))
    model.load_finetuned_state_dict(read_tensors(directory / WEIGHTS_NAME), directory / WEIGHTS_NAME)
    return model.eval()
