"""A threaded frame pipeline, in which decoding, the model and encoding overlap in bounded memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import batched, groupby
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from helios.batch.deflicker import TemporalFilter
from helios.batch.object_requests import RequestBuilder, count_boxes
from helios.camera import LowLightCamera
from helios.core.errors import HeliosError
from helios.methods.objects.tracking import ObjectTracker
from helios.relighter import Relighter
from helios.runtime.arguments import compute_chunk_size
from helios.runtime.finishing import finish_frame
from helios.runtime.object_stage import FrameEdits, ObjectRequest, SourceObjects, has_lamps_on
from helios.runtime.threads import get_thread_count, limit_threads

MAX_WORKERS = 8  # more threads only contend for the GIL
MAX_PARALLEL_PIXELS = 9_000_000  # larger frames go through the model one at a time
OUT_OF_MEMORY = re.compile(r"out of memory|(can't|cannot|failed to) allocate|insufficient memory|bad_alloc", re.I)


def is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator, CUDA and OpenCV each report it with their own exception type."""
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


@contextmanager
def wrap_oom_error(path: Path) -> Iterator[None]:
    """Convert an allocation failure within the block to a `HeliosError` that names `path`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, HeliosError) or not is_out_of_memory(error):
            raise
        raise HeliosError(f"{path}: out of memory") from None


class WorkerPool:
    """Threads that divide the model's threads among them: a small network is faster on frames in parallel."""

    def __init__(self, max_workers: int = MAX_WORKERS) -> None:
        self.count = max(min(get_thread_count(), max_workers, MAX_WORKERS), 1)
        self.pool, self.stack = ThreadPoolExecutor(self.count), ExitStack()

    def __enter__(self) -> Self:
        self.stack.enter_context(limit_threads(get_thread_count() // self.count))
        self.stack.callback(self.pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Apply `function` in order, with at most `count` results buffered."""
        return self.pool.map(function, items, buffersize=self.count)


@dataclass
class FrameTask:
    source: np.ndarray  # upright uint8 RGB (H, W, 3)
    altitude: float
    skips_headlamps: bool
    clip: object  # equal for consecutive frames that are deflickered together; None for a still
    context: Any  # for the writer
    request: ObjectRequest  # also holds the sequence and the seed of the other draws
    frame_index: int = 0  # seeds the camera's noise
    tracker: ObjectTracker | None = None  # shared by the frames of a video
    found: SourceObjects | None = None
    edits: FrameEdits | None = None


type Result = tuple[FrameTask, np.ndarray | None]  # uint8 (H, W, 3), or None if memory ran out


@dataclass
class FrameProcessor:
    """Relights and deflickers frames, and then applies what must not be filtered: objects, camera and mask."""

    relighter: Relighter
    options: dict[str, Any]  # keyword arguments of the relighter's call
    requests: RequestBuilder
    keep: np.ndarray | None = None  # bool (H, W), true where the source is kept
    steady: float = 1
    camera: LowLightCamera | None = None
    box_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def process(self, tasks: Iterable[FrameTask], workers: WorkerPool) -> Iterator[Result]:
        """Yield each task with its result, in order."""
        for task, relit in workers.map(self.finish_result, self.relight_and_deflicker(tasks, workers)):
            if task.found:
                self.box_counts += count_boxes(task.request, task.found.detected)
            if relit is not None and self.keep is not None:
                relit = np.where(self.keep[..., None], task.source, relit)
            yield task, relit

    def predict_edits(self, task: FrameTask, relit: np.ndarray) -> FrameEdits | None:
        if not (task.found and (stage := self.relighter.object_stage)):
            return None
        return stage.predict_edits(task.found, relit, task.altitude, self.options["lights"], task.tracker)

    def finish_result(self, result: Result) -> Result:
        task, relit = result
        if relit is not None:
            try:
                edits = task.edits if task.tracker else self.predict_edits(task, relit)
                arguments = task.source, relit, task.altitude, edits, task.request, task.frame_index
                return task, finish_frame(self.relighter.object_stage, self.camera, *arguments)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
        return task, None

    def relight_and_deflicker(self, tasks: Iterable[FrameTask], workers: WorkerPool) -> Iterator[Result]:
        lock, temporal_filter, clip = Lock(), TemporalFilter(), None

        def relight_batch(batch: tuple[FrameTask, ...]) -> list[Result]:
            options = self.options | {"detect": False} | ({"headlamps": False} if batch[0].skips_headlamps else {})
            try:
                with lock if batch[0].source.size > 3 * MAX_PARALLEL_PIXELS else nullcontext():
                    self.find_objects(batch)
                    return list(zip(batch, self.relight_tasks(batch, options), strict=True))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            return [result for task in batch for result in relight_batch((task,))] if batch[1:] else [(batch[0], None)]

        for results in workers.map(relight_batch, self.make_batches(tasks)):
            for task, relit in results:
                if relit is not None and task.clip is not None:
                    if task.clip != clip:
                        temporal_filter, clip = TemporalFilter(self.steady), task.clip
                    relit = temporal_filter(task.source, relit, task.altitude)
                if relit is not None and task.tracker:
                    task.edits = self.predict_edits(task, relit)
                yield task, relit

    def find_objects(self, batch: tuple[FrameTask, ...]) -> None:
        """Set `found` of each task whose lamps are on. The tasks of one source and sequence share it."""
        found: dict[tuple[int, str], SourceObjects] = {}
        for task in batch:
            if (stage := self.relighter.object_stage) and has_lamps_on(task.altitude):
                key = id(task.source), task.request.sequence
                task.found = found[key] = found.get(key) or stage.find_objects(task.source, task.request)

    def relight_tasks(self, batch: tuple[FrameTask, ...], options: dict[str, Any]) -> Iterable[np.ndarray]:
        altitudes, sequences = [task.altitude for task in batch], [task.request.sequence for task in batch]
        if batch[1:] and self.relighter.device_name == "cpu":
            return self.relighter.sweep(batch[0].source, altitudes, sequence=sequences[0], **options)
        return self.relighter(np.stack([task.source for task in batch]), altitudes, sequence=sequences, **options)

    def make_batches(self, tasks: Iterable[FrameTask]) -> Iterator[tuple[FrameTask, ...]]:
        """A GPU gains from any batch. On a CPU a batch is several altitudes of one source, which share its albedo."""
        on_cpu = self.relighter.device_name == "cpu"
        for (shape, *_), group in groupby(
            tasks, lambda x: (x.source.shape, x.skips_headlamps, on_cpu and id(x.source))
        ):
            yield from batched(group, compute_chunk_size(*shape[:2]), strict=False)

    def check_size(self, source: np.ndarray) -> None:
        if self.keep is not None and self.keep.shape != source.shape[:2]:
            sizes = (f"{width}×{height}" for height, width in (source.shape[:2], self.keep.shape))
            raise HeliosError("it is {}, but the --keep mask is {}".format(*sizes))
