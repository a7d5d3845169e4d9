"""The networks that a stage starts with: from the data, or from an earlier model, whose architecture may be smaller."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from helios.methods.helios.model import HeliosModel
from helios.methods.helios.training.config import TrainingConfig
from helios.methods.helios.training.dataset import load_batch
from helios.methods.helios.training.discriminator import Discriminator
from helios.methods.helios.training.samples import DatasetScan
from helios.methods.helios.training.synthesis import fit_twilight_descriptors
from helios.models.checkpoint import load_state_dict_checked, read_tensors
from helios.models.ops import normalize_image

CALIBRATION_FRAME_COUNT = 64
BOX_HEAD_WEIGHT, GAIN_DECODER_WEIGHT = "estimator.box_head.weight", "decoder.gain.head.weight"
ESTIMATOR_OUTPUT, CONTROLNET_INPUT = "estimator.fine.1.", "denoiser.controlnet.controlnet_cond_embedding.conv_in.weight"
FOURTH_LEVEL_PREFIXES, POOLED_PREFIX = ("resnet.norms.3.", "resnet.local.2."), "resnet.pooled.0."


def extend_state_dict(stored: dict[str, Tensor], model: HeliosModel) -> dict[str, Tensor]:
    """Give `stored` the scene features and the gain decoder of `model` that it lacks, with their initial weights.

    The ControlNet's weights for the new features are 0, so the albedo and the denoiser's output do not change.
    """
    initial, state = model.state_dict(), dict(stored)
    if GAIN_DECODER_WEIGHT in initial.keys() - stored:
        state = {re.sub(r"^decoder\.", "decoder.detail.", name): x for name, x in stored.items()}
        state |= {name: x for name, x in initial.items() if name.startswith("decoder.gain.")}
    if BOX_HEAD_WEIGHT in initial.keys() - stored:
        albedo_count = 3 * model.denoiser.unshuffle_factor**2
        for name, x in initial.items():
            if name.startswith("estimator.box_head."):
                state[name] = x
            elif name.startswith(ESTIMATOR_OUTPUT) and name in stored and stored[name].shape[1:] == x.shape[1:]:
                state[name] = torch.cat([stored[name], x[len(stored[name]) :]])
            elif name == CONTROLNET_INPUT and name in stored and len(stored[name]) == len(x):
                zeros = torch.zeros_like(x[:, stored[name].shape[1] :])
                state[name] = torch.cat([stored[name][:, :albedo_count], zeros, stored[name][:, albedo_count:]], 1)
    return state


def load_discriminator_heads(discriminator: Discriminator, path: Path) -> None:
    """Load the heads at `path`. The ViT's may be missing, and so may the ResNet's fourth level on either side."""
    stored, initial = read_tensors(path), discriminator.heads.state_dict()
    if any(name.startswith(FOURTH_LEVEL_PREFIXES) for name in stored.keys() ^ initial):
        stored = {name: x for name, x in stored.items() if not name.startswith(POOLED_PREFIX)}  # it reads every level
    optional = ["vit.", "objectness.", POOLED_PREFIX, *FOURTH_LEVEL_PREFIXES]
    load_state_dict_checked(discriminator.heads, stored, path, optional)


@torch.no_grad()
def build_networks(
    config: TrainingConfig, scan: DatasetScan, weights_path: Path | None, heads_path: Path | None
) -> tuple[HeliosModel, Discriminator]:
    """Load the model and the discriminator from their files or, without one, initialize them from the data."""
    torch.manual_seed(config.seed)
    model, discriminator = HeliosModel(config.model, config.pretrained and not weights_path), Discriminator(config)
    if weights_path:
        model.load_finetuned_state_dict(extend_state_dict(read_tensors(weights_path), model), weights_path)
    scanned = ~scan.descriptors[:, 0].isnan()
    indices = np.random.default_rng(config.seed).permutation(np.flatnonzero(scanned))[:CALIBRATION_FRAME_COUNT]
    batch = load_batch([scan.samples[index] for index in indices], config.model)
    frames = normalize_image(batch.image)
    if model.backbone:
        features = model.backbone(frames)
        discriminator.heads.resnet.norms.fit(discriminator.extract_resnet_features(frames, features))
        if not weights_path:
            model.estimator.norms.fit(features)
    if config.observer:
        discriminator.heads.vit.norms.fit(discriminator.vit(frames))
    if heads_path:
        load_discriminator_heads(discriminator, heads_path)
    altitudes = torch.tensor([sample.altitude for sample in scan.samples])
    model.denoiser.lighting_embedding.fit_descriptor_table(altitudes[scanned], scan.descriptors[scanned])
    if any(phase.kind == "paired" and phase.losses.superposition for phase in config.albedo.values()):
        fit_twilight_descriptors(model.denoiser.lighting_embedding.descriptor_table, frames, batch.altitude)
    return model, discriminator
