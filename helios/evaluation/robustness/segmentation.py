"""mIoU, from one confusion matrix over the set."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from helios.core.errors import HeliosError
from helios.data.masks import read_mask
from helios.evaluation.metrics import confusion_matrix
from helios.evaluation.robustness.dataset import ClassIndices, LabeledFrame
from helios.evaluation.robustness.predictors import Prediction
from helios.evaluation.robustness.scores import ConditionScores, Resamples
from helios.media.images import DecodedImage

CLASS_NAMES = {
    "camvid": (
        "sky",
        "building",
        "pole",
        "road",
        "pavement",
        "tree",
        "sign",
        "fence",
        "car",
        "pedestrian",
        "bicyclist",
    ),
    "cityscapes": (
        *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic light", "traffic sign", "vegetation"),
        *("terrain", "sky", "person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"),
    ),
}


def count_pixels(frame: LabeledFrame, decoded: DecodedImage, prediction: Prediction, classes: ClassIndices) -> Tensor:
    """Return the confusion matrix (C, C + 1). The last column counts predictions of classes that are not evaluated."""
    assert frame.row.mask
    mask, count = decoded.orient_like_image(read_mask(frame.row.mask, frame.row.mask_classes)), len(classes.names)
    if mask.size != decoded.oriented_rgb.size:
        raise HeliosError(f"{frame.row.mask} is not the size of its frame")
    names, lookup = CLASS_NAMES[frame.row.mask_classes], np.full(256, -1)
    lookup[: len(names)] = [classes.dataset.get(name, -1) for name in names]
    labels = np.asarray(Image.fromarray(prediction["mask"]).resize(mask.size, Image.Resampling.NEAREST))
    truth, predicted = (
        torch.from_numpy(x) % (count + 1) for x in (lookup[np.asarray(mask)], classes.predictor[labels])
    )
    return confusion_matrix(truth, predicted, count + 1)[:count]


def compute_iou(confusion: Tensor) -> Tensor:
    """Return the IoU (..., C) of `confusion` (..., C, C + 1). It is NaN for a class that does not occur."""
    intersection = confusion.diagonal(dim1=-2, dim2=-1)
    return intersection / (confusion.sum(-1) + confusion.sum(-2)[..., :-1] - intersection)


def score_masks(frames: list[Tensor], names: list[str], weights: Tensor) -> ConditionScores:
    """Return mIoU and each class's IoU. Only classes in the masks count, so every altitude averages the same ones."""
    confusions = torch.stack(frames).double()
    present = confusions.sum(2) > 0
    iou = compute_iou(torch.tensordot(weights.double(), confusions, 1)).where(weights @ present.float() > 0, torch.nan)
    metrics = {"miou": Resamples("mIoU", iou.nanmean(1), len(frames))}
    class_values = {}
    for name, values, count in zip(names, iou.T.contiguous(), present.sum(0).tolist(), strict=True):
        if count:
            metrics[f"miou/class/{name}"], class_values[name] = Resamples(name, values, count), values
    frame_ious = compute_iou(confusions).where(present, torch.nan).nanmean(1).tolist()
    return ConditionScores(metrics, {"miou": class_values}, frame_ious=frame_ious)
