"""The batches of each stage, from rendered scenes or from MIT Multi-Illumination."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset, default_collate

from helios.core.errors import HeliosError
from helios.methods.lume.config import PALETTE_DIRECTIONS
from helios.methods.lume.training.config import Stage
from helios.methods.lume.training.multi_illumination import list_flash_scenes, load_flash_sample
from helios.methods.lume.training.rendered_scenes import (
    check_scene_size,
    list_scene_files,
    load_casting_sample,
    load_palette_sample,
)


@dataclass
class BatchDataset(Dataset):
    """Maps an index to a batch of samples from random scenes. `seed` and the index determine it."""

    paths: list[Path]
    load_sample: Callable[[Path, np.random.Generator], Any]
    batch_size: int
    seed: list[int]

    def __getitem__(self, index: int) -> Any:
        rng = np.random.default_rng([*self.seed, index])
        indices = rng.integers(len(self.paths), size=self.batch_size)
        return default_collate([self.load_sample(self.paths[index], rng) for index in indices])


def list_scenes(directory: Path, stage: Stage, size: tuple[int, int]) -> tuple[list[Path], list[Path]]:
    """Return one path for each training scene, and one for each validation scene."""
    if paths := list_scene_files(directory, "train"):
        for path in [paths[0], *list_scene_files(directory, "val")[:1]]:
            check_scene_size(path, size)
        return paths, list_scene_files(directory, "val")
    if stage == "palette" and (paths := list_flash_scenes(directory, "train")):
        return paths, list_flash_scenes(directory, "val")
    alternative = ", or pass MIT Multi-Illumination's directory as --data" if stage == "palette" else ""
    raise HeliosError(f"{directory} has no training scenes: run helios-data render {directory}{alternative}")


def select_sample_loader(path: Path, phase: str, size: tuple[int, int]) -> Callable[[Path, np.random.Generator], Any]:
    """Return the loader of scenes like `path`. `phase` is `casting`, `palette`, or one direction of the palette."""
    if phase == "casting":
        return load_casting_sample
    directions = list(PALETTE_DIRECTIONS) if phase == "palette" else [phase]
    if path.suffix == ".jpg":
        return partial(load_flash_sample, directions=directions, size=size)
    return partial(load_palette_sample, directions=directions)
