"""Training pairs from rendered scenes. Light is additive, so a scene gives a pair for any mix of its lights."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from helios.core.errors import HeliosError
from helios.methods.lume.config import PALETTE_DIRECTIONS, VIEW_COUNT
from helios.models.checkpoint import read_tensors
from helios.models.ops import apply_box_filter, encode_srgb, resize_like

MIRRORED_PALETTE_ORDER = [2, 1, 0, 3]  # exchanges left and right


@dataclass(frozen=True)
class RenderedScene:
    """The tensors of one file. Images are linear, and (V, 3, H, W) for each lighting."""

    radiance: Tensor  # under each light
    lighting_maps: Tensor  # of the same lights
    daylight: Tensor  # under two lightings that have no map, and appear only in sources
    palette: Tensor
    albedo: Tensor
    positions: Tensor  # in the world frame
    depth: Tensor  # (V, H, W)
    intrinsics: Tensor  # (3, 3)
    camera_to_world: Tensor  # (V, 4, 4)

    @classmethod
    def load(cls, path: Path, view_indices: list[int] | slice = slice(None)) -> Self:
        tensors = read_tensors(path, "rendering")
        if tensors.keys() != {field.name for field in fields(cls)}:
            raise HeliosError(f"{path} is not a scene from helios-data render")
        for name, tensor in tensors.items():
            if tensor.ndim > 2:
                tensors[name] = (tensor[:, view_indices] if tensor.ndim == 5 else tensor[view_indices]).float()
        return cls(**tensors)


class CastingSample(NamedTuple):
    """Each is (V, 3, H, W), except `palette`, (V, 4, 3, H, W). The map is linear, and the rest is sRGB in 0..1."""

    source: Tensor
    lighting_map: Tensor
    palette: Tensor
    target: Tensor


class PaletteSample(NamedTuple):
    source: Tensor  # (3, H, W)
    palette: Tensor  # (D, 3, H, W), for the D directions that are being trained


def list_scene_files(directory: Path, split: str) -> list[Path]:
    return sorted((directory / split).glob("scene-*.safetensors"))


def check_scene_size(path: Path, size: tuple[int, int]) -> None:
    """Raise `HeliosError` unless the views in the file at `path` have `size` (W, H)."""
    height, width = RenderedScene.load(path).depth.shape[1:]
    if (width, height) != size:
        raise HeliosError(f"{path} was rendered at {width}×{height}, but the requested size is {size[0]}×{size[1]}")


def sample_light_color(rng: Generator, saturation: float) -> Tensor:
    """Return (3, 1, 1), which varies the most from warm to cool."""
    log_color = saturation * (rng.normal() * np.array([1, 0, -1.3]) + rng.normal(0, 0.4, 3))
    return torch.tensor(3 * np.exp(log_color) / np.exp(log_color).sum()).float()[:, None, None]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def mix_source(scene: RenderedScene, light_indices: np.ndarray, rng: Generator) -> Tensor:
    """Return the views under daylight and some of `light_indices`, with an exposure that varies between them."""
    lightings = [(scene.albedo, 0.3), *((image, 1) for image in scene.daylight)]
    lightings += [(scene.radiance[index], 1) for index in light_indices if rng.random() < 0.3]
    light = torch.zeros_like(scene.albedo)
    for image, weight in lightings:
        light.addcmul_(image, weight * rng.random() * sample_light_color(rng, 0.1) / (image.mean() + 1e-6))
    exposure = sample_log_uniform(rng, 0.08, 0.35) * torch.tensor(rng.lognormal(0, 0.15, (len(light), 1, 1, 1))).float()
    return encode_srgb((light * (exposure / light.mean())).clamp(max=1))


def mix_target(scene: RenderedScene, light_indices: np.ndarray, rng: Generator) -> tuple[Tensor, Tensor]:
    """Return the linear map and the sRGB target under `light_indices` and, sometimes, uniform ambient light."""
    lighting_map, light = torch.zeros_like(scene.albedo), torch.zeros_like(scene.albedo)
    for index in light_indices:
        mean = scene.lighting_maps[index].mean() + scene.radiance[index].mean() + 1e-6
        weight = sample_log_uniform(rng, 0.12, 1) / len(light_indices) * sample_light_color(rng, 0.35) / mean
        lighting_map.addcmul_(scene.lighting_maps[index], weight)
        light.addcmul_(scene.radiance[index], weight)
    if rng.random() < 0.25:
        ambient = sample_log_uniform(rng, 0.02, 0.3) * sample_light_color(rng, 0.35)
        lighting_map += ambient * (scene.depth[:, None] > 0)
        light.addcmul_(scene.albedo, ambient)
    return lighting_map, encode_srgb(light.clamp(max=1))


def retexture_scene(scene: RenderedScene, rng: Generator) -> RenderedScene:
    """Multiply every image by a random solid texture, which approximates new materials and agrees between views."""
    frequencies = rng.normal(size=(3, 3)) * sample_log_uniform(rng, 2, 20) / float(scene.depth.mean())
    waves = torch.einsum("kc,vchw->vkhw", torch.tensor(frequencies).float(), scene.positions).add(1).sin()
    pattern = (rng.uniform(1, 20) * (waves.sum(1, keepdim=True) - rng.normal())).sigmoid()
    first, second = (rng.uniform(0.5, 1) * sample_light_color(rng, 0.15) for _ in range(2))
    gain = torch.where(scene.depth[:, None] > 0, 1.2 * torch.lerp(first, second, pattern), 1)
    return replace(scene, **{x: getattr(scene, x) * gain for x in ("radiance", "daylight", "palette", "albedo")})


def perturb_lighting_map(lighting_map: Tensor, rng: Generator) -> Tensor:
    """Shift, blur and mottle a map, as a reconstruction's errors do."""
    x, y = rng.integers(-1, 2, 2).tolist()
    shifted = F.pad(lighting_map, (x, -x, y, -y), "replicate")
    noise = torch.tensor(rng.lognormal(0, 0.2 * rng.random(), (len(lighting_map), 1, 16, 24))).float()
    return torch.lerp(shifted, apply_box_filter(shifted, 1), rng.random()) * resize_like(noise, lighting_map)


