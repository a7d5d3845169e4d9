"""Replaying a training step's kernels without Python's launch overhead."""

from collections.abc import Callable
from typing import Any

import torch

WARMUP_CALLS = 2  # which compile and autotune, as a capture must not


class CudaGraphStep:
    """Captures `function(batch)` at the first call. Each call replays it, and overwrites the outputs and gradients."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.graph = function, torch.cuda.CUDAGraph()
        self.static_batch: Any = None

    def capture(self, batch: Any) -> None:
        self.static_batch, stream = type(batch)(*(tensor.clone() for tensor in batch)), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_CALLS):
                self.function(self.static_batch)
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs = self.function(self.static_batch)

    def __call__(self, batch: Any) -> Any:
        if self.static_batch is None:
            self.capture(batch)
        for static, tensor in zip(self.static_batch, batch, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        return self.outputs
