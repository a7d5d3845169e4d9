"""Scores of multi-view relighting on held-out rendered scenes."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

from helios.core.errors import HeliosError
from helios.core.progress import track_progress
from helios.evaluation.extractors import Dinov2
from helios.media.tensors import convert_dtype, to_pil
from helios.methods.lume.training.rendered_scenes import RenderedScene, list_scene_files, make_casting_sample
from helios.scenes.scene import Camera

type Method = Callable[[list[np.ndarray], list[np.ndarray]], list[np.ndarray]]

DEPTH_TOLERANCE = 0.03  # relative; a point whose depth differs more is occluded
PERCEPTUAL_SIZE = (196, 126)


def warp_view(
    image: np.ndarray, cameras: tuple[Camera, Camera], depths: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Resample the float32 `image` of the first camera at the pixels of the second. Also return where both see."""
    coordinates, expected_depth = cameras[0].project(cameras[1].unproject(depths[1]))
    warped, depth = (cv2.remap(x, coordinates.astype(np.float32), None, cv2.INTER_LINEAR) for x in (image, depths[0]))
    return warped, (depths[1] > 0) & (np.abs(depth - expected_depth) < DEPTH_TOLERANCE * expected_depth)


def compute_warped_error(images: Tensor, scene: RenderedScene) -> float:
    """Return the mean squared difference between adjacent views of `images` (V, 3, H, W), where they overlap."""
    arrays, depths, errors = images.permute(0, 2, 3, 1).contiguous().numpy(), scene.depth.numpy(), []
    cameras = [Camera(scene.intrinsics.numpy(), pose, *depths.shape[:0:-1]) for pose in scene.camera_to_world.numpy()]
    for a, b in pairwise(range(len(images))):
        warped, overlap = warp_view(arrays[a], (cameras[a], cameras[b]), (depths[a], depths[b]))
        errors.append(np.square(warped - arrays[b])[overlap])
    return float(np.concatenate(errors).mean())


def extract_patch_tokens(dinov2: Dinov2, images: Tensor) -> Tensor:
    photos: list[Image.Image] = list(map(to_pil, images))
    return dinov2.net(torch.cat([dinov2.preprocess(x, PERCEPTUAL_SIZE) for x in photos])).last_hidden_state[:, 1:]


def score_methods(
    methods: Mapping[str, Method], directory: Path, dinov2: Dinov2, pair_count: int = 2
) -> dict[str, dict[str, np.ndarray]]:
    """Return each method's metrics, with one value for each scene in `directory/val`.

    A method maps uint8 views and linear lighting maps to uint8 views. All get the same `pair_count` mixes of each
    scene's lights. The entry `target` scores the path-traced views, as a reference for the warped error.
    """
    if not (paths := list_scene_files(directory, "val")):
        raise HeliosError(f"{directory} has no held-out scenes: run helios-data render {directory} --split val")
    rows: dict[str, list[list[float]]] = {name: [] for name in [*methods, "target"]}
    for index, path in enumerate(track_progress(paths, "scoring", len(paths))):
        scene, rng = RenderedScene.load(path), np.random.default_rng(index)
        for _ in range(pair_count):
            sample = make_casting_sample(scene, rng, augment=False)
            views = list(convert_dtype(sample.source, torch.uint8).permute(0, 2, 3, 1).contiguous().numpy())
            maps = list(sample.lighting_map.permute(0, 2, 3, 1).contiguous().numpy())
            outputs = {name: torch.from_numpy(np.stack(method(views, maps))) for name, method in methods.items()}
            results = {name: x.permute(0, 3, 1, 2) / 255 for name, x in outputs.items()} | {"target": sample.target}
            tokens = {name: extract_patch_tokens(dinov2, images) for name, images in results.items()}
            for name, images in results.items():
                psnr = peak_signal_noise_ratio(images, sample.target, 1.0)
                ssim = structural_similarity_index_measure(images, sample.target, data_range=1.0)
                distance = 1 - F.cosine_similarity(tokens[name], tokens["target"], dim=2).mean()
                rows[name].append([psnr.item(), float(ssim), distance.item(), compute_warped_error(images, scene)])  # type: ignore[arg-type]
    metrics = ["psnr", "ssim", "perceptual", "warped_mse"]
    means = {name: np.reshape(values, (len(paths), pair_count, -1)).mean(1) for name, values in rows.items()}
    return {name: dict(zip(metrics, values.T, strict=True)) for name, values in means.items()}
