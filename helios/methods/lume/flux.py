"""The paper's model: five LoRAs on Flux.2 Klein, with asymmetric multi-view conditioning and joint sampling.

A latent is (B, C, H / 16, W / 16), with one token for each position.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from diffusers import Flux2KleinPipeline
from diffusers.pipelines.flux2.pipeline_flux2_klein import compute_empirical_mu
from torch import Tensor, nn

from helios.core.errors import HeliosError, require_extra
from helios.methods.lume.config import LORA_PATHS, PALETTE_DIRECTIONS, VIEW_COUNT, FluxConfig
from helios.models.checkpoint import read_tensors, wrap_load_errors, write_tensors
from helios.models.ops import encode_srgb

with require_extra("lights"):
    from peft import LoraConfig, get_peft_model_state_dict

PROMPTS = {name: f"light from the {name}" for name in PALETTE_DIRECTIONS} | {"casting": "Turn it to photo"}
PALETTE_SEED = 1000  # the authors' seed, for every view
SLOT_STRIDE = 10  # between the first position coordinates of successive slots
LORA_PREFIX = re.compile(r"^(model\.diffusion_model|diffusion_model|base_model\.model|transformer)\.")
LORA_TARGETS = (  # a pattern, because `to_out` is a list in double blocks and a layer in single blocks
    r"transformer_blocks\.\d+\.(attn\.(to_[qkv]|to_out\.0|add_[qkv]_proj|to_add_out)|ff(_context)?\.linear_(in|out))"
    r"|single_transformer_blocks\.\d+\.attn\.(to_qkv_mlp_proj|to_out)"
)


def make_lora_config(rank: int) -> LoraConfig:
    return LoraConfig(r=rank, lora_alpha=rank, target_modules=LORA_TARGETS)


def arrange_casting_slots(
    latents: Sequence[Tensor], sources: Sequence[Tensor], lighting_map: Tensor, palette: Sequence[Tensor]
) -> list[Tensor]:
    """Return the 13 slots. The active view is first in `latents` and `sources`, and only it has a map and a palette."""
    return [latents[0], lighting_map, sources[0], *latents[1:], *sources[1:], *palette]


def predict_velocity(transformer: nn.Module, slots: Sequence[Tensor], time: Tensor, prompt_embeds: Tensor) -> Tensor:
    """Return the velocity of `slots[0]` at `time` (B,) in 0..1. The token ids are (10 × slot, row, column, 0)."""
    batch_size, _, height, width = slots[0].shape
    ranges = (torch.arange(count, device=time.device) for count in (len(slots), height, width, 1))
    image_ids = torch.cartesian_prod(SLOT_STRIDE * next(ranges), *ranges)
    velocity = transformer(
        hidden_states=torch.cat([slot.flatten(2).mT for slot in slots], 1).to(prompt_embeds.dtype),
        encoder_hidden_states=prompt_embeds.expand(batch_size, -1, -1),
        timestep=time,
        img_ids=image_ids,
        txt_ids=Flux2KleinPipeline._prepare_text_ids(prompt_embeds).to(time.device),
    ).sample
    return velocity[:, : height * width].mT.reshape(slots[0].shape).float()


def shift_time(time: Tensor, latent: Tensor, step_count: int) -> Tensor:
    """Apply Flux.2's timestep shift for the token count of one view, not of the whole sequence."""
    shift = np.exp(compute_empirical_mu(latent.shape[-2] * latent.shape[-1], step_count)).item()
    return shift * time / (1 + (shift - 1) * time)


def sample_jointly(predict: Callable[[Tensor, int, Tensor], Tensor], latents: Tensor, step_count: int) -> Tensor:
    """Integrate the noise `latents` (V, 1, C, h, w) from time 1 to 0 with Euler steps.

    `predict(latents, index, time)` returns one view's velocity. Every view is predicted before any is updated.
    """
    times = shift_time(torch.linspace(1, 0, step_count + 1, device=latents.device), latents, step_count)
    for time, increment in zip(times[:-1, None], times.diff(), strict=True):
        latents = latents + increment * torch.stack([predict(latents, index, time) for index in range(len(latents))])
    return latents


def select_partners(view_count: int, seed: int) -> list[list[int]]:
    """Return each view's index, followed by those of `VIEW_COUNT` − 1 random other views."""
    rng, indices = np.random.default_rng(seed), np.arange(view_count)
    return [[i, *sorted(rng.choice(np.delete(indices, i), VIEW_COUNT - 1, False).tolist())] for i in range(view_count)]


