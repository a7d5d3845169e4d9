"""Execution of jobs: decoding, relighting and encoding stills and videos."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from PIL import Image

from helios.batch.deflicker import WARMUP_FRAMES
from helios.batch.frame_processor import FrameProcessor, FrameTask, Result, WorkerPool, wrap_oom_error
from helios.batch.plan import Job
from helios.batch.summary import raise_if_disk_full
from helios.batch.visibility import InvisibleIndices, find_invisible_boxes
from helios.core.errors import HeliosError
from helios.core.files import hash_values, wrap_write_errors
from helios.core.progress import track_progress
from helios.media.images import DecodedImage, encode_image, open_image
from helios.media.transcoder import Transcoder
from helios.media.video import create_video, get_oriented_pixels, is_video, open_video
from helios.methods.objects.tracking import ObjectTracker

type Outcome = tuple[Job, HeliosError | None]
type Reserve = Callable[[Job, InvisibleIndices], AbstractContextManager[Path]]  # yields a temporary file for the result


def group_by_clip(jobs: list[Job]) -> list[Job]:
    """Make the jobs of each clip consecutive, and those of each still that is in no clip."""
    clips = defaultdict[object, list[Job]](list)
    for job in jobs:
        clips[job.clip or job.frame.path].append(job)
    return [job for clip in clips.values() for job in clip]


def add_warmup_frames(ordered: list[Job], pending: set[Job]) -> list[Job]:
    """Return the `pending` jobs, each after the frames of its clip that its temporal filter depends on."""
    needed, remaining = [], 0
    for job, following in zip(reversed(ordered), [None, *reversed(ordered)], strict=False):
        is_same_clip = following and job.clip and job.clip == following.clip
        remaining = WARMUP_FRAMES + 1 if job in pending else remaining - 1 if is_same_clip else 0
        if remaining > 0:
            needed.append(job)
    return needed[::-1]


def relight_video(job: Job, processor: FrameProcessor, workers: WorkerPool, reserve: Reserve) -> None:
    with open_video(job.frame.path) as source, create_video(job.output, lambda _: reserve(job, [])) as output:
        transcoder = Transcoder(source, output, job.output)
        request, tracker = processor.requests.build(job, None), ObjectTracker()

        def decode_tasks() -> Iterator[FrameTask]:
            frames = track_progress(transcoder.decode_frames(), job.frame.path.name, transcoder.input_stream.frames)
            for index, frame in enumerate(frames):
                processor.check_size(pixels := get_oriented_pixels(frame))
                progress = 0 if job.sun.first == job.sun.last else transcoder.get_progress(frame)
                yield FrameTask(
                    pixels, job.sun.interpolate(progress), job.skips_headlamps, job, frame, request, index, tracker
                )

        for task, relit in processor.process(decode_tasks(), workers):
            if relit is None:
                raise MemoryError
            transcoder.write(relit, task.context)
        transcoder.flush()


def relight_stills(
    jobs: list[Job], pending: set[Job], processor: FrameProcessor, workers: WorkerPool, reserve: Reserve
) -> Iterator[Outcome]:
    read_failures = deque[Outcome]()

    def read_tasks(frame_jobs: list[Job]) -> list[FrameTask]:
        path = frame_jobs[0].frame.path
        try:
            with wrap_oom_error(path), open_image(path) as image:
                decoded = DecodedImage.of(image)
                processor.check_size(pixels := np.asarray(decoded.oriented_rgb))
                requests = [processor.requests.build(job, decoded) for job in frame_jobs]
        except HeliosError as error:
            read_failures.extend([(job, error) for job in frame_jobs if job in pending])
            return []
        index = 0 if frame_jobs[0].owner == path else int(hash_values(path.name), 16)  # a photo is as in `Relighter`
        return [
            FrameTask(pixels, job.sun.first, job.skips_headlamps, job.clip, (job, decoded), request, index)
            for job, request in zip(frame_jobs, requests, strict=True)
        ]

    def write_result(result: Result) -> Outcome:
        (job, decoded), relit = result[0].context, result[1]
        try:
            with wrap_oom_error(job.frame.path), wrap_write_errors(job.output):
                if relit is None:
                    raise MemoryError
                content = encode_image(job.output, decoded.with_pixels(Image.fromarray(relit)))
                with reserve(job, find_invisible_boxes(relit, decoded, job.frame)) as temporary_path:
                    temporary_path.write_bytes(content)
        except HeliosError as error:
            return job, raise_if_disk_full(error)
        return job, None

    jobs_by_frame = (list(group) for _, group in groupby(jobs, lambda job: job.frame.path))
    results = processor.process(chain.from_iterable(workers.map(read_tasks, jobs_by_frame)), workers)
    for outcome in workers.map(write_result, (result for result in results if result[0].context[0] in pending)):
        while read_failures:
            yield read_failures.popleft()
        yield outcome
    yield from read_failures


def run_jobs(jobs: list[Job], pending: list[Job], processor: FrameProcessor, reserve: Reserve) -> Iterator[Outcome]:
    """Write the results of `pending`, a subset of `jobs`, which are ordered by `group_by_clip`."""
    videos = [job for job in pending if is_video(job.frame.path)]
    stills = set(pending) - set(videos)
    with WorkerPool(len({job.frame.path for job in stills})) as workers:
        needed = add_warmup_frames([job for job in jobs if not is_video(job.frame.path)], stills)
        yield from track_progress(
            relight_stills(needed, stills, processor, workers, reserve), "relighting", len(stills)
        )
    for job in videos:
        try:
            with wrap_oom_error(job.frame.path), WorkerPool() as workers:
                relight_video(job, processor, workers, reserve)
        except HeliosError as error:
            yield job, raise_if_disk_full(error)
        else:
            yield job, None
