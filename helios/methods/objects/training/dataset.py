"""The object network's training crops, which are held in memory."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from helios.core.progress import track_progress
from helios.methods.objects.crops import CLASS_NAMES, CROP_SIZE, SIGNAL, Crops, classify_signal, extract_crops
from helios.methods.objects.training.adversarial import R1_INTERVAL, CropBatch, ObjectBatch
from helios.methods.objects.training.frames import LabeledFrame, load_thumbnail

type SceneRelighter = Callable[[np.ndarray, int], np.ndarray]  # maps a day's thumbnail and a seed to its night

MAX_SHIFT = 1  # samples: the network never knows exactly where a box's edge is
MIN_BOX_SIDE, FULL_WEIGHT_SIDE = 3, 22  # pixels of the thumbnail; a smaller box is drawn less often
MAX_CROP_COUNT = 300_000  # for each time of day
CLASS_FRACTIONS = (0.66, 0.08, 0.12, 0.14)
JPEG_QUALITY = 85
MIN_SIGNAL_LEVEL = 120  # of 255: a darker signal in a real night faces away or is off


def compress_image(image: np.ndarray) -> np.ndarray:
    """Give `image` the artifacts of a stored frame."""
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def collect_crops(frames: list[LabeledFrame], relight_scene: SceneRelighter | None) -> Crops:
    """Return the crops of real nights or, with `relight_scene`, of days and their relit scenes."""
    parts, count = [], 0
    for index in track_progress(range(len(frames)), "days" if relight_scene else "nights", len(frames)):
        thumbnail, boxes = load_thumbnail(frames[index])
        classes = frames[index].classes
        states = [
            classify_signal(thumbnail, box, bool(relight_scene)) if object_class == SIGNAL else 0
            for object_class, box in zip(classes, boxes, strict=True)
        ]
        scene = [compress_image(relight_scene(thumbnail, index))] if relight_scene else []
        crops = extract_crops([*scene, thumbnail], boxes, classes, np.array(states, int), MAX_SHIFT)
        is_large = crops.sizes.min(1) >= MIN_BOX_SIDE
        parts.append([x[is_large] for x in crops])
        if (count := count + is_large.sum()) > MAX_CROP_COUNT:
            break
    return Crops(*map(np.concatenate, zip(*parts, strict=True)))


def drop_dark_signals(crops: Crops) -> Crops:
    inside = slice(CROP_SIZE // 4, -CROP_SIZE // 4)
    is_kept = (crops.condition[:, SIGNAL] == 0) | (
        crops.pixels[:, :3, inside, inside].max((1, 2, 3)) > MIN_SIGNAL_LEVEL
    )
    return Crops(*(x[is_kept] for x in crops))


def compute_sampling_weights(crops: Crops, class_fractions: np.ndarray) -> np.ndarray:
    """Return the cumulative probabilities of `crops`, which favor large boxes within each class."""
    is_class = crops.condition[:, : len(CLASS_NAMES)].astype(np.float64)
    weights = is_class * np.sqrt(crops.sizes.prod(1)).clip(max=FULL_WEIGHT_SIDE)[:, None] ** 1.5
    cumulative = (weights @ (class_fractions / (weights.sum(0) + 1e-9))).cumsum()
    return cumulative / cumulative[-1]


class CropDataset(Dataset):
    """Maps an index to a batch of day crops and of night crops. A class that one of them lacks is never drawn."""

    def __init__(self, day: Crops, night: Crops, batch_size: int, seed: list[int]) -> None:
        night = drop_dark_signals(night)
        self.day, self.night, self.batch_size, self.seed = day, night, batch_size, seed
        is_shared = np.all([x.condition[:, : len(CLASS_NAMES)].any(0) for x in (day, night)], 0)
        self.weights = [compute_sampling_weights(x, is_shared * CLASS_FRACTIONS) for x in (day, night)]

    def draw_batch(self, crops: Crops, weights: np.ndarray, rng: np.random.Generator) -> CropBatch:
        indices = weights.searchsorted(rng.random(self.batch_size), "right")
        pixels, axes = [], []
        for index, (left, top) in zip(indices, rng.integers(0, 2 * MAX_SHIFT + 1, (len(indices), 2)), strict=True):
            pixels.append(crops.pixels[index, :, top : top + CROP_SIZE, left : left + CROP_SIZE])
            axes.append(crops.axes[index, :, MAX_SHIFT:-MAX_SHIFT])
        arrays = np.stack(pixels), np.stack(axes), crops.sizes[indices], crops.condition[indices]
        return CropBatch(*map(torch.from_numpy, arrays))

    def __getitem__(self, index: int) -> ObjectBatch:
        rng = np.random.default_rng([*self.seed, index])
        day, night = (self.draw_batch(*x, rng) for x in zip((self.day, self.night), self.weights, strict=True))
        return ObjectBatch(day, night, index % R1_INTERVAL == 0)
