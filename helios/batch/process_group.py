"""The processes that `torchrun` started. They exchange only Python objects, so they use Gloo on any device."""

import os
from collections.abc import Callable


class ProcessGroup:
    """A single process imports nothing."""

    def __init__(self) -> None:
        self.size, self.rank, self.local_rank = int(os.environ.get("WORLD_SIZE", "1")), 0, 0
        if self.size > 1:
            from helios.core import distributed

            self.collectives, state = distributed, distributed.get_distributed_state(cpu=True)
            self.rank, self.local_rank = state.process_index, int(os.environ.get("LOCAL_RANK", "0"))

    def choose_device(self, device: str | None) -> str | None:
        """Spread the processes of one machine over its GPUs, unless `device` names one device."""
        if self.size == 1 or device not in (None, "cuda"):
            return device
        import torch

        return f"cuda:{self.local_rank % torch.cuda.device_count()}" if torch.cuda.is_available() else device

    def get_shard[T](self, items: list[T]) -> list[T]:
        """Return a contiguous shard, which keeps the frames of a clip together."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def all_gather[T](self, value: T) -> list[T]:
        return self.collectives.all_gather_object(value) if self.size > 1 else [value]

    def run_on_main[T](self, function: Callable[[], T]) -> T:
        return self.collectives.run_on_main_process(function) if self.size > 1 else function()
