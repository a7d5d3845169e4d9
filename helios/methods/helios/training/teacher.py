"""Teachers, which give the first albedo labels. Each is reliable on day frames only."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from PIL import ImageOps
from torch import Tensor

from helios.core.errors import HeliosError
from helios.core.files import hash_files
from helios.data.matching import match_files_by_stem
from helios.media.images import list_visible_files, load_image
from helios.media.tensors import from_pil
from helios.models.checkpoint import wrap_load_errors
from helios.models.ops import apply_box_filter, compute_log_image

GAMMA = 1 / 2.2  # the gamma that Marigold displays its linear targets with
WEIGHT_FILES = ["*.json", "*.txt", "*/model.safetensors", "*/diffusion_pytorch_model.safetensors"]


def download_model(description: str, name: str) -> Path:
    """Return the directory `name`, or the snapshot of that hub repository."""
    with wrap_load_errors(description, name):
        return Path(name) if Path(name).is_dir() else Path(snapshot_download(name, allow_patterns=WEIGHT_FILES))


def hash_model(directory: Path) -> str:
    return hash_files(file for file in list_visible_files(directory) if any(map(file.match, WEIGHT_FILES)))


class Teacher(ABC):
    fingerprint = ""  # changes whenever the labels would

    @abstractmethod
    def __call__(self, paths: list[Path], image: Tensor, size: tuple[int, int]) -> Tensor:
        """Return the sRGB albedos at `size` (W, H) of the frames at `paths`, whose pixels are `image` (B, 3, H, W)."""


def estimate_classical_albedo(image: Tensor) -> Tensor:
    """Return the albedo of sRGB (B, 3, H, W), after dividing out guided-filtered shading and most of the color cast."""
    log = compute_log_image(image)
    shading_radius, cast_radius = (max(round(image.shape[2] * fraction), 1) for fraction in (8 / 72, 10 / 72))
    brightness = log.mean(1, keepdim=True)
    mean, mean_square = apply_box_filter(torch.cat([brightness, brightness**2], 1), shading_radius).split(1, 1)
    slope = (mean_square - mean**2) / (mean_square - mean**2 + 0.5)
    slope, offset = apply_box_filter(torch.cat([slope, mean * (1 - slope)], 1), shading_radius).split(1, 1)
    cast = apply_box_filter(apply_box_filter(log - brightness, cast_radius), cast_radius)
    return (2.2 * (log - slope * brightness - offset - 0.85 * cast)).sigmoid()


class ClassicalTeacher(Teacher):
    def __call__(self, paths: list[Path], image: Tensor, size: tuple[int, int]) -> Tensor:
        return estimate_classical_albedo(F.interpolate(image, size[::-1], mode="area"))


class MarigoldTeacher(Teacher):
    """An intrinsics pipeline, at its own default steps and resolution."""

    def __init__(self, name: str) -> None:
        self.directory = download_model("Marigold", name)
        self.fingerprint = hash_model(self.directory)

    @cached_property
    def pipeline(self) -> Any:
        from diffusers import MarigoldIntrinsicsPipeline

        with wrap_load_errors("Marigold", str(self.directory)):
            pipeline = MarigoldIntrinsicsPipeline.from_pretrained(self.directory, use_safetensors=True)
        if "albedo" not in (pipeline.target_properties or {}).get("target_names", ()):
            raise HeliosError(f"{self.directory} does not predict albedo: use one of Marigold's iid checkpoints")
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def __call__(self, paths: list[Path], image: Tensor, size: tuple[int, int]) -> Tensor:
        pipeline, generators = self.pipeline.to(image.device), [torch.Generator().manual_seed(0) for _ in image]
        targets = pipeline.target_properties
        prediction = pipeline(image, generator=generators, output_type="pt", batch_size=len(image)).prediction.float()
        albedo = prediction.unflatten(0, (len(image), -1))[:, targets["target_names"].index("albedo")]
        albedo = F.interpolate(albedo, size[::-1], mode="area")
        if targets["albedo"].get("prediction_space", "srgb") != "linear":
            return albedo
        if targets["albedo"].get("up_to_scale"):
            albedo = albedo / albedo.amax((1, 2, 3), keepdim=True).clamp(min=1e-6)
        return albedo**GAMMA


class DirectoryTeacher(Teacher):
    """Precomputed albedo maps, with their frames' field of view at any resolution."""

    def __init__(self, directory: Path, images: list[Path], gamma: float) -> None:
        self.maps, self.gamma = match_files_by_stem(directory, images, "albedo"), gamma
        self.fingerprint = hash_files(self.maps.values())

    def __call__(self, paths: list[Path], image: Tensor, size: tuple[int, int]) -> Tensor:
        def load_map(path: Path) -> Tensor:
            albedo, frame = load_image(self.maps[path]).oriented_rgb, load_image(path).oriented_rgb
            return from_pil(ImageOps.fit(albedo.resize(frame.size), size))

        return (torch.stack(list(map(load_map, paths))) / 255) ** self.gamma


def build_teacher(name: str, images: list[Path]) -> Teacher:
    """Return the teacher that the config's `teacher` key names, for labeling `images`."""
    teacher_type, _, location = name.partition(":")
    if teacher_type == "marigold":
        return MarigoldTeacher(location)
    return (
        ClassicalTeacher()
        if teacher_type == "classical"
        else DirectoryTeacher(Path(location), images, 1 if teacher_type == "folder" else GAMMA)
    )
