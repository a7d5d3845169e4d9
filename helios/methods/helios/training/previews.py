"""Preview images and validation scores of a model in training."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from helios.media.images import write_image
from helios.media.tensors import to_pil
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.pipeline import HeliosPipeline, InferenceOptions
from helios.methods.helios.training.dataset import load_readable
from helios.methods.helios.training.samples import Sample
from helios.models.ops import normalize_image, resize_like

PREVIEW_ALTITUDES = (30.0, 5.0, 0.0, -5.0, -10.0, -20.0)


def select_preview_samples(samples: list[Sample], pair_count: int) -> list[Sample]:
    """Return up to `pair_count` evenly spaced samples from each side of the horizon."""
    sides = ([sample for sample in samples if (sample.altitude < 0) == below] for below in (False, True))
    return [sample for side in sides for sample in side[:: len(side) // (pair_count + 1) or 1][:pair_count]]


@torch.no_grad()
def write_preview(path: Path, model: HeliosModel, images: Tensor) -> None:
    """Write a row for each of `images` (B, 3, H, W): the source, its albedo, and each of `PREVIEW_ALTITUDES`."""
    source, pipeline = normalize_image(images), HeliosPipeline(model)
    albedo = model.predict_albedo(source)
    sweep = [pipeline.render(albedo, source, images.new_full([len(images)], x)) for x in PREVIEW_ALTITUDES]
    rows = torch.cat([images, resize_like(albedo[:, :3], images), *sweep], 3)
    write_image(path, to_pil(torch.cat(list(rows), 1)))


def compute_shift_error(pipeline: HeliosPipeline, image: Tensor, altitude: float = -20) -> float:
    """Relight two crops of `image` (1, 3, H, W), 1/60 of a side apart. Return their relative mean difference."""
    rows, columns = (
        max(round(side * fraction), 1) for side, fraction in zip(image.shape[2:], (6 / 360, 12 / 640), strict=True)
    )
    crops = torch.cat([image[..., :-rows, :-columns], image[..., rows:, columns:]])
    first, second = pipeline(crops, image.new_full([2], altitude), InferenceOptions())
    return float((first[:, rows:, columns:] - second[:, :-rows, :-columns]).abs().mean() / first.mean())


@torch.no_grad()
def compute_validation_scores(model: HeliosModel, samples: list[Sample]) -> dict[str, float]:
    """Return the means over `samples` of scores that need no pretrained network."""
    scores, pipeline = defaultdict[str, list[float]](list), HeliosPipeline(model)
    for sample in samples:
        if batch := load_readable([sample], model.config)[1]:
            image, altitude = batch.image.to(model.device), batch.altitude.to(model.device)
            translated = pipeline(image, altitude.new_tensor([30 if sample.altitude < 0 else -20]), InferenceOptions())
            for name, source in (("reconstruction_psnr", image), ("cycle_psnr", translated)):
                error = (pipeline(source, altitude, InferenceOptions()) - image).square().mean()
                scores[name].append(float(-10 * error.log10()))
            if sample.daylight:
                scores["shift_error"].append(compute_shift_error(pipeline, image))
    return {name: fmean(values) for name, values in scores.items()}
