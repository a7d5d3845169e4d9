"""F(z_t, t, θ, a): a UNet with a ControlNet that is given the albedo, never the photograph."""

import torch.nn.functional as F
from diffusers import ControlNetModel, UNet2DConditionModel
from torch import Tensor, nn

from helios.core.errors import HeliosError
from helios.methods.helios.config import Architecture
from helios.methods.helios.lighting import LightingEmbedding
from helios.models.ops import add_coordinate_channels


class Denoiser(nn.Module):
    def __init__(self, config: Architecture, unet: UNet2DConditionModel, stride: int) -> None:
        super().__init__()
        self.control_widths, self.use_coordinates = config.denoiser.control_widths, config.denoiser.coordinates
        # The ControlNet halves its input between `control_widths`. A pixel unshuffle covers the rest of `stride`.
        self.unshuffle_factor = stride // 2 ** (len(self.control_widths) - 1)
        if not self.unshuffle_factor:
            raise HeliosError(f"model.denoiser.control_widths is too long for an autoencoder of stride {stride}")
        self.albedo_channels = 3 + config.estimator.scene_features
        self.lighting_embedding = LightingEmbedding(config.sun, unet.config.cross_attention_dim)
        self.unet = unet
        self.controlnet = self.build_controlnet_from_unet()

    def build_controlnet_from_unet(self) -> ControlNetModel:
        """Return a ControlNet with a copy of the UNet's encoder and zero-initialized outputs."""
        return ControlNetModel.from_unet(
            self.unet,
            conditioning_channels=self.albedo_channels * self.unshuffle_factor**2 + 4 * self.use_coordinates,
            conditioning_embedding_out_channels=self.control_widths,
        )

    def reinitialize_controlnet(self) -> None:
        """Randomize every convolution. Zero convolutions protect a pretrained UNet, and only delay a new one."""
        for layer in self.controlnet.modules():
            if isinstance(layer, nn.Conv2d):
                layer.reset_parameters()

    def forward(self, noisy_sample: Tensor, t: Tensor, condition: Tensor, albedo: Tensor | None) -> Tensor:
        """Return the UNet's raw prediction under the lighting `condition` (B, 10). Without `albedo` it is the prior."""
        tokens = self.lighting_embedding(condition)
        lighting = {"encoder_hidden_states": tokens, "class_labels": tokens.flatten(1), "return_dict": False}
        down = middle = None
        if albedo is not None:
            control = F.pixel_unshuffle(6 * albedo - 3, self.unshuffle_factor)
            control = add_coordinate_channels(control) if self.use_coordinates else control
            down, middle = self.controlnet(noisy_sample, t, controlnet_cond=control, **lighting)
        (prediction,) = self.unet(
            noisy_sample, t, down_block_additional_residuals=down, mid_block_additional_residual=middle, **lighting
        )
        return prediction.float()
