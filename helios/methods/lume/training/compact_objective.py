"""The compact model's loss, for either stage."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.methods.lume.compact import CompactModel
from helios.methods.lume.training.rendered_scenes import CastingSample, PaletteSample
from helios.models.checkpoint import save_model

HUBER_THRESHOLD = 0.05


class CompactObjective(nn.Module):
    """Regresses sRGB pixels, and trains only the network that `phase` names."""

    def __init__(self, model: CompactModel, phase: str) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        model.get_submodule(phase).requires_grad_(True)

    def forward(self, batch: CastingSample | PaletteSample) -> tuple[Tensor, dict[str, Tensor]]:
        if isinstance(batch, CastingSample):
            prediction, target = self.model(batch.source, batch.lighting_map), batch.target
        else:
            prediction, target = self.model.predict_palette(batch.source[:, None])[:, 0], batch.palette
        prediction = torch.where(target > 0.999, prediction.clamp(max=1), prediction)  # the target is clipped
        loss = F.smooth_l1_loss(prediction, target, beta=HUBER_THRESHOLD)
        return loss, {"pixels": loss.detach()}

    def save_pretrained(self, directory: Path) -> None:
        save_model(directory, self.model.config, self.model.state_dict())
