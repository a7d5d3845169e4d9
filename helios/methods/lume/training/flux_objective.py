"""The flow-matching loss of one LoRA."""

from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers.training_utils import cast_training_params
from torch import Tensor, nn

from helios.core.serialization import write_versioned_json
from helios.methods.lume.flux import FluxModel, arrange_casting_slots, make_lora_config, shift_time
from helios.methods.lume.training.rendered_scenes import CastingSample, PaletteSample
from helios.models.directory import CONFIG_NAME
from helios.models.ops import encode_srgb


class FluxObjective(nn.Module):
    """Trains the adapter `name`: a new one of `rank`, or the one in `initial_directory`."""

    def __init__(self, model: FluxModel, name: str, rank: int, initial_directory: Path | None) -> None:
        super().__init__()
        self.model, self.name = model, name
        if initial_directory:
            model.load_adapter(name, initial_directory)
        else:
            model.transformer.add_adapter(make_lora_config(rank), name)
        model.transformer.set_adapter(name)
        cast_training_params(model.transformer)

    def forward(self, batch: CastingSample | PaletteSample) -> tuple[Tensor, dict[str, Tensor]]:
        """All targets of a sample are noised to the same time, and the loss is on the first: the active view."""
        encode, config = self.model.encode_images, self.model.config
        is_casting = isinstance(batch, CastingSample)
        targets = encode(batch.target if isinstance(batch, CastingSample) else batch.palette)
        noise, time = torch.randn_like(targets), torch.rand(len(targets), device=targets.device)
        time = shift_time(time, targets, config.casting_steps if is_casting else config.palette_steps)
        latents = torch.lerp(targets, noise, time.view(-1, 1, 1, 1, 1)).unbind(1)
        if isinstance(batch, CastingSample):
            lighting_map, palette = encode(encode_srgb(batch.lighting_map[:, 0])), encode(batch.palette[:, 0])
            slots = arrange_casting_slots(latents, encode(batch.source).unbind(1), lighting_map, palette.unbind(1))
        else:
            slots = [latents[0], encode(batch.source)]
        loss = F.mse_loss(self.model.predict_velocity(self.name, slots, time), (noise - targets)[:, 0])
        return loss, {"velocity": loss.detach()}

    def save_pretrained(self, directory: Path) -> None:
        self.model.save_adapter(self.name, directory)
        write_versioned_json(directory / CONFIG_NAME, "model", model=self.model.config.model_dump(mode="json"))
