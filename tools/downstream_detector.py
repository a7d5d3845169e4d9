"""The detector that `evaluate_downstream.py` trains end to end. No helios model is trained against it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_area, box_iou

from helios.core.progress import track_progress
from helios.evaluation.metrics import average_precision
from helios.methods.objects.detector import CLASS_COUNT, make_cell_centers
from helios.methods.objects.training.detection import compute_detection_loss

STRIDE, WIDTH, BATCH_SIZE = 4, 48, 8
CROP_HEIGHT, CROP_WIDTH, CROP_TOPS = 128, 224, (10, 70)
TEST_TOP, TEST_BOTTOM = 8, 184  # the rows of a thumbnail that hold its objects
MIN_BOX_AREA = 92  # 32×32 pixels at 1280×720


class Example(NamedTuple):
    image: Tensor  # uint8 (3, 216, 384)
    classes: Tensor
    boxes: Tensor


class Detector(nn.Module):
    """A center-based detector on ResNet-18."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = cast(
            Any, timm.create_model("resnet18.a1_in1k", True, features_only=True, out_indices=(1, 2, 3))
        )
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH))
            for channels in (64, 128, 256)
        )
        hidden, output = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False), nn.Conv2d(WIDTH, CLASS_COUNT + 4, 1)
        output.bias = nn.Parameter(torch.tensor([-4.0] * CLASS_COUNT + [0.5] * 4))
        self.head = nn.Sequential(nn.ReLU(), hidden, nn.BatchNorm2d(WIDTH), nn.ReLU(), output)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class logits and the boxes, both (B, 4, H / 4, W / 4), of `images` in 0..255."""
        features = self.backbone((images.contiguous(memory_format=torch.channels_last) / 255 - 0.45) / 0.225)
        *levels, x = (lateral(level) for lateral, level in zip(self.lateral, features, strict=True))
        for level in reversed(levels):
            x = level + F.interpolate(x, level.shape[2:], mode="bilinear")
        logits, log_distances = self.head(x).split([CLASS_COUNT, 4], 1)
        before, after = (STRIDE * log_distances.clamp(max=5).exp()).split(2, 1)
        centers = make_cell_centers(logits, STRIDE)
        return logits, torch.cat([centers - before, centers + after], 1)


def augment_example(example: Example, rng: np.random.Generator) -> Example:
    top, left = rng.integers(*CROP_TOPS), rng.integers(0, example.image.shape[2] - CROP_WIDTH + 1)
    image = example.image[:, top : top + CROP_HEIGHT, left : left + CROP_WIDTH].float()
    boxes = (
        (example.boxes - torch.tensor([left, top] * 2))
        .clamp(min=0)
        .minimum(torch.tensor([CROP_WIDTH, CROP_HEIGHT] * 2))
    )
    if rng.random() < 0.5:
        image = image.flip(2)
        boxes = boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]) + torch.tensor([CROP_WIDTH, 0] * 2)
    is_kept = (boxes[:, 2:] - boxes[:, :2]).amin(1) > 1.5
    return Example((image * rng.uniform(0.7, 1.3)).clamp(0, 255), example.classes[is_kept], boxes[is_kept])


def train_detector(model: Detector, sets: Sequence[list[Example]], steps: int, seed: int, final_factor: float) -> None:
    """Train on batches with equal parts of `sets`. The learning rate decays to `final_factor` of its peak."""
    rng, heads = np.random.default_rng(seed), [*model.lateral.parameters(), *model.head.parameters()]
    groups = [{"params": model.backbone.parameters(), "lr": 8e-4}, {"params": heads, "lr": 4e-3}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1, final_factor + 1.5 * (1 - step / steps))
    )
    model.train()
    for _ in track_progress(range(steps), "detector", steps):
        sources = (sets[index % len(sets)] for index in range(BATCH_SIZE))
        batch = [augment_example(source[rng.integers(len(source))], rng) for source in sources]
        logits, predicted = model(torch.stack([x.image for x in batch]))
        centers = make_cell_centers(logits, STRIDE)
        losses = [
            compute_detection_loss(a, b, centers, *x[1:]) for a, b, x in zip(logits, predicted, batch, strict=True)
        ]
        optimizer.zero_grad()
        (torch.stack(losses).sum() / max(sum(len(x.classes) for x in batch), 1)).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def match_detections(model: Detector, examples: list[Example]) -> Tensor:
    """Return a row for each detection that counts: its frame's index, its class, its score, and whether it is right."""
    rows = []
    for frame_index, example in enumerate(examples):
        (logits,), (predicted,) = model.eval()(example.image[None, :, TEST_TOP:TEST_BOTTOM].float())
        scores, indices = (logits.sigmoid() * (logits == F.max_pool2d(logits, 3, 1, 1))).flatten().topk(100)
        classes, cells = indices // logits[0].numel(), indices % logits[0].numel()
        boxes = predicted.flatten(1).T[cells] + torch.tensor([0, TEST_TOP] * 2)
        overlaps = (box_iou(boxes, example.boxes) * (classes[:, None] == example.classes)).numpy()
        for index in batched_nms(boxes, scores, classes, 0.6).tolist():
            box, is_hit = boxes[index], overlaps[index].max(initial=0) >= 0.5
            if is_hit:
                box = example.boxes[match := overlaps[index].argmax()]
                overlaps[:, match] = 0
            if box_area(box[None]) >= MIN_BOX_AREA:
                rows.append([frame_index, classes[index].item(), scores[index].item(), float(is_hit)])
    return torch.tensor(rows)


def compute_ap50(matches: Tensor, examples: list[Example], weights: Tensor) -> Tensor:
    """Return (classes, R): AP50 of `match_detections` under each row of the frames' bootstrap `weights`."""
    counts = [x.classes[box_area(x.boxes) >= MIN_BOX_AREA].bincount(minlength=CLASS_COUNT) for x in examples]
    totals, results = weights @ torch.stack(counts).to(weights.dtype), []
    for index in range(CLASS_COUNT):
        frames, _, scores, hits = matches[matches[:, 1] == index].T
        results.append(average_precision(scores, hits.bool(), totals[:, index], weights[:, frames.long()]))
    return torch.stack(results)