def make_casting_sample(scene: RenderedScene, rng: Generator, augment: bool) -> CastingSample:
    """Return a pair whose source and target share no light."""
    if augment and rng.random() < 0.7:
        scene = retexture_scene(scene, rng)
    target_indices, others = np.split(rng.permutation(len(scene.radiance)), [rng.choice([1, 1, 2, 2, 3])])
    source, (lighting_map, target) = mix_source(scene, others, rng), mix_target(scene, target_indices, rng)
    palette = encode_srgb(scene.palette.clamp(max=1)).transpose(0, 1)
    if augment and rng.random() < 0.3:
        lighting_map = perturb_lighting_map(lighting_map, rng)
    if augment and rng.random() < 0.5:
        return CastingSample(*(x.flip(-1) for x in (source, lighting_map, palette[:, MIRRORED_PALETTE_ORDER], target)))
    return CastingSample(source, lighting_map, palette, target)


def load_casting_sample(path: Path, rng: Generator) -> CastingSample:
    """Return an augmented sample, with the views in random order."""
    return make_casting_sample(RenderedScene.load(path, rng.permutation(VIEW_COUNT).tolist()), rng, augment=True)


def load_palette_sample(path: Path, rng: Generator, directions: list[str]) -> PaletteSample:
    sample = make_casting_sample(RenderedScene.load(path, [int(rng.integers(VIEW_COUNT))]), rng, augment=True)
    return PaletteSample(sample.source[0], sample.palette[0, [list(PALETTE_DIRECTIONS).index(x) for x in directions]])
