"""The frames that a run trains on: loading them at the processing resolution, and filtering out unusable ones."""

import hashlib
import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from helios.core.errors import HeliosError, format_truncated_list
from helios.core.files import FingerprintRecord
from helios.core.progress import track_progress
from helios.data.boxes import Box, load_boxes
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE
from helios.data.manifest import ManifestRow
from helios.media.images import load_image
from helios.media.tensors import from_pil
from helios.methods.helios.config import DESCRIPTOR_SIZE
from helios.methods.helios.lighting import compute_illumination_descriptor
from helios.methods.helios.training.config import DataConfig
from helios.models.ops import normalize_image

MAX_FULL_SCAN_FRAMES, SAMPLED_SCAN_FRAMES = 20_000, 1_500
UNREADABLE, TOO_DARK, TOO_BRIGHT = "unreadable", "too dark for day", "too bright for night"
CATEGORY_GROUPS = {  # in the order of the box masks' channels
    "vehicles": ("car", "truck", "bus", "train", "trailer", "other vehicle"),
    "people": ("person", "pedestrian", "rider", "other person", "bike", "bicycle", "motor", "motorcycle"),
    "signals": ("traffic light",),
    "others": (),
}
GROUP_BY_CATEGORY = {category: group for group, categories in CATEGORY_GROUPS.items() for category in categories}


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path
    altitude: float
    daylight: bool  # whether its albedo label comes from a frame taken by day
    boxes: Sequence[Box] = ()
    label_directory: Path | None = None  # holds its albedo under `index`
    index: int = 0


def make_indexed_path(directory: Path, index: int) -> Path:
    return directory / f"{index:07}.png"


def load_sample(sample: Sample, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return the image (3, H, W) and a box mask for each of `CATEGORY_GROUPS`, center-cropped to `size` (W, H)."""
    decoded = load_image(sample.image)
    masks = {group: Image.new("L", decoded.oriented_rgb.size) for group in CATEGORY_GROUPS}
    for category, *corners in sample.boxes:
        area = np.multiply(decoded.locate(*corners), 2 * decoded.oriented_rgb.size).round().astype(int)
        masks[GROUP_BY_CATEGORY.get(category, "others")].paste(255, tuple(area))
    box_masks = np.stack([np.asarray(ImageOps.fit(mask, size, Image.Resampling.NEAREST)) for mask in masks.values()])
    return from_pil(ImageOps.fit(decoded.oriented_rgb, size)) / 255, torch.from_numpy(box_masks) / 255


def get_file_signature(image: Path) -> bytes:
    """Return the name and the size, which replace the content of a file that is not read."""
    return os.fsencode(f"{image.name} {image.stat().st_size}")


def describe_image(image: Tensor) -> Tensor:
    """Return the illumination descriptor (9,) of an sRGB image (3, H, W)."""
    return compute_illumination_descriptor(normalize_image(image[None]))[0]


class SkippedFrame(NamedTuple):
    image: Path
    reason: str
    brightness: float = math.nan  # the mean, in 0..1


def describe_skipped_frames(skipped: list[SkippedFrame]) -> Iterator[str]:
    """Yield a line for each reason, with its first frames and the setting that admits all of them."""
    groups = defaultdict[str, list[SkippedFrame]](list)
    for frame in skipped:
        groups[frame.reason].append(frame)
    for reason, frames in groups.items():
        line = f"skipped {len(frames)} {reason}: {format_truncated_list([frame.image for frame in frames])}"
        percentages = [100 * frame.brightness for frame in frames]
        if reason == TOO_DARK:
            line += f" (--set data.darkest_day={math.floor(min(percentages)) / 100} admits them)"
        elif reason == TOO_BRIGHT:
            line += f" (--set data.brightest_night={math.ceil(max(percentages)) / 100} admits them)"
        yield line


@cache
def report_unreadable_frame(message: str) -> None:
    """Log the error of a damaged frame that a sampled scan did not read, once in each process."""
    logging.getLogger(__name__).warning("skipped %s", message)


@dataclass
class DatasetScan:
    samples: list[Sample]
    descriptors: Tensor  # (N, 9), or NaN for a sample that was not read
    skipped: list[SkippedFrame]
    fingerprint: str  # of everything in the data that training depends on


def select_training_rows(rows: list[ManifestRow], max_count: int | None) -> list[ManifestRow]:
    """Return the train split, thinned to `max_count` rows on each side of the horizon."""
    rows = [row for row in rows if row.split == "train"]
    if not max_count:
        return rows
    sides = ([row for row in rows if (row.altitude < 0) == below] for below in (False, True))
    return [row for side in sides for row in side[:: len(side) // (max_count + 1) + 1][:max_count]]


def scan_dataset(
    rows: list[ManifestRow], size: tuple[int, int], config: DataConfig, sampled: bool = True
) -> DatasetScan:
    """Keep the training frames that are readable and whose brightness agrees with their altitude.

    If `sampled`, most frames of a large dataset are not read: they are kept if they exist.
    """
    rows = select_training_rows(rows, config.most_frames)
    fraction = SAMPLED_SCAN_FRAMES / len(rows) if sampled and len(rows) > MAX_FULL_SCAN_FRAMES else 1
    selected = np.random.default_rng(0).random(len(rows)) < fraction
    descriptors, hasher = torch.full((len(rows), DESCRIPTOR_SIZE), torch.nan), hashlib.sha256()
    skipped: list[SkippedFrame] = []
    samples: list[Sample] = []
    for row, boxes, read in track_progress(
        zip(rows, load_boxes(rows), selected, strict=True), "checking frames", len(rows)
    ):
        sample = Sample(row.image, row.altitude, row.altitude >= MIN_DAY_ALTITUDE, boxes or ())
        try:
            content = row.image.read_bytes() if read else get_file_signature(row.image)
            image = load_sample(sample, size)[0] if read else None
        except (HeliosError, OSError):
            skipped.append(SkippedFrame(row.image, UNREADABLE))
            continue
        if image is not None and sample.daylight and image.mean() < config.darkest_day:
            skipped.append(SkippedFrame(row.image, TOO_DARK, image.mean().item()))
        elif image is not None and row.altitude < MAX_NIGHT_ALTITUDE and image.mean() > config.brightest_night:
            skipped.append(SkippedFrame(row.image, TOO_BRIGHT, image.mean().item()))
        else:
            if image is not None:
                descriptors[len(samples)] = describe_image(image)
            samples.append(sample)
            records = [
                FingerprintRecord("Box", category=c, left=x0, top=y0, right=x1, bottom=y1)
                for c, x0, y0, x1, y1 in sample.boxes
            ]
            hasher.update(repr((row.altitude, records or boxes)).encode() + content)
    for side, present in (
        (f"day frames (altitude {MIN_DAY_ALTITUDE:g}° or more)", any(s.daylight for s in samples)),
        (
            f"night frames (altitude below {MAX_NIGHT_ALTITUDE:g}°)",
            any(s.altitude < MAX_NIGHT_ALTITUDE for s in samples),
        ),
    ):
        if not present:
            reasons = "".join(f"; {line}" for line in describe_skipped_frames(skipped))
            raise HeliosError(f"training needs {side}, and the train split has no usable one{reasons}")
    return DatasetScan(samples, descriptors[: len(samples)], skipped, hasher.hexdigest())
