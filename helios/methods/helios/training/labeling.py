"""The phases that generate data: albedo pseudo-labels, and relit variants of day frames.

Each writes only the files that its directory lacks, sharded over the processes.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from helios.core.distributed import get_distributed_state, run_on_main_process, shard_items
from helios.core.files import write_bytes_atomic
from helios.core.progress import track_progress
from helios.data.table import write_table
from helios.media.images import write_image
from helios.media.tensors import to_pil
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.pipeline import HeliosPipeline
from helios.methods.helios.training.config import AugmentPhaseConfig, PseudoLabelPhaseConfig
from helios.methods.helios.training.dataset import load_readable
from helios.methods.helios.training.samples import Sample, make_indexed_path
from helios.methods.helios.training.teacher import Teacher
from helios.models.ops import normalize_image

BATCH_SIZE, MAX_BATCHED_PIXELS = 8, 384 * 224  # larger frames are labeled one at a time


def invalidate_stale_cache(directory: Path, key: str) -> None:
    """Delete the PNG files in `directory` unless they were written under `key`."""
    key_path = directory / "key.txt"
    if not key_path.exists() or key_path.read_text() != key:
        for stale in directory.glob("*.png"):
            stale.unlink()
        write_bytes_atomic(key_path, key.encode())


def attach_labels(samples: list[Sample], phase: PseudoLabelPhaseConfig, directory: Path) -> list[Sample]:
    """Return `samples`, pointing at the albedos that `write_labels` puts in `directory`."""
    return [
        replace(s, label_directory=directory, index=i) if phase.includes(s.daylight) else s
        for i, s in enumerate(samples)
    ]


@torch.no_grad()
def write_labels(model: HeliosModel, teacher: Teacher | None, samples: list[Sample], directory: Path, key: str) -> None:
    """Write the albedos of `teacher`, or else of the model's estimator, and `index.csv`."""
    run_on_main_process(lambda: invalidate_stale_cache(directory, key))
    (width, height), scale = model.config.size, model.config.scale
    samples = [sample for sample in samples if sample.label_directory == directory]
    batch_size = BATCH_SIZE if width * height <= MAX_BATCHED_PIXELS else 1
    starts = shard_items(range(0, len(samples), batch_size))
    for start in track_progress(starts, directory.name, len(starts)):
        chunk = [replace(sample, label_directory=None) for sample in samples[start : start + batch_size]]
        if all(make_indexed_path(directory, sample.index).exists() for sample in chunk):
            continue
        chunk, batch = load_readable(chunk, model.config)
        if batch:
            image, paths, size = (
                batch.image.to(model.device),
                [s.image for s in chunk],
                (width // scale, height // scale),
            )
            albedos = teacher(paths, image, size) if teacher else model.predict_albedo(normalize_image(image))
            for sample, albedo in zip(chunk, albedos, strict=True):
                write_image(make_indexed_path(directory, sample.index), to_pil(albedo[:3]))
    get_distributed_state().wait_for_everyone()
    rows = ((sample.image, make_indexed_path(directory, sample.index).name) for sample in samples)
    run_on_main_process(lambda: write_table(directory / "index.csv", ("image", "albedo"), rows))


def plan_variants(
    phase: AugmentPhaseConfig, samples: list[Sample], directory: Path, seed: list[int]
) -> list[tuple[Sample, Sample]]:
    """Return pairs of a day frame and a variant of it, at altitudes drawn from those of `samples`."""
    rng = np.random.default_rng(seed)
    days, altitudes = [s for s in samples if s.daylight], np.array([sample.altitude for sample in samples])
    below, above = altitudes[altitudes < 0], altitudes[altitudes >= 0]
    pairs: list[tuple[Sample, Sample]] = []
    for index in rng.permutation(len(days))[: phase.sources]:
        for altitude in (*rng.choice(below, phase.night), *rng.choice(above, phase.day)):
            path = make_indexed_path(directory, len(pairs))
            pairs.append((days[index], replace(days[index], image=path, altitude=float(altitude), boxes=())))
    return pairs


@torch.no_grad()
def write_variants(model: HeliosModel, pairs: list[tuple[Sample, Sample]], directory: Path, key: str) -> None:
    """Render the variants of `plan_variants` from their sources' labels."""
    run_on_main_process(lambda: invalidate_stale_cache(directory, key))
    shard, pipeline = shard_items(list(enumerate(pairs))), HeliosPipeline(model)
    for seed, (source, variant) in track_progress(shard, directory.name, len(shard)):
        if not variant.image.exists() and (batch := load_readable([source], model.config)[1]):
            image = normalize_image(batch.image.to(model.device))
            albedo = model.attach_scene_features(batch.albedo.to(model.device), image)
            relit = pipeline.render(albedo, image, image.new_tensor([variant.altitude]), seed=seed)
            write_image(variant.image, to_pil(relit[0]))
    get_distributed_state().wait_for_everyone()
