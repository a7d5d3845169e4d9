"""The steps of inference as torch modules. They run as they are, or as the graphs that are generated from them.

An image is (H, W, 3): uint8, or float32 in 0..1.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from helios.core.serialization import read_versioned_json
from helios.media.tensors import convert_dtype
from helios.methods.objects.config import DetectorConfig, NetworkConfig
from helios.methods.objects.detector import CenterDetector
from helios.methods.objects.network import ObjectNetwork
from helios.methods.objects.rendering import expose_emission, render_emission, shade_object
from helios.models.checkpoint import load_weights
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME


def to_planes(image: Tensor) -> Tensor:
    return convert_dtype(image.permute(2, 0, 1)[None].contiguous(), torch.float32)


def to_image(planes: Tensor, dtype: torch.dtype) -> Tensor:
    return convert_dtype(planes[0], dtype).permute(1, 2, 0)


class ShadeStep(nn.Module):
    """`shade_object` for one object."""

    def forward(
        self, night: Tensor, day: Tensor, columns: Tensor, rows: Tensor, maps: Tensor, guides: Tensor, colors: Tensor
    ) -> tuple[Tensor]:
        parameters = (x[None] for x in (columns, rows, maps, guides, colors))
        return (to_image(shade_object(to_planes(night), to_planes(day), *parameters), night.dtype),)


class EmitStep(nn.Module):
    """Adds one object's lamps."""

    def forward(self, night: Tensor, day: Tensor, columns: Tensor, rows: Tensor, gaussians: Tensor) -> tuple[Tensor]:
        emission = render_emission(to_planes(day), columns[None], rows[None], gaussians[None])
        return (to_image(expose_emission(to_planes(night), emission), night.dtype),)


class DetectStep(nn.Module):
    """Maps a uint8 image to scores, which are 0 except at local maxima, and to boxes. Both are (4, h × w)."""

    def __init__(self, detector: CenterDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits, boxes = self.detector(image.permute(2, 0, 1)[None].float())
        scores = logits.sigmoid() * (logits == F.max_pool2d(logits, 3, 1, 1))
        return scores[0].flatten(1), boxes[0].flatten(1)


def load_step(name: str, directory: Path) -> nn.Module:
    """Return the step `name` in eval mode. `directory` holds its network, if it has one."""
    if name in ("shade", "emit"):
        return ShadeStep() if name == "shade" else EmitStep()
    values = read_versioned_json(directory / CONFIG_NAME, "model").get("model")
    with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's generator
        network = (
            CenterDetector(DetectorConfig.parse(values, directory / CONFIG_NAME))
            if name == "detect"
            else ObjectNetwork(NetworkConfig.parse(values, directory / CONFIG_NAME))
        )
    load_weights(network, directory / WEIGHTS_NAME)
    return (DetectStep(network) if isinstance(network, CenterDetector) else network).eval().requires_grad_(False)
