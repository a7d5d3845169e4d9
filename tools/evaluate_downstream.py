"""Measure the benefit of training on relit frames: `python tools/evaluate_downstream.py TRAIN.csv VAL.csv`.

A center-based detection head is trained on the cached features of a frozen ImageNet backbone. Every condition has the
same day frames and step count; all but the first add as many night frames. The test set is real night frames.
A condition's gain over day frames alone is given as a fraction of the gain from real nights.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import typer
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_area, generalized_box_iou_loss

from helios.data.boxes import load_boxes
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_FULL_DAY_ALTITUDE
from helios.data.manifest import ManifestRow, read_manifest
from helios.evaluation.bootstrap import sample_weights, summarize_resamples
from helios.evaluation.robustness.detection import FrameBoxes, score_detections
from helios.media.images import load_image
from helios.media.tensors import from_pil
from helios.models.backbone import TimmBackbone
from helios.models.ops import normalize_image
from helios.transforms.torchvision import RandomRelight

CLASS_NAMES = ["vehicle", "person", "traffic light", "traffic sign"]
CLASS_INDICES = {"car": 0, "truck": 0, "bus": 0, "person": 1, "rider": 1, "traffic light": 2, "traffic sign": 3}
SIZE, STRIDE, MIN_BOX_AREA = (384, 216), 8, 92  # pixels; the test ignores boxes that are small for COCO at 1280×720
HEAD_WIDTH, BATCH_SIZE, LEARNING_RATE, MAX_DETECTIONS = 48, 4, 1e-2, 50
CELL_CENTERS = torch.stack(torch.meshgrid(*(torch.arange(STRIDE / 2, x, STRIDE) for x in SIZE), indexing="xy"), -1)


class Example(NamedTuple):
    """One frame. Maps have h × w cells of `STRIDE` pixels."""

    fine: Tensor  # float16 features (h, w, C)
    coarse: Tensor  # the same at twice the stride
    heatmap: Tensor  # (h, w, classes), 1 at the cell nearest to each object's center
    cell_boxes: Tensor  # (h, w, 4): the box of the object that is hottest at each cell
    objects: Tensor  # (N, 5): class index, left, top, right and bottom


class DetectionHead(nn.Module):
    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()

        def make_block(inputs: int, kernel_size: int) -> list[nn.Module]:
            return [nn.Conv2d(inputs, HEAD_WIDTH, kernel_size, padding="same"), nn.BatchNorm2d(HEAD_WIDTH), nn.ReLU()]

        self.fine = nn.Sequential(*make_block(fine_channels, 1))
        self.coarse = nn.Sequential(*make_block(coarse_channels, 1), *make_block(HEAD_WIDTH, 3))
        self.merge = nn.Sequential(*make_block(HEAD_WIDTH, 3), nn.Conv2d(HEAD_WIDTH, len(CLASS_NAMES) + 4, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, examples: list[Example]) -> tuple[Tensor, Tensor]:
        """Return logits (B, h, w, classes) and boxes (B, h, w, 4)."""
        fine, coarse = (torch.stack([x[level] for x in examples]).float().permute(0, 3, 1, 2) for level in (0, 1))
        context = F.interpolate(self.coarse(coarse), scale_factor=2.0)[:, :, : fine.shape[2]]
        output = self.merge(self.fine(fine) + context).permute(0, 2, 3, 1)
        offset, half_size = STRIDE * output[..., -4:-2], STRIDE * output[..., -2:].clamp(max=4).exp()
        center = CELL_CENTERS + offset
        return output[..., :-4] - 4, torch.cat([center - half_size, center + half_size], -1)


def make_targets(objects: Tensor) -> tuple[Tensor, Tensor]:
    """Return `Example.heatmap` and `Example.cell_boxes`. Each object is a Gaussian that scales with its box."""
    heatmap, cell_boxes = (torch.zeros(*CELL_CENTERS.shape[:2], count) for count in (len(CLASS_NAMES), 4))
    for label, box in zip(objects[:, 0].long(), objects[:, 1:], strict=True):
        deviation = ((box[2:] - box[:2]) / 5).clamp(min=4)
        distances = ((CELL_CENTERS - (box[:2] + box[2:]) / 2) / deviation).square().sum(-1)
        heat = ((distances.min() - distances) / 2).exp()
        cell_boxes[heat > heatmap.amax(-1)] = box
        heatmap[..., label] = heatmap[..., label].maximum(heat)
    return heatmap, cell_boxes


@torch.no_grad()
def extract_examples(
    backbone: TimmBackbone, rows: list[ManifestRow], transform: Callable[[Image.Image], Image.Image] = Image.Image.copy
) -> list[Example]:
    examples = []
    for row, boxes in zip(rows, load_boxes(rows), strict=True):
        image = load_image(row.image).oriented_rgb
        labeled = [[CLASS_INDICES[box.category], *box[1:]] for box in boxes or () if box.category in CLASS_INDICES]
        objects = torch.tensor(labeled).view(-1, 5) * torch.tensor([1, *np.divide(SIZE, image.size).tolist() * 2])
        _, *levels = backbone(normalize_image(from_pil(transform(image).resize(SIZE))[None] / 255))
        fine, coarse = (level[0].permute(1, 2, 0).half() for level in levels)
        examples.append(Example(fine, coarse, *make_targets(objects), objects))
    return examples


def compute_loss(logits: Tensor, boxes: Tensor, examples: list[Example]) -> Tensor:
    """A focal loss with the heatmap as its soft target, plus GIoU at the cells near each center."""
    heatmap, targets = torch.stack([x.heatmap for x in examples]), torch.stack([x.cell_boxes for x in examples])
    entropy, heat = F.binary_cross_entropy_with_logits(logits, heatmap, reduction="none"), heatmap.amax(-1)
    focal = (entropy * (logits.sigmoid() - heatmap).square()).sum() / heatmap.sum().clamp(min=1)
    weights = heat[is_near := heat > 0.3]
    return focal + 2 * weights @ generalized_box_iou_loss(boxes[is_near], targets[is_near]) / (weights.sum() + 1)


def train_head(examples: list[Example], seed: int, steps: int) -> DetectionHead:
    torch.manual_seed(seed)
    head = DetectionHead(examples[0].fine.shape[-1], examples[0].coarse.shape[-1])
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.1)
    for indices in torch.randint(len(examples), (steps, BATCH_SIZE)).tolist():
        logits, boxes = head(batch := [examples[index] for index in indices])
        compute_loss(logits, boxes, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return head.eval()


@torch.no_grad()
def score_head(head: DetectionHead, examples: list[Example], weights: Tensor) -> Tensor:
    """Return AP50 (1 + classes, R), first the mean over the classes, under each row of the bootstrap `weights`."""
    frames = []
    for example in examples:
        logits, cell_boxes = head([example])
        scores, indices = logits.flatten().topk(6 * MAX_DETECTIONS)
        labels, boxes = indices % len(CLASS_NAMES), cell_boxes.view(-1, 4)[indices // len(CLASS_NAMES)]
        kept = batched_nms(boxes, scores, labels, 0.45)[:MAX_DETECTIONS]
        detections, is_large = (
            torch.column_stack([labels, boxes, scores])[kept],
            box_area(example.objects[:, 1:]) >= MIN_BOX_AREA,
        )
        frames.append(
            FrameBoxes(*(x.numpy() for x in (example.objects[is_large], detections, example.objects[~is_large])))
        )
    metrics = score_detections(frames, CLASS_NAMES, weights, 0).metrics
    return torch.stack([metrics[key].values for key in ("ap50", *(f"ap50/class/{name}" for name in CLASS_NAMES))])


def darken_image(image: Image.Image) -> Image.Image:
    gain, gamma = torch.empty(()).uniform_(0.25, 0.8).item(), torch.empty(()).uniform_(1, 2.5).item()
    return image.point(lambda level: 255 * gain * (level / 255) ** gamma)


def main(
    train: Path,
    val: Path,
    model: str = "bundled",
    frames: int = 500,
    steps: int = 1000,
    seeds: int = 3,
    backbone: str = "resnet18.a1_in1k",
) -> None:
    torch.set_flush_denormal(True)  # the tails of the heatmaps are otherwise slow
    network, rows = TimmBackbone(backbone, pretrained=True), [x for x in read_manifest(train) if x.split == "train"]
    network.fuse_batch_norms()
    days = [row for row in rows if row.altitude >= MIN_FULL_DAY_ALTITUDE][:frames]
    nights = [row for row in rows if row.altitude < MAX_NIGHT_ALTITUDE][:frames]
    test_rows = [row for row in read_manifest(val) if row.split == "val" and row.altitude < MAX_NIGHT_ALTITUDE]
    day, test = extract_examples(network, days), extract_examples(network, test_rows)
    weights, results = sample_weights([row.sequence for row in test_rows], 0), {}
    conditions: dict[str, tuple[list[ManifestRow], Callable]] = {
        "day only": ([], Image.Image.copy),
        "day and real nights": (nights, Image.Image.copy),
        "day and plain darkening": (days, darken_image),
        "day and this model's nights": (days, RandomRelight(p=1, model=model, camera=True)),
        "the same without the camera model": (days, RandomRelight(p=1, model=model)),
        "and without variety": (days, RandomRelight(p=1, model=model, variety=0)),
    }
    print(f"AP50 on {len(test)} real nights, after {steps} steps on {len(days)} day frames and as many more.\n")
    print(f"| trained on | mean | for each seed | {' | '.join(CLASS_NAMES)} | gain: mean | gain: vehicle |")
    print("|---" * (5 + len(CLASS_NAMES)) + "|")
    for name, (extra_rows, transform) in conditions.items():
        torch.manual_seed(0)
        examples = day + extract_examples(network, extra_rows, transform)
        scores = torch.stack([score_head(train_head(examples, seed, steps), test, weights) for seed in range(seeds)])
        results[name], fractions = scores.mean(0)[:2], ["", ""]
        if len(results) > 2:
            baseline, real, *_ = results.values()
            gains = (summarize_resamples(name, x, len(test)) for x in (results[name] - baseline) / (real - baseline))
            fractions = [f"{gain.value:.0%} ({gain.low:.0%} to {gain.high:.0%})" for gain in gains]
        mean, *by_class = (f"{value:.3f}" for value in scores.mean(0)[:, 0])
        by_seed = ", ".join(f"{value:.3f}" for value in scores[:, 0, 0])
        print(f"| {' | '.join([name, mean, by_seed, *by_class, *fractions])} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
