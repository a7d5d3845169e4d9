"""The training loop, for any loss module and dataset."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, AutocastKwargs, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torch.utils.tensorboard import SummaryWriter

from helios.core.distributed import all_gather_object, get_distributed_state, run_on_main_process
from helios.core.errors import HeliosError
from helios.core.progress import track_progress
from helios.training.config import TrainerConfig
from helios.training.cuda_graph import CudaGraphStep
from helios.training.optimizer import TrainingOptimizer

LOG_INTERVAL = 10  # steps; the host reads values from the device only this often


def build_accelerator(config: TrainerConfig) -> Accelerator:
    """Return an accelerator in `config.precision`, on the device of the distributed state."""
    AcceleratorState._reset_state()  # a singleton, which would keep the precision of an earlier run in this process
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True, gradient_as_bucket_view=True)
    accelerator = Accelerator(
        cpu=get_distributed_state().device.type == "cpu",
        mixed_precision="no" if config.precision == "fp32" else config.precision,
        kwargs_handlers=[ddp, AutocastKwargs(cache_enabled=False)],
    )
    if config.precision == "fp16" and accelerator.device.type == "cpu":  # accelerate would silently use fp32
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")
    return accelerator


def seed_batch(seed: list[int], batch_index: int) -> None:
    """Seed torch from a batch's index, so that a checkpoint needs no generator state."""
    torch.manual_seed(np.random.SeedSequence([*seed, batch_index]).generate_state(1)[0])


@dataclass
class Trainer:
    """Runs one phase of gradient steps.

    Args:
        loss_module: Maps a batch to the loss and a dict of scalar terms to log. It holds every trained module.
        dataset: Maps an index to a whole batch, a named tuple of tensors.
        optimizer: Its `step_index` is the step to start from.
        seed: With a batch's index, it determines all randomness of that batch.
        directory: Receives TensorBoard's events.
        resident: Whether `dataset` makes its batches on the device, and `loss_module` has static shapes and reads
            nothing back to the host. With `config.compile` on one GPU, a step then replays as a CUDA graph.
    """

    loss_module: nn.Module
    dataset: Dataset
    optimizer: TrainingOptimizer
    config: TrainerConfig
    seed: list[int]
    directory: Path
    resident: bool = False

    def __post_init__(self) -> None:
        self.accelerator = self.optimizer.accelerator
        for module in self.loss_module.modules():
            if self.config.checkpointing and hasattr(module, "enable_gradient_checkpointing"):
                module.enable_gradient_checkpointing()  # type: ignore[operator]
        self.loss_module = self.accelerator.prepare(self.loss_module)
        single_batch = self.optimizer.config.accumulate == self.accelerator.num_processes == 1
        on_gpu = self.accelerator.device.type == "cuda"
        use_graph = self.config.compile and self.resident and single_batch and on_gpu and not self.config.checkpointing
        self.graph_step = CudaGraphStep(lambda batch: self.accumulate_gradients(iter([batch]))) if use_graph else None

    def iterate_batches(self) -> Iterator[Any]:
        """Yield this process's batches on the device, each after seeding torch for it. Processes share no index."""
        rank, world_size = self.accelerator.process_index, self.accelerator.num_processes
        per_step = self.optimizer.config.accumulate * world_size
        indices = range(self.optimizer.step_index * per_step + rank, self.optimizer.config.steps * per_step, world_size)
        worker_count = 0 if self.resident else self.config.workers
        loader = iter(DataLoader(self.dataset, batch_size=None, sampler=indices, num_workers=worker_count))
        for index in indices:
            seed_batch(self.seed, index)
            yield send_to_device(next(loader), self.accelerator.device, non_blocking=True)

    def accumulate_gradients(self, batches: Iterator[Any]) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute one step's gradients. Return the sum of the losses, and the last batch's terms."""
        self.optimizer.adam.zero_grad()
        count, losses = self.optimizer.config.accumulate, []
        for remaining in reversed(range(count)):
            with self.accelerator.no_sync(self.loss_module) if remaining else nullcontext():
                loss, terms = self.loss_module(next(batches))
                self.accelerator.backward(loss / count)
            losses.append(loss.detach())
        return torch.stack(losses).sum(), terms

    def fit(self, save_checkpoint: Callable[[], dict[str, float]]) -> None:
        """Train to the end of the phase, which leaves the EMA weights in the model.

        The main process calls `save_checkpoint` every `config.save_every` steps and at the end, but never after a
        loss or a gradient that is not finite: that raises `HeliosError`. It returns validation scores to log.
        """
        optimizer, batches, finite = self.optimizer, self.iterate_batches(), []
        start, steps, name = optimizer.step_index, optimizer.config.steps, self.directory.name
        is_main = self.accelerator.is_main_process
        start_time = time.monotonic() - optimizer.elapsed_seconds
        deadline = start_time + optimizer.budget_seconds
        with SummaryWriter(self.directory, purge_step=start + 1) if is_main else nullcontext() as writer:
            for step in track_progress(range(start + 1, steps + 1), name, steps, start, deadline):
                loss, terms = self.graph_step(next(batches)) if self.graph_step else self.accumulate_gradients(batches)
                finite.append(loss.isfinite() & optimizer.step())
                if step % LOG_INTERVAL and step % self.config.save_every and step < steps:
                    continue
                flags = np.all(all_gather_object(torch.stack(finite).tolist()), axis=0)
                if not flags.all():
                    raise HeliosError(
                        f"the loss is not finite at step {step - len(flags) + flags.argmin()} of {name}. The last "
                        "saved weights are kept: continue with --init RUN, a new --out and a lower learning_rate"
                    )
                finite.clear()
                optimizer.elapsed_seconds = max(all_gather_object(time.monotonic() - start_time))
                scalars: dict[str, Tensor | float] = {f"loss/{term}": value for term, value in terms.items()}
                if step % self.config.save_every == 0 or optimizer.progress == 1:
                    scalars |= {f"validation/{key}": x for key, x in run_on_main_process(save_checkpoint).items()}
                if writer:
                    for tag, value in scalars.items():
                        writer.add_scalar(tag, value, step)
                if optimizer.progress == 1:
                    break
        optimizer.swap_ema_weights()
