"""Relight every validation frame with every method, in both directions, and score the results."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from helios.core.distributed import all_gather_object, get_distributed_state, shard_items
from helios.core.errors import HeliosError, format_truncated_list
from helios.core.progress import track_progress
from helios.core.solar import check_degrees
from helios.data.lighting import measure_brightness
from helios.evaluation import scoring
from helios.evaluation.bootstrap import sample_weights
from helios.evaluation.frame_metrics import GroundTruth, PerFrameMetrics
from helios.evaluation.methods import Method, build_histogram_matcher, load_relit_directory
from helios.evaluation.pages import THUMBNAIL_SIZE
from helios.evaluation.splits import DomainSplit, load_validation_splits
from helios.evaluation.suite import ExtractorSuite, FeatureCache, load_suite
from helios.media.images import load_image
from helios.methods.helios.training.provenance import find_training_overlap
from helios.models.directory import resolve_model_directory
from helios.relighter import Relighter
from helios.runtime.torch_backend import resolve_device

UNCHANGED, MATCHED, REAL = "unchanged input", "histogram matching", "real against real"
OPPOSITE = {"night": "day", "day": "night"}
PROMPTS = {"night": "a photo of a street at night", "day": "a photo of a street during the day"}
SWEEP_ALTITUDES, SWEEP_FRAMES, EXAMPLE_COUNT = (-30, -20, -15, -10, -7, -4, -2, 0, 2, 4, 7, 10, 20, 30, 50), 4, 3


@dataclass
class Example:
    caption: str
    source: Image.Image
    relit: Image.Image


@dataclass
class Direction:
    """The results for one target domain, day or night, at the altitude `sun`."""

    sun: float
    rows: dict[str, scoring.Results]
    examples: dict[str, dict[str, list[Example]]]  # by method, then by title


@dataclass
class Evaluation:
    manifest: Path
    judges: dict[str, str]
    directions: dict[str, Direction]
    real_brightness: list[tuple[float, float]]  # altitude and brightness
    sweeps: dict[str, list[tuple[float, float]]]  # the same, for each model


def load_model_method(name: str, paths: list[Path], device: torch.device, steps: int | None, seed: int) -> Method:
    """Load the model `name`, and raise `HeliosError` if it was trained on any of the images at `paths`."""
    relighter = Relighter(directory := resolve_model_directory(name), device)
    if overlap := find_training_overlap(directory, relighter.model.config.size, paths):
        raise HeliosError(f"{name} was trained on these validation frames: {format_truncated_list(overlap)}")
    count = relighter.model.resolve_num_inference_steps(steps)
    return lambda path, image, sun: relighter(image, sun, count, seed)


def collect_metrics(
    split: DomainSplit, methods: Mapping[str, Method], sun: float, suite: ExtractorSuite, cache: FeatureCache
) -> dict[str, PerFrameMetrics]:
    """Relight and measure one frame at a time. Each rank processes its shard, and every rank gets all the metrics."""
    measured = {name: PerFrameMetrics(suite.segmenter.classes) for name in (UNCHANGED, *methods)}
    shard = shard_items(range(len(split.frames)))
    for index in track_progress(shard, f"relighting to {sun:+g}°" if methods else "real frames", len(shard)):
        frame = split.frames[index]
        decoded = load_image(frame.image)
        truth, source = (
            GroundTruth.load(frame, decoded, split.objects[index]),
            suite.extract(decoded.oriented_rgb, cache),
        )
        measured[UNCHANGED].add(index, decoded.oriented_rgb, source, source, truth)
        for name, method in methods.items():
            relit = method(frame.image, decoded.oriented_rgb, sun)
            measured[name].add(index, relit, suite.extract(relit), source, truth)
    return {name: PerFrameMetrics.merge(all_gather_object(part)) for name, part in measured.items()}


def select_examples(
    split: DomainSplit, method: Method, sun: float, rankings: dict[str, list[tuple[int, str]]]
) -> dict[str, list[Example]]:
    """Return evenly spaced examples, and the first of each of `rankings`."""

    def make_example(index: int, score: str) -> Example:
        path = split.frames[index].image
        source = load_image(path).oriented_rgb
        relit = method(path, source, sun)
        for image in (source, relit):
            image.thumbnail(THUMBNAIL_SIZE)
        return Example(f"{path.name} · {score}" if score else path.name, source, relit)

    spaced = np.linspace(0, len(split.frames) - 1, EXAMPLE_COUNT).round().astype(int).tolist()
    rankings = {"Spread evenly over the set": [(index, "") for index in spaced], **rankings}
    return {title: [make_example(*entry) for entry in ranking[:EXAMPLE_COUNT]] for title, ranking in rankings.items()}


def sweep_altitude(method: Method, splits: dict[str, DomainSplit]) -> list[tuple[float, float]]:
    """Return (altitude, mean brightness) of the outputs for a few frames of each split."""
    paths = [frame.image for split in splits.values() for frame in split.frames[:SWEEP_FRAMES]]
    images = [(path, load_image(path).oriented_rgb.resize((256, 144))) for path in paths]
    return [(sun, fmean(measure_brightness(method(*pair, sun))[0] for pair in images)) for sun in SWEEP_ALTITUDES]


def score_methods(
    measured: dict[str, PerFrameMetrics],
    target: PerFrameMetrics,
    sources: DomainSplit,
    targets: DomainSplit,
    prompt: Tensor | None,
) -> dict[str, scoring.Results]:
    """Return the results of each method in `measured`, and of the real target frames."""
    u, v = sample_weights(sources.sequences, 0), sample_weights(targets.sequences, 1)
    rows = {
        name: scoring.compute_distribution_metrics(relit, measured[UNCHANGED], target, scoring.truncate_pair(u, v))
        | scoring.compute_fidelity_metrics(relit, u)
        | scoring.compute_appearance_metrics(relit, u, prompt)
        for name, relit in measured.items()
    }
    real = scoring.compute_real_baseline(measured[UNCHANGED], target, u, targets.sequences)
    return rows | {REAL: real | scoring.compute_appearance_metrics(target, v, prompt)}


@torch.no_grad()
def evaluate(
    manifest: Path,
    cache: Path,
    models: Sequence[str] = ("bundled",),
    relit: Mapping[str, Path] | None = None,
    judges: str = "field",
    overrides: Mapping[str, str] | None = None,
    night: float = -20,
    day: float = 30,
    device: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    to: str = "both",
) -> Evaluation:
    """Score `models` and the directories in `relit` on the val split, at the altitudes `night` and `day`.

    The arguments are `helios-eval`'s options. `overrides` holds those of `--judge`, by role.
    """
    suns = {"night": check_degrees("--night", night), "day": check_degrees("--day", day)}
    names = [UNCHANGED, MATCHED, REAL, *models, *(relit or {})]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise HeliosError(f"two rows would be named {repeated[0]}")
    splits, torch_device = load_validation_splits(manifest), resolve_device(device or get_distributed_state().device)
    domains = list(suns) if to == "both" else [to]
    paths = [path for split in splits.values() for path in split.sizes]
    sizes = {path: size for domain in domains for path, size in splits[OPPOSITE[domain]].sizes.items()}
    methods = {name: load_model_method(name, paths, torch_device, steps, seed) for name in models}
    methods |= {name: load_relit_directory(directory, sizes) for name, directory in (relit or {}).items()}
    detect = any(objects is not None for split in splits.values() for objects in split.objects)
    suite = load_suite(judges, overrides or {}, detect, torch_device)

    measured = {}
    with closing(FeatureCache(cache.expanduser())) as store:
        for domain, sun in suns.items():
            compared = {}  # the other direction's sources are still measured, as this direction's real targets
            if domain in domains:
                compared = {MATCHED: build_histogram_matcher(list(splits[domain].sizes)), **methods}
            measured[domain] = collect_metrics(splits[OPPOSITE[domain]], compared, sun, suite, store)
    real = {domain: measured[OPPOSITE[domain]][UNCHANGED] for domain in suns}
    directions = {}
    for domain in domains:
        sources, outputs, target = splits[OPPOSITE[domain]], measured[domain], real[domain]
        prompt = suite.clip.embed_text(PROMPTS[domain]) if suite.clip else None
        rankings = {n: scoring.rank_failure_cases(outputs[n], outputs[UNCHANGED], target, prompt) for n in methods}
        examples = {n: select_examples(sources, methods[n], suns[domain], rankings[n]) for n in methods}
        rows = score_methods(outputs, target, sources, splits[domain], prompt)
        directions[domain] = Direction(suns[domain], rows, examples)
    brightness = [
        (frame.altitude, value)
        for domain, split in splits.items()
        for frame, value in zip(split.frames, real[domain].stack("brightness")[:, 0].tolist(), strict=True)
    ]
    judge_names = {role: extractor.name for role, extractor in suite.get_extractors().items()}
    sweeps = {name: sweep_altitude(methods[name], splits) for name in models}
    return Evaluation(manifest, judge_names, directions, brightness, sweeps)
