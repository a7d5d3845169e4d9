"""The trainer on a linear regression, which shares no code with any method."""

import itertools
import math
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from helios.training import trainer
from helios.training.config import OptimizerConfig, TrainerConfig
from helios.training.optimizer import TrainingOptimizer
from helios.training.trainer import Trainer, build_accelerator

EXPECTED_WEIGHT = torch.tensor([[2.0, -1.0, 0.5]])


class RegressionBatch(NamedTuple):
    inputs: Tensor
    targets: Tensor


class RegressionDataset(Dataset):
    def __getitem__(self, index):
        inputs = torch.randn(16, 3, generator=torch.Generator().manual_seed(index))
        return RegressionBatch(inputs, inputs @ EXPECTED_WEIGHT.T)


class RegressionLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1, 3))

    def forward(self, batch):
        noisy_inputs = batch.inputs + 0.01 * torch.randn(batch.inputs.shape)
        loss = (noisy_inputs @ self.weight.T - batch.targets).square().mean()
        return loss, {"error": loss.detach()}


def fit_regression(directory, checkpoint=None, budget_seconds=math.inf):
    """Return the final weight, and each checkpoint as (step, weight, optimizer state)."""
    config, module, checkpoints = TrainerConfig(save_every=80), RegressionLoss(), []
    start_step, module.weight.data, state = checkpoint or (0, module.weight.data, {})
    phase = OptimizerConfig(steps=200, accumulate=2, learning_rate=0.05, weight_decay=0, decay=0.5, average=10)
    accelerator = build_accelerator(config)
    module.to(accelerator.device)
    groups = [{"params": [module.weight], "ema": True}]
    optimizer = TrainingOptimizer(accelerator, phase, groups, start_step, budget_seconds)
    optimizer.load_state_dict(state)

    def save_checkpoint():
        state = {name: tensor.clone() for name, tensor in optimizer.state_dict().items()}
        checkpoints.append((optimizer.step_index, module.weight.detach().clone(), state))
        return {}

    Trainer(module, RegressionDataset(), optimizer, config, [0], directory).fit(save_checkpoint)
    return module.weight.detach().cpu(), checkpoints


def test_trainer_fits_a_module_of_no_method(tmp_path):
    weight, checkpoints = fit_regression(tmp_path)
    torch.testing.assert_close(weight, EXPECTED_WEIGHT, atol=0.02, rtol=0)
    assert [step for step, *_ in checkpoints] == [80, 160, 200]


def test_trainer_resumes_from_a_checkpoint_to_the_same_weights(tmp_path):
    expected, checkpoints = fit_regression(tmp_path)
    assert torch.equal(fit_regression(tmp_path, checkpoints[0])[0], expected)


def test_time_budget_ends_the_phase_and_counts_the_time_before_a_resume(tmp_path, monkeypatch):
    clock = itertools.count()  # one second for each reading, which is one for each `LOG_INTERVAL` steps
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    _, checkpoints = fit_regression(tmp_path, budget_seconds=12)
    assert [step for step, *_ in checkpoints] == [80, 120]
    assert [step for step, *_ in fit_regression(tmp_path, checkpoints[0], budget_seconds=12)[1]] == [120]


def test_learning_rate_decays_with_the_clock():
    phase, groups = OptimizerConfig(steps=10**6, decay=0.5), [{"params": [nn.Parameter(torch.zeros(1))]}]
    optimizer, factors = TrainingOptimizer(build_accelerator(TrainerConfig()), phase, groups, 100, 60), []
    for optimizer.elapsed_seconds in (20, 45, 60):
        optimizer.step()
        factors.append(optimizer.adam.param_groups[0]["lr"] / phase.learning_rate)
    assert factors == pytest.approx([1, 0.525, 0.05])
