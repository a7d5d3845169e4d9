"""One phase of gradient steps that resumes from its saved state."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import Dataset

from helios.models.checkpoint import read_tensors, write_tensors
from helios.training.config import OptimizerConfig, TrainerConfig
from helios.training.optimizer import TrainingOptimizer
from helios.training.trainer import Trainer, build_accelerator


def fit_or_resume(
    loss_module: nn.Module,
    dataset: Dataset,
    groups: list[dict[str, Any]],
    settings: OptimizerConfig,
    config: TrainerConfig,
    seed: list[int],
    state_path: Path,
    save_model: Callable[[Accelerator], dict[str, float]],
    phase_count: int = 1,
) -> None:
    """Train the parameter `groups` of `loss_module` from the state at `state_path`, if there is one.

    `save_model` is called with the EMA weights at each checkpoint, and returns validation scores. The phase gets an
    equal part of `config.minutes` with `phase_count` - 1 others.
    """
    state = read_tensors(state_path, "run") if state_path.exists() else {"position": torch.tensor([0, 0])}
    is_finished, start_step = state["position"].tolist()
    if is_finished:
        return
    tensors: dict[str, torch.Tensor] = {key: x for key, x in loss_module.named_parameters() if x.requires_grad}
    for prefix, module in loss_module.named_modules():
        if isinstance(module, nn.BatchNorm2d) and any(x.requires_grad for x in module.parameters()):
            tensors |= dict(module.named_buffers(prefix))
    if start_step:
        loss_module.load_state_dict({key: state[key] for key in tensors}, strict=False)
    accelerator, budget_seconds = build_accelerator(config), 60 * (config.minutes or math.inf) / phase_count
    optimizer = TrainingOptimizer(accelerator, settings, groups, start_step, budget_seconds)
    optimizer.load_state_dict(state)

    def save_checkpoint() -> dict[str, float]:
        with optimizer.use_ema_weights():
            scores = save_model(accelerator)
        position = torch.tensor([optimizer.progress == 1, optimizer.step_index])
        write_tensors(state_path, tensors | optimizer.state_dict() | {"position": position}, "run")
        return scores

    Trainer(loss_module, dataset, optimizer, config, seed, state_path.parent).fit(save_checkpoint)
    loss_module.zero_grad()
    accelerator.free_memory()
