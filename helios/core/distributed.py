"""Collective operations for `accelerate launch` and `torchrun`. Without a launcher, the world size is 1."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from helios.core.errors import HeliosError


def get_distributed_state(cpu: bool = False) -> PartialState:
    """Return accelerate's process state. Its `wait_for_everyone` is the barrier.

    `cpu` on the first call selects Gloo even with a GPU. NCCL needs a GPU for each rank.
    """
    # A rank may wait for hours for another rank's shard.
    return PartialState(cpu=cpu or not torch.cuda.is_available(), timeout=timedelta(days=1))


def shard_items[T](items: Sequence[T]) -> Sequence[T]:
    """Return the strided shard of `items` for this rank."""
    return items[get_distributed_state().process_index :: get_distributed_state().num_processes]


def all_gather_object[T](value: T) -> list[T]:
    """Return every rank's picklable `value`, in rank order."""
    return gather_object([value]) if get_distributed_state().num_processes > 1 else [value]


def run_on_main_process[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0. Every rank waits, then returns its result or raises its `HeliosError` or `OSError`."""
    result: T | HeliosError | OSError | None = None
    if get_distributed_state().is_main_process:
        try:
            result = function()
        except (HeliosError, OSError) as error:
            result = error
    result = all_gather_object(result)[0]
    if isinstance(result, Exception):
        raise result
    return result  # type: ignore[return-value]
