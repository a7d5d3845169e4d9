"""The number of CPU threads that one call may use, and work that is sharded over them."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import cv2


def get_thread_count() -> int:
    """Return the lower of OpenCV's thread count and torch's or, before torch is imported, `OMP_NUM_THREADS`."""
    limits = [os.cpu_count() or 1 if "ultralytics" in sys.modules else cv2.getNumThreads()]  # it sets 0
    if get_torch_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        limits.append(get_torch_threads())
    elif (variable := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(variable))
    return max(min(limits), 1)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Set the thread count of OpenCV, and of torch if it is imported, within the block."""
    with ExitStack() as stack:
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(count)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        yield


def run_in_threads[T](function: Callable[[T], None], items: Sequence[T], thread_count: int) -> None:
    """Call `function` on each of `items`, sharded over `thread_count` threads, one of which is the caller's."""
    shard_count = min(thread_count, len(items))

    def run_shard(index: int) -> None:
        for item in items[index::shard_count]:
            function(item)

    with ThreadPoolExecutor(shard_count) as pool:
        other_shards = pool.map(run_shard, range(1, shard_count))
        run_shard(0)
        list(other_shards)
