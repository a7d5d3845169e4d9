"""The result that each input file gets, and its path. Nothing is written until the whole plan is known."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode
from typing import Any

from PIL import Image

from helios.batch.altitudes import AltitudeRange, parse_altitude_ranges
from helios.batch.inputs import InputDataset, is_dataset, read_input_datasets
from helios.batch.label_checks import check_label_files
from helios.batch.options import BatchOptions
from helios.batch.settings import read_stored_settings
from helios.batch.summary import LEFT_OUT, RunSummary
from helios.core.errors import HeliosError
from helios.core.migrations import FORMER_DEFAULT_MODELS
from helios.core.progress import track_progress
from helios.data.dataset import Frame
from helios.data.formats.base import Version
from helios.data.lighting import classify_altitude, estimate_time_of_day
from helios.data.manifest import CARRIED_MANIFEST
from helios.data.references import get_frame_key, make_absolute
from helios.data.sequences import find_non_front_frames, parse_sequence_id
from helios.media.images import WRITERS, is_image, load_image, open_image
from helios.media.video import CONTAINERS, is_video, open_video, read_key_frames
from helios.models.directory import BUNDLED

SAMPLED_KEY_FRAMES = 15  # of a video, for --only


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """One frame or video, relit to one altitude or along one ramp."""

    frame: Frame
    output: Path
    sun: AltitudeRange
    owner: Path  # the input that it belongs to: a directory, a manifest or the file itself
    prefix: str = ""  # what a combined set adds to the file name
    clip: object = None  # equal for stills that are deflickered together
    skips_headlamps: bool = False
    sequence: str = ""  # the key of the draws of variety, a reference and the camera; empty if there are none


@dataclass(eq=False)
class OutputDataset:
    """The mirror of one input dataset in `directory`."""

    source: InputDataset
    directory: Path
    is_combined: bool
    jobs: list[Job] = field(default_factory=list)

    def relocate(self, path: Path, prefix: str | None = "", frame: Path | None = None) -> Path:
        """Return the output of `path` that belongs to the version of `frame` with `prefix`.

        The prefix goes on the directory of the frame's video if `path` has one, and otherwise on the file name.
        """
        *directories, name = path.relative_to(self.source.dataset.tree.root).parts
        track = self.source.tracks.get(frame) if frame else None
        if prefix and (track not in directories or name.startswith(track or "")):
            name = prefix + name
        directories = [f"{prefix}{part}" if prefix and part == track else part for part in directories]
        return self.directory.joinpath(*directories, name)

    def list_frame_versions(self, jobs: list[Job]) -> dict[Path, list[Version]]:
        """Return the outputs of each frame, if `jobs` are those that succeed."""
        versions = defaultdict[Path, list[Version]](list)
        for path in self.source.dataset.frames if self.is_combined else ():
            versions[path].append(Version(path, self.relocate(path)))
        for job in jobs:
            versions[job.frame.path].append(
                Version(job.frame.path, job.output, job.prefix, classify_altitude(job.sun.first))
            )
        return dict(versions)

    def list_sidecar_versions(self, frames: Mapping[Path, list[Version]]) -> dict[Path, list[Version]]:
        """Return the outputs of each sidecar. One that belongs to frames has one for each of their versions."""

        def iter_versions(path: Path) -> Iterator[Version]:
            output, is_manifest = self.relocate(path), CARRIED_MANIFEST.fullmatch(path.name)
            if not (owners := self.source.dataset.owners.get(path)):
                # A source's manifest gives source altitudes, so it must not pass for the results' manifest.
                yield Version(path, output.with_suffix(".source.csv") if is_manifest else output, None)
            for frame in (version for owner in owners or () for version in frames.get(owner, ())):
                output = self.relocate(path, frame.prefix, frame.source)
                if path.stem == frame.source.stem and frame.path.stem.endswith(frame.source.name):  # `a.tif.png`
                    output = output.with_name(output.stem + frame.source.suffix + path.suffix)
                yield Version(path, output, frame.prefix)

        return {path: list(dict.fromkeys(iter_versions(path))) for path in self.source.dataset.sidecars}


@dataclass
class Plan:
    options: BatchOptions
    ranges: list[AltitudeRange]
    output: Path | None
    is_single_file: bool  # whether `output` is the one file to write, rather than a directory
    jobs: list[Job] = field(default_factory=list)
    variety: float = 0.0  # `options.variety`, or its default for this plan
    all_splits: bool = False  # `options.all_splits`, or the output directory's own
    datasets: list[OutputDataset] = field(default_factory=list)
    summary: RunSummary = field(default_factory=RunSummary)  # of the files that get no job

    def make_job(self, frame: Frame, output: Path, sun: AltitudeRange, owner: Path, **fields: Any) -> Job:
        """Return a job with the draws of `frame`'s sequence. `fields` are the other fields of `Job`."""
        key = f"{frame.sequence} {get_frame_key(frame.path)}" if self.options.per_frame else frame.sequence
        has_draws = self.variety or self.options.camera or (self.options.reference and self.options.reference.is_dir())
        altitudes = sun if self.options.ramp else sun.sample(self.options.seed, key)
        return Job(frame, output, altitudes, owner, sequence=key if has_draws else "", **fields)


