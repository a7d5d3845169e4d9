"""Tune the light judges' segmenter on CamVid, and print its mIoU on the test frames.

`python tools/tune_segmenter.py CAMVID`, where CAMVID is SegNet's packaging: train/, trainannot/, test/, testannot/.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import typer
from PIL import Image, ImageOps
from torch import Tensor

from helios.core.progress import track_progress
from helios.data.masks import CLASS_COUNTS, read_mask
from helios.evaluation import segmenter
from helios.evaluation.extractors import Dinov2, LightSegmenter
from helios.evaluation.frame_metrics import compute_mask_confusion
from helios.evaluation.metrics import mean_iou
from helios.evaluation.suite import LIGHT_MODELS
from helios.media.images import load_image
from helios.models.checkpoint import cast_to_float16, write_tensors

CLASS_COUNT = CLASS_COUNTS["camvid"]
MASK_SIZE = (4 * segmenter.GRID[1], 4 * segmenter.GRID[0])


def load_frames(root: Path, split: str) -> list[tuple[Image.Image, Image.Image]]:
    masks = root / f"{split}annot"
    return [
        (load_image(path).oriented_rgb, read_mask(masks / f"{path.stem}.png", "camvid"))
        for path in sorted((root / split).iterdir())
    ]


@torch.no_grad()
def extract_features(dinov2: Dinov2, pairs: list[tuple[Image.Image, Image.Image]]) -> tuple[Tensor, Tensor]:
    """Return feature maps and masks of each frame, and of a mirrored, darkened copy that stands in for night."""
    maps, masks = [], []
    gammas = torch.rand(len(pairs)) * 2 + 1
    for (image, mask), gamma in track_progress(zip(pairs, gammas, strict=True), "features", len(pairs)):
        dark = image.point((255 / gamma * torch.linspace(0, 1, 256) ** gamma).round().int().tolist() * 3)
        for view, ids in ((image, mask), (ImageOps.mirror(dark), ImageOps.mirror(mask))):
            maps.append(segmenter.make_feature_map(dinov2.run_backbone(view).hidden_states).half())
            masks.append(np.array(ids.resize(MASK_SIZE, Image.Resampling.NEAREST)))
    return torch.cat(maps), torch.from_numpy(np.stack(masks)).long().clamp(max=CLASS_COUNT)


def main(camvid: Path, steps: int = 1200) -> None:
    torch.manual_seed(0)
    dinov2, head = Dinov2(LIGHT_MODELS["dinov2"], torch.device("cpu")), segmenter.build_head()
    maps, masks = extract_features(dinov2, load_frames(camvid, "train"))
    class_weights = masks.flatten().bincount()[:CLASS_COUNT] ** -0.3
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps, pct_start=0.1)
    for _ in track_progress(range(steps), "tuning", steps):
        batch = torch.randint(len(maps), (6,))
        optimizer.zero_grad()
        F.cross_entropy(head(maps[batch].float()), masks[batch], class_weights, ignore_index=CLASS_COUNT).backward()
        optimizer.step()
        scheduler.step()
    write_tensors(segmenter.WEIGHTS_PATH, cast_to_float16(head.state_dict()))

    model, test = LightSegmenter(dinov2), load_frames(camvid, "test")
    matrix = torch.stack([compute_mask_confusion(mask, "camvid", model(image), "camvid") for image, mask in test]).sum(
        0
    )
    print(f"mIoU {mean_iou(matrix):.3f}, pixel accuracy {matrix.trace() / matrix.sum():.3f}, {len(test)} frames")


if __name__ == "__main__":
    typer.run(main)