class FluxModel(nn.Module):
    """The frozen base model, whose adapters have the names in `LORA_PATHS`. Images are sRGB in 0..1."""

    def __init__(self, config: FluxConfig, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        with wrap_load_errors("Flux.2 Klein", config.base):
            pipeline = Flux2KleinPipeline.from_pretrained(config.base, dtype=dtype)
        with torch.no_grad():  # the prompts are fixed, so the text encoder is not kept
            pipeline.text_encoder.to(device)
            self.prompt_embeds = {name: pipeline.encode_prompt(text, device)[0] for name, text in PROMPTS.items()}
            pipeline.text_encoder = None
        self.config, self.transformer, self.vae = config, pipeline.transformer, pipeline.vae
        self.requires_grad_(False).to(device)

    def load_adapter(self, name: str, directory: Path) -> None:
        """Load a LoRA whose keys name diffusers' layers, or ComfyUI's with fused qkv, as the authors' script does.

        Unlike diffusers, that script ignores `.alpha`, and does not swap the final layer's scale and shift.
        """
        path, layers = directory / LORA_PATHS[name], dict(self.transformer.named_modules())
        tensors, comfy_tensors = {}, {}
        for key, tensor in read_tensors(path).items():
            key = LORA_PREFIX.sub("", key).replace(".default.", ".")
            key = key.replace("final_layer.adaLN_modulation.1.", "norm_out.linear.")
            if key.partition(".lora_")[0] in layers:
                tensors[f"transformer.{key.replace('lora_down', 'lora_A').replace('lora_up', 'lora_B')}"] = tensor
            elif not key.endswith(".alpha"):
                comfy_tensors[f"diffusion_model.{key}"] = tensor
        with wrap_load_errors("a LoRA", str(path)):
            tensors |= Flux2KleinPipeline.lora_state_dict(comfy_tensors) if comfy_tensors else {}
            if unknown := {key.removeprefix("transformer.").partition(".lora_")[0] for key in tensors} - layers.keys():
                raise HeliosError(f"{path} is not a LoRA of {self.config.base}, which has no layer {min(unknown)}")
            self.transformer.load_lora_adapter(tensors, adapter_name=name)

    def save_adapter(self, name: str, directory: Path) -> None:
        write_tensors(directory / LORA_PATHS[name], get_peft_model_state_dict(self.transformer, adapter_name=name))

    def get_latent_statistics(self) -> tuple[Tensor, Tensor]:
        variance = self.vae.bn.running_var + self.vae.config.batch_norm_eps
        return self.vae.bn.running_mean[:, None, None], variance.sqrt()[:, None, None]

    @torch.no_grad()
    def encode_images(self, images: Tensor) -> Tensor:
        """Return the latents of `images` (..., 3, H, W), which are encoded one by one to bound the memory."""
        pixels = (2 * images.clamp(0, 1) - 1).reshape(-1, 1, *images.shape[-3:]).to(self.vae.dtype)
        latents = torch.cat([self.vae.encode(image).latent_dist.mode() for image in pixels])
        mean, std = self.get_latent_statistics()
        return ((nn.functional.pixel_unshuffle(latents, 2) - mean) / std).float().unflatten(0, images.shape[:-3])

    def decode_latent(self, latent: Tensor) -> Tensor:
        mean, std = self.get_latent_statistics()
        image = self.vae.decode(nn.functional.pixel_shuffle(latent * std + mean, 2).to(self.vae.dtype)).sample
        return (image.float() / 2 + 0.5).clamp(0, 1)

    def predict_velocity(self, name: str, slots: Sequence[Tensor], time: Tensor) -> Tensor:
        """Run the active adapter with the prompt of the adapter `name`."""
        return predict_velocity(self.transformer, slots, time, self.prompt_embeds[name])

    def sample_palette_images(self, name: str, sources: Tensor) -> Tensor:
        """Return (V, 1, 3, H, W): each of the latents `sources` (V, 1, C, h, w), lit from the direction `name`."""
        self.transformer.set_adapter(name)
        noise = torch.randn(sources.shape[1:], generator=torch.Generator().manual_seed(PALETTE_SEED)).to(sources)
        latents = sample_jointly(
            lambda latents, index, time: self.predict_velocity(name, [latents[index], sources[index]], time),
            noise.expand_as(sources),
            self.config.palette_steps,
        )
        return torch.stack([self.decode_latent(latent) for latent in latents])

    def forward(self, source: Tensor, lighting_map: Tensor, seed: int) -> Tensor:
        """Run both stages on `source` and the linear `lighting_map`, each (V, 3, H, W), and return (V, 3, H, W)."""
        sources, maps = self.encode_images(source[:, None]), self.encode_images(encode_srgb(lighting_map[:, None]))
        palette = [self.encode_images(self.sample_palette_images(name, sources)) for name in PALETTE_DIRECTIONS]
        groups = select_partners(len(source), seed)
        self.transformer.set_adapter("casting")

        def predict(latents: Tensor, index: int, time: Tensor) -> Tensor:
            group, references = groups[index], [images[index] for images in palette]
            slots = arrange_casting_slots(latents[group].unbind(), sources[group].unbind(), maps[index], references)
            return self.predict_velocity("casting", slots, time)

        noise = torch.randn(sources.shape, generator=torch.Generator().manual_seed(seed)).to(sources)
        return torch.cat([self.decode_latent(x) for x in sample_jointly(predict, noise, self.config.casting_steps)])