def assign_writable_names(paths: list[Path]) -> list[Path]:
    """Formats that are only read become PNG or MP4, and keep their old suffix too if the name would collide."""
    renamed = [
        path
        if path.suffix.lower() in (*WRITERS, *CONTAINERS)
        else path.with_suffix(".mp4" if is_video(path) else ".png")
        for path in paths
    ]
    counts = Counter(str(path).lower() for path in renamed)
    return [
        old.with_name(old.name + new.suffix) if old != new and counts[str(new).lower()] > 1 else new
        for old, new in zip(paths, renamed, strict=True)
    ]


def find_time_of_day(frame: Frame) -> str | None:
    """Return the known time of day, or else an estimate. None if the file is unreadable, which relighting reports."""
    with suppress(HeliosError, MemoryError):
        if frame.time_of_day or not is_video(frame.path):
            return frame.time_of_day or estimate_time_of_day(load_image(frame.path).oriented_rgb)
        times = [estimate_time_of_day(Image.fromarray(rgb)) for rgb in read_key_frames(frame.path, SAMPLED_KEY_FRAMES)]
        return mode(times) if times else None
    return None


def filter_by_time_of_day(plan: Plan, frames: list[Frame]) -> list[Frame]:
    if not plan.options.only:
        return frames
    selected = []
    for frame in track_progress(frames, "selecting", len(frames)):
        if find_time_of_day(frame) in (plan.options.only, None):
            selected.append(frame)
        else:
            plan.summary.files[frame.path] = LEFT_OUT
    return selected


def add_files(plan: Plan, paths: list[Path]) -> None:
    frames = []
    for path in paths:
        try:
            with open_video(path) if is_video(path) else open_image(path):
                frames.append(Frame(path, parse_sequence_id(path) or path.stem))
        except HeliosError as error:
            plan.summary.add_error(path, str(error))
    frames = filter_by_time_of_day(plan, frames)
    non_front = find_non_front_frames(frame.path for frame in frames) if plan.options.headlamps is None else ()
    for sun in plan.ranges:
        outputs = [
            f.path if plan.output and not plan.ranges[1:] else f.path.with_stem(f"{f.path.stem}_{sun.name}")
            for f in frames
        ]
        outputs = assign_writable_names([(plan.output or path.parent) / path.name for path in outputs])
        for frame, output in zip(frames, outputs, strict=True):
            output = plan.output if plan.output and plan.is_single_file else output
            plan.jobs.append(plan.make_job(frame, output, sun, frame.path, skips_headlamps=frame.path in non_front))


