"""Balanced batches. Each is a function of its index alone, so a resumed run gets the same ones as an unbroken run."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from helios.core.errors import HeliosError
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE
from helios.media.images import load_image
from helios.media.tensors import from_pil
from helios.methods.helios.config import ModelConfig
from helios.methods.helios.lighting import extract_condition
from helios.methods.helios.training.config import TrainingConfig, TrainPhaseConfig
from helios.methods.helios.training.samples import Sample, load_sample, make_indexed_path, report_unreadable_frame
from helios.models.ops import normalize_image

MAX_ATTEMPTS = 20  # at drawing a batch whose files are all readable


class Batch(NamedTuple):
    image: Tensor  # (B, 3, H, W), sRGB in 0..1
    box_masks: Tensor  # (B, 4, H, W), 1 inside the labeled boxes of each of `CATEGORY_GROUPS`
    albedo: Tensor  # (B, 3, H / scale, W / scale), the label; gray before any is written
    altitude: Tensor  # (B,)
    daylight: Tensor  # (B,), 1 where the label was made by day
    target_condition: Tensor  # (B, 10), the lighting that each frame is relit to


def load_batch(samples: list[Sample], config: ModelConfig) -> Batch:
    """Load `samples`, each with its own lighting as the target."""

    def load_label(sample: Sample) -> Tensor:
        if sample.label_directory:
            return from_pil(load_image(make_indexed_path(sample.label_directory, sample.index)).oriented_rgb) / 255
        return torch.full((3, config.size[1] // config.scale, config.size[0] // config.scale), 0.5)

    images, masks = zip(*(load_sample(sample, config.size) for sample in samples), strict=True)
    image = torch.stack(images).contiguous(memory_format=torch.channels_last)
    altitude, daylight = torch.tensor([(float(s.altitude), float(s.daylight)) for s in samples]).T
    albedo, condition = torch.stack(list(map(load_label, samples))), extract_condition(altitude, normalize_image(image))
    return Batch(image, torch.stack(masks), albedo, altitude, daylight, condition)


def load_readable(samples: list[Sample], config: ModelConfig) -> tuple[list[Sample], Batch | None]:
    """Return the readable `samples` and their batch. A sampled scan does not find every damaged frame."""

    def try_load(samples: list[Sample]) -> Batch | None:
        try:
            return load_batch(samples, config) if samples else None
        except HeliosError as error:
            report_unreadable_frame(str(error))
            return None

    if batch := try_load(samples):
        return samples, batch
    readable = [sample for sample in samples if try_load([sample])]
    return readable, try_load(readable)


class PairedBatchDataset(Dataset[Batch]):
    """Batches of pairs of a day and a night frame, each with the other's lighting as its target.

    With probability `data.twilight`, a twilight frame replaces the frame on its side of the horizon.
    """

    def __init__(self, samples: list[Sample], config: TrainingConfig, phase: TrainPhaseConfig, seed: list[int]) -> None:
        self.config, self.phase, self.seed = config, phase, seed
        max_twilight = 0 if phase.sources == "day" else MIN_DAY_ALTITUDE
        self.day = [s for s in samples if s.altitude >= MIN_DAY_ALTITUDE]
        self.twilight = [s for s in samples if MAX_NIGHT_ALTITUDE <= s.altitude < max_twilight]
        self.night = [s for s in samples if s.altitude < MAX_NIGHT_ALTITUDE] or self.day  # `frames: daylight`

    def draw_pair(self, rng: np.random.Generator) -> list[Sample]:
        pair = [samples[rng.integers(len(samples))] for samples in (self.day, self.night)]
        if self.twilight and rng.random() < self.config.data.twilight:
            replacement = self.twilight[rng.integers(len(self.twilight))]
            pair[replacement.altitude < 0] = replacement
        return pair if self.phase.sources == "day" else pair[:: rng.choice([1, -1])]

    def draw_batch(self, rng: np.random.Generator, attempts: int = MAX_ATTEMPTS) -> Batch:
        try:
            return load_batch([s for _ in range(self.phase.pairs) for s in self.draw_pair(rng)], self.config.model)
        except HeliosError as error:
            if attempts == 1:
                raise
            report_unreadable_frame(str(error))
            return self.draw_batch(rng, attempts - 1)

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([*self.seed, index])
        batch = self.draw_batch(rng)
        flipped = torch.from_numpy(rng.random(len(batch.image)) < self.phase.flips)
        for pixels in (batch.image, batch.box_masks, batch.albedo):
            pixels[flipped] = pixels[flipped].flip(3)
        batch = batch._replace(target_condition=batch.target_condition[torch.arange(len(flipped)) ^ 1])
        return batch if self.phase.sources == "both" else Batch(*(tensor[::2] for tensor in batch))
