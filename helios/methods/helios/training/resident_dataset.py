"""A dataset that is decoded once, and sampled and augmented on the device."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from helios.core.errors import HeliosError
from helios.core.progress import track_progress
from helios.media.tensors import convert_dtype
from helios.methods.helios.config import BOX_CHANNEL_COUNT
from helios.methods.helios.training.discriminator import classify_lighting
from helios.methods.helios.training.samples import Sample, load_sample, report_unreadable_frame
from helios.methods.helios.training.synthesis import draw_uniform, make_crop_grid, warp_image

MAX_DEVICE_MEMORY_FRACTION = 0.4  # larger datasets stay in host memory


class Frames(NamedTuple):
    pixels: Tensor  # (N, 3 + 4, H, W) uint8: sRGB, then the box masks
    altitudes: Tensor  # (N,), where NaN marks an unreadable frame


class ResidentBatch(NamedTuple):
    """The first half is above the horizon and the second below it. Only the last frame of a half may be twilight."""

    image: Tensor  # (B, 3, H, W), sRGB in 0..1
    box_masks: Tensor  # (B, 4, H, W)
    altitude: Tensor  # (B,)
    batch_index: Tensor  # a scalar


def load_resident_frames(samples: list[Sample], size: tuple[int, int]) -> Frames:
    """Decode `samples` at `size` (W, H) into host memory."""
    pixels = torch.empty(len(samples), 3 + BOX_CHANNEL_COUNT, size[1], size[0], dtype=torch.uint8)

    def load_frame(index: int) -> float:
        try:
            pixels[index] = convert_dtype(torch.cat(load_sample(samples[index], size)), torch.uint8)
        except HeliosError as error:
            report_unreadable_frame(str(error))
            return torch.nan
        return samples[index].altitude

    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        altitudes = list(track_progress(executor.map(load_frame, range(len(samples))), "loading frames", len(samples)))
    return Frames(pixels, torch.tensor(altitudes))


class ResidentDataset(Dataset[ResidentBatch]):
    """Random crops of `frames` at `size` (W, H), with random mirroring and gamma, drawn from torch's generator.

    A batch has `pair_count` day and night frames. `twilight_fraction` of the pairs, up to one in each batch, has a
    twilight frame instead on its side of the horizon.
    """

    def __init__(
        self, frames: Frames, size: tuple[int, int], pair_count: int, twilight_fraction: float, device: torch.device
    ) -> None:
        fits = (
            device.type != "cuda"
            or frames.pixels.nbytes < MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        )
        self.pixels, self.altitudes = (tensor.to(device) if fits else tensor for tensor in frames)
        classes = classify_lighting(self.altitudes).where(self.altitudes.isfinite(), -1)
        self.night, self.twilight, self.day = ((classes == index).nonzero()[:, 0] for index in range(3))
        self.size, self.pair_count, self.twilight_fraction, self.device = size, pair_count, twilight_fraction, device

    def draw_indices(self) -> Tensor:
        def draw(candidates: Tensor, count: int) -> Tensor:
            return candidates[torch.randint(len(candidates), (count,), device=candidates.device)]

        indices = torch.stack([draw(self.day, self.pair_count), draw(self.night, self.pair_count)])
        if len(self.twilight) and torch.rand(()) < self.twilight_fraction * self.pair_count:
            replacement = draw(self.twilight, 1)
            is_below = self.altitudes[replacement] < 0
            indices[:, -1] = torch.where(torch.cat([~is_below, is_below]), replacement, indices[:, -1])
        return indices.flatten()

    def __getitem__(self, index: int) -> ResidentBatch:
        indices, count, device = self.draw_indices(), 2 * self.pair_count, self.device
        pixels, altitude = self.pixels[indices].to(device) / 255, self.altitudes[indices].to(device)
        scale = draw_uniform(0.8, 1.15, count, device=device).clamp(max=1)
        grid = make_crop_grid(self.size, scale, mirror=torch.rand(count, device=device) < 0.5)
        log_gamma = draw_uniform(-0.14, 0.12, count, 1, 1, 1, device=device) + 0.015 * torch.randn(
            count, 3, 1, 1, device=device
        )
        image = warp_image(pixels[:, :3], grid).clamp(0, 1) ** log_gamma.exp()
        box_masks = F.grid_sample(pixels[:, 3:], grid, "bilinear", "border", align_corners=False)
        return ResidentBatch(image, box_masks, altitude, torch.full((), index, device=device))
