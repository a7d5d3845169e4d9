"""The loss and the batches of a center-based detector."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import Dataset
from torchvision.ops import generalized_box_iou_loss

from helios.methods.objects.detector import CenterDetector, make_cell_centers
from helios.methods.objects.training.frames import LabeledFrame, load_thumbnail

CROP_HEIGHT, CROP_WIDTH = 160, 288
BOX_WEIGHT = 3


class DetectionBatch(NamedTuple):
    images: Tensor  # (B, 3, H, W) in 0..255
    classes: list[Tensor]
    boxes: list[Tensor]


def compute_detection_loss(
    logits: Tensor, predicted: Tensor, centers: Tensor, classes: Tensor, boxes: Tensor
) -> Tensor:
    """Return one image's focal loss and generalized IoU loss, summed over its `classes` (N,) and `boxes` (N, 4).

    `logits` (classes, h, w) and `predicted` boxes (4, h, w) belong to cells at `centers` (2, h, w), in pixels.
    """
    heat, box_loss = torch.zeros_like(logits), logits.new_zeros(())
    if len(classes):
        middle, size = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        distances = ((centers - middle[..., None, None]) / (0.12 * size + 1)[..., None, None]).square().sum(1)
        peaks = (-(distances - distances.amin((1, 2), keepdim=True)).clamp(max=60) / 2).exp()
        for index in classes.unique():
            heat[index] = peaks[classes == index].amax(0)
        weights = peaks * (peaks > 0.2)
        objects, rows, columns = weights.nonzero().T
        errors = generalized_box_iou_loss(predicted[:, rows, columns].T, boxes[objects])
        box_loss = (errors * weights[objects, rows, columns] / weights.sum((1, 2))[objects]).sum()
    score = logits.sigmoid()
    positive = (1 - score) ** 2 * F.logsigmoid(logits)
    negative = (1 - heat) ** 4 * score**2 * F.logsigmoid(-logits)
    return BOX_WEIGHT * box_loss - torch.where(heat >= 1, positive, negative).sum()


class DetectionLoss(nn.Module):
    def __init__(self, detector: CenterDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, batch: DetectionBatch) -> tuple[Tensor, dict[str, Tensor]]:
        logits, predicted = self.detector(batch.images)
        centers = make_cell_centers(logits)
        samples = zip(logits, predicted, batch.classes, batch.boxes, strict=True)
        total = torch.stack([compute_detection_loss(a, b, centers, classes, boxes) for a, b, classes, boxes in samples])
        loss = total.sum() / max(sum(map(len, batch.classes)), 1)
        return loss, {"detection": loss.detach()}


class DetectionDataset(Dataset):
    """Maps an index to a batch of crops near objects, with random scales, flips and exposures."""

    def __init__(self, frames: list[LabeledFrame], batch_size: int, zoom: float, seed: list[int]) -> None:
        self.frames, self.batch_size, self.zoom, self.seed = frames, batch_size, zoom, seed

    def draw_sample(self, rng: np.random.Generator) -> tuple[np.ndarray, Tensor, Tensor]:
        frame = self.frames[rng.integers(len(self.frames))]
        image, boxes = load_thumbnail(frame)
        scale, size = self.zoom * np.exp(rng.uniform(-0.3, 0.25)), np.array([CROP_WIDTH, CROP_HEIGHT])
        extent = scale * np.array(image.shape[1::-1])
        center = rng.uniform(0, extent)
        if len(boxes) and rng.random() < 0.75:
            center = scale * boxes[rng.integers(len(boxes))].reshape(2, 2).mean(0) + size * rng.uniform(-0.35, 0.35, 2)
        origin = (center - size / 2).clip(0, np.maximum(extent - size, 0))
        matrix = np.column_stack([scale * np.eye(2), (scale - 1) / 2 - origin])
        crop = cv2.warpAffine(image, matrix, (CROP_WIDTH, CROP_HEIGHT))
        whole = scale * boxes - np.tile(origin, 2)
        boxes = whole.clip(0, np.tile(size, 2))
        if rng.random() < 0.5:
            crop, boxes = crop[:, ::-1], boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [CROP_WIDTH, 0, CROP_WIDTH, 0]
        is_visible = (boxes[:, 2:] - boxes[:, :2] > 0.2 * (whole[:, 2:] - whole[:, :2])).all(1)
        gain = (np.exp(rng.uniform(-0.35, 0.3)) * rng.uniform(0.93, 1.07, 3)).astype(np.float32)
        classes = torch.from_numpy(frame.classes[is_visible])
        return np.minimum(crop * gain, 255), classes, torch.from_numpy(boxes[is_visible]).float()

    def __getitem__(self, index: int) -> DetectionBatch:
        rng = np.random.default_rng([*self.seed, index])
        images, classes, boxes = zip(*(self.draw_sample(rng) for _ in range(self.batch_size)), strict=True)
        return DetectionBatch(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), list(classes), list(boxes))
