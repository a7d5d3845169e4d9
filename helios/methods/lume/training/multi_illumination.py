"""MIT Multi-Illumination in its published layout: `SCENE/dir_<0..24>_mip<level>.jpg`."""

from pathlib import Path

import torch
from numpy.random import Generator
from PIL import ImageOps

from helios.core.errors import HeliosError, format_truncated_list
from helios.media.images import load_image
from helios.media.tensors import from_pil
from helios.methods.lume.config import PALETTE_DIRECTIONS
from helios.methods.lume.training.rendered_scenes import PaletteSample

FLASH_COUNT = 25
TEST_SCENE_PREFIX = "everett"


def get_flash_path(first_path: Path, flash_index: int) -> Path:
    return first_path.with_name(first_path.name.replace("dir_0_", f"dir_{flash_index}_"))


def list_flash_scenes(directory: Path, split: str) -> list[Path]:
    """Return the largest photo of flash 0 in each scene of `split`. `val` is the dataset's test split."""
    paths = []
    for scene in sorted({path.parent for path in directory.glob("*/dir_*_mip?.jpg")}):
        if scene.name.startswith(TEST_SCENE_PREFIX) == (split == "val"):
            level = min(path.stem[-1] for path in scene.glob("dir_*_mip?.jpg"))
            paths.append(first_path := scene / f"dir_0_mip{level}.jpg")
            expected = (get_flash_path(first_path, index) for index in range(FLASH_COUNT))
            if missing := [path.name for path in expected if not path.is_file()]:
                raise HeliosError(f"the scene {scene} lacks {format_truncated_list(missing)}")
    return paths


def load_flash_sample(first_path: Path, rng: Generator, directions: list[str], size: tuple[int, int]) -> PaletteSample:
    """Return the photos of `directions`, and a source under any other flash, resized and cropped to `size` (W, H)."""
    targets = [PALETTE_DIRECTIONS[name].flash_index for name in directions]
    source = int(rng.choice([index for index in range(FLASH_COUNT) if index not in targets]))
    photos = (load_image(get_flash_path(first_path, index)).oriented_rgb for index in (source, *targets))
    images = torch.stack([from_pil(ImageOps.fit(photo, size)) for photo in photos]) / 255
    return PaletteSample(images[0], images[1:])
