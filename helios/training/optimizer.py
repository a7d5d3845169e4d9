"""AdamW with its learning-rate schedule, gradient clipping, and an exponential moving average (EMA) of the weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn

from helios.training.config import OptimizerConfig

WARMUP_STEPS = 20
MAX_GRADIENT_NORM = 5
FINAL_LR_FACTOR = 0.05


class TrainingOptimizer:
    """`groups` are torch parameter groups, with `config` as their defaults. The EMA covers those with `ema: True`.

    The phase ends after `config.steps`, or when the caller has advanced `elapsed_seconds` to `budget_seconds`.
    """

    def __init__(
        self,
        accelerator: Accelerator,
        config: OptimizerConfig,
        groups: list[dict[str, Any]],
        start_step: int = 0,
        budget_seconds: float = math.inf,
    ) -> None:
        self.accelerator, self.config, self.step_index = accelerator, config, start_step
        self.budget_seconds, self.elapsed_seconds = budget_seconds, 0.0
        self.adam = torch.optim.AdamW(groups, config.learning_rate, config.betas, 1e-8, config.weight_decay, fused=True)
        self.lr_scheduler = LambdaLR(self.adam, lambda _: self.compute_lr_factor())
        self.prepared = accelerator.prepare(self.adam)
        self.averaged = [x for group in groups if group.get("ema") and config.average > 1 for x in group["params"]]
        self.ema = [parameter.detach().clone() for parameter in self.averaged]

    @property
    def progress(self) -> float:
        """The fraction of the phase that is done."""
        return min(max(self.step_index / self.config.steps, self.elapsed_seconds / self.budget_seconds), 1)

    def compute_lr_factor(self) -> float:
        """Return the factor of linear warmup and, over the last `config.decay` of the phase, of linear decay."""
        remaining = (1 - self.progress) / self.config.decay if self.config.decay else 1
        return min((self.step_index + 1) / WARMUP_STEPS, 1, FINAL_LR_FACTOR + (1 - FINAL_LR_FACTOR) * remaining)

    def step(self) -> Tensor:
        """Apply the gradients, and return whether they were finite. In fp16 an overflow only skips the update."""
        self.accelerator.unscale_gradients(self.prepared)
        norms = [nn.utils.clip_grad_norm_(x["params"], MAX_GRADIENT_NORM, foreach=True) for x in self.adam.param_groups]
        self.prepared.step()
        if self.ema:
            decay = 1 - 1 / min(self.config.average, 1 + self.step_index / 10)
            get_ema_multi_avg_fn(decay)(self.ema, self.averaged, None)
        self.step_index += 1
        self.lr_scheduler.step()
        return sum(norms[1:], norms[0]).isfinite() | (self.accelerator.scaler is not None)

    def swap_ema_weights(self) -> None:
        """Exchange the model's weights with their EMA."""
        for parameter, average in zip(self.averaged, self.ema, strict=True):
            current = parameter.detach().clone()
            parameter.detach().copy_(average)
            average.copy_(current)

    @contextmanager
    def use_ema_weights(self) -> Iterator[None]:
        """Give the model its EMA weights within the block."""
        self.swap_ema_weights()
        yield
        self.swap_ema_weights()

    def state_dict(self) -> dict[str, Tensor]:
        """Return a flat mapping for safetensors. Parameters are identified by their index over all groups."""
        moments, scaler = self.adam.state_dict()["state"], self.accelerator.scaler
        state = {f"adam.{index}.{name}": value for index, named in moments.items() for name, value in named.items()}
        state |= {f"scaler.{name}": torch.tensor(x) for name, x in (scaler.state_dict() if scaler else {}).items()}
        state["elapsed_seconds"] = torch.tensor(self.elapsed_seconds)
        return state | {f"ema.{index}": value for index, value in enumerate(self.ema)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Invert `state_dict`. Other keys are ignored."""
        parameters = [parameter for group in self.adam.param_groups for parameter in group["params"]]
        for key, value in state.items():
            match key.split("."):
                case ["scaler", name] if scaler := self.accelerator.scaler:
                    scaler.load_state_dict(scaler.state_dict() | {name: value.item()})
                case ["elapsed_seconds"]:
                    self.elapsed_seconds = value.item()
                case ["ema", index] if self.ema:
                    self.ema[int(index)].copy_(value)
                case ["adam", index, name]:
                    parameter = parameters[int(index)]  # fused Adam needs each moment in its parameter's memory format
                    moment = torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
                    self.adam.state[parameter][name] = moment