def add_dataset(plan: Plan, source: InputDataset, directory: Path) -> None:
    dataset, options = source.dataset, plan.options
    plan.summary.add_dataset(dataset)
    held_out = source.find_held_out_frames() if options.combine and not plan.all_splits else set()
    if held_out and len(held_out) == len(dataset.frames):
        raise HeliosError(f"every frame of {source.path} is in a val or test split: pass --all-splits to combine those")
    if held_out:
        plan.summary.notes.append(f"{len(held_out)} val and test frames are only copied (--all-splits relights them)")
    frames = filter_by_time_of_day(plan, [frame for frame in dataset.frames.values() if frame.path not in held_out])
    if not frames:
        plan.summary.errors.append(f"{source.path}: no {options.only or 'readable'} images or videos to relight")
        plan.summary.files |= dict.fromkeys([*dataset.sidecars, *held_out], "left out with no frames")
        return
    selected = {frame.path for frame in frames}
    check_label_files(source, selected if options.combine else dataset.frames.keys() - selected, options.combine)
    non_front = find_non_front_frames(dataset.frames) if options.headlamps is None else ()
    for index, sun in enumerate(plan.ranges):
        if not (index and options.combine):
            is_nested = plan.ranges[1:] and not options.combine
            plan.datasets.append(
                OutputDataset(source, directory / sun.name if is_nested else directory, options.combine)
            )
        target, prefix = plan.datasets[-1], f"{sun.name.replace('..', 'to')}_" if options.combine else ""
        outputs = assign_writable_names([target.relocate(f.path, prefix, f.path) for f in frames])
        for frame, output in zip(frames, outputs, strict=True):
            clip = (frame.sequence, output.parent, prefix) if options.steady and source.rows else None
            job = plan.make_job(
                frame, output, sun, source.path, prefix=prefix, clip=clip, skips_headlamps=frame.path in non_front
            )
            target.jobs.append(job)
            plan.jobs.append(job)


def make_plan(inputs: list[Path], output: Path | None, options: BatchOptions) -> Plan:
    """Plan the jobs. `output` is a file if there is one result and it has a suffix, and otherwise a directory."""
    ranges, inputs = parse_altitude_ranges(options.sun, options.time, options.at), list(dict.fromkeys(inputs))
    datasets = list(filter(is_dataset, inputs))
    has_one_result = len(inputs) == len(ranges) == 1 and not datasets
    plan = Plan(
        options,
        ranges,
        output,
        bool(output and has_one_result and output.suffix[1:2].isalpha() and not output.is_dir()),
    )
    if output and plan.is_single_file:
        if output.suffix.lower() not in (suffixes := CONTAINERS if is_video(inputs[0]) else WRITERS):
            raise HeliosError(f"cannot write {output}: the suffix must be one of {', '.join(suffixes)}")
    elif output and not output.is_dir() and (output.exists() or is_image(output) or is_video(output)):
        raise HeliosError(f"-o {output} names a file, but these inputs need a directory")
    if options.combine and datasets != inputs:
        raise HeliosError("--combine takes directories and manifests, not single files")
    for path in datasets:
        if output is None:
            raise HeliosError(f"{path} holds many frames: name a directory for their results with -o")
        if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise HeliosError(f"-o {output} must be outside the input directory {path}")
    stored = read_stored_settings(output)
    if options.all_splits and not options.combine:
        raise HeliosError("--all-splits goes with --combine: without it, every split is relit")
    if options.prune and not (datasets or stored):
        raise HeliosError("--prune is for the output directory of a directory or a manifest")
    plan.variety = stored.get("variety", float(bool(datasets))) if options.variety is None else options.variety
    plan.all_splits = options.all_splits or (options.combine and stored.get("all_splits", False))
    if options.model == "bundled" and (former_model := FORMER_DEFAULT_MODELS.get(stored.get("weights", ""))):
        plan.options = options.model_copy(update={"model": BUNDLED / former_model})
    sources = read_input_datasets(datasets, options.labels, options.frames)
    add_files(plan, [path for path in inputs if not is_dataset(path)])
    for source in sources:
        add_dataset(plan, source, make_absolute(output or ""))
    if options.ramp and (stills := [job.frame.path for job in plan.jobs if not is_video(job.frame.path)]):
        raise HeliosError(f"--ramp is for videos, and {stills[0]} is a still: use --sweep")
    return plan
