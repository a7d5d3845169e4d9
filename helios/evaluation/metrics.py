"""Metrics as plain functions of tensors. Features are (N, D), one row for each frame.

Where a function takes `weights`, (R, N), it scores R resamples at once and returns R values:
each row holds the number of times that each frame was drawn.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix
from torchvision.ops import box_iou

KERNEL_BLOCK_SIZE = 2000


def frechet_distance(x: Tensor, y: Tensor) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to `x` (N, D) and `y` (M, D), as in FID."""

    def factor_covariance(features: Tensor) -> Tensor:
        """Return a matrix r, with as few rows as possible, such that rᵀr is the covariance."""
        centered = (features - features.mean(0)) / (len(features) - 1) ** 0.5
        return centered if len(centered) <= centered.shape[1] else torch.linalg.qr(centered, "r").R

    x, y = x.double(), y.double()
    a, b = factor_covariance(x), factor_covariance(y)
    cross = a @ b.T
    trace_sqrt = torch.linalg.eigvalsh(cross @ cross.T).clamp(min=0).sqrt().sum()
    return float((x.mean(0) - y.mean(0)).square().sum() + a.square().sum() + b.square().sum() - 2 * trace_sqrt)


def compute_mean_kernel(
    x: Tensor, y: Tensor, x_weights: Tensor, y_weights: Tensor, blocks: int, within: bool
) -> Tensor:
    """Return the weighted mean (R,) of the cubic kernel over pairs in the same block. `within` means `x is y`."""
    total = pairs = torch.zeros(len(x_weights), dtype=torch.float64)
    for block in range(blocks):
        u, v = x_weights[:, block::blocks].double(), y_weights[:, block::blocks].double()
        kernel = (x[block::blocks].double() @ y[block::blocks].double().T / x.shape[1] + 1) ** 3
        if within:  # a frame is never paired with itself
            kernel.fill_diagonal_(0)
            pairs = pairs - (u * v).sum(1)
        total, pairs = total + (u @ kernel * v).sum(1), pairs + u.sum(1) * v.sum(1)
    return total / pairs


def kernel_distance(x: Tensor, y: Tensor, weights: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Return the unbiased squared MMD between `x` (N, D) and `y` (M, D) under a cubic kernel, as in KID.

    Large sets are paired within blocks, which is still unbiased and takes linear time.
    """
    u, v = weights or (torch.ones(1, len(x)), torch.ones(1, len(y)))
    x_blocks, y_blocks = (-(-len(features) // KERNEL_BLOCK_SIZE) for features in (x, y))
    within = compute_mean_kernel(x, x, u, u, x_blocks, True) + compute_mean_kernel(y, y, v, v, y_blocks, True)
    return (within - 2 * compute_mean_kernel(x, y, u, v, min(x_blocks, y_blocks), False)).squeeze(0)


def gap_closed(source: Tensor, relit: Tensor, target: Tensor, weights: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Return 1 − KD(relit, target) / KD(source, target): 0 for a copy of `source`, 1 for `target`'s distribution."""
    return 1 - kernel_distance(relit, target, weights) / kernel_distance(source, target, weights)


def structure_distance(source: Tensor, relit: Tensor) -> float:
    """Return 100 × the mean squared difference between the cosine self-similarities of two frames' tokens (T, D)."""
    a, b = F.normalize(source, dim=1), F.normalize(relit, dim=1)
    return 100 * float(F.mse_loss(a @ a.T, b @ b.T))


def clip_score(image: Tensor, text: Tensor) -> Tensor:
    """Return the cosine similarity (N,), in -1..1, of CLIP's `image` (N, D) and `text` (D,) embeddings."""
    return F.cosine_similarity(image, text, dim=-1)


def confusion_matrix(truth: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """Return (classes, classes) pixel counts, with a row for each true class.

    `truth` and `predicted` hold class ids and have one shape. Pixels whose `truth` is `classes` or more are ignored.
    """
    valid = truth < classes
    return multiclass_confusion_matrix(predicted[valid].long(), truth[valid].long(), classes, validate_args=False)


def mean_iou(confusion: Tensor) -> Tensor:
    """Return the mean IoU, in 0..1, over the classes that occur in `confusion` (..., C, C).

    Sum a set's confusion matrices first, as the Cityscapes scripts do.
    """
    intersection = confusion.diagonal(dim1=-2, dim2=-1)
    return (intersection / (confusion.sum(-1) + confusion.sum(-2) - intersection)).nanmean(-1)


def match_boxes(detected: Tensor, scores: Tensor, truth: Tensor) -> Tensor:
    """Match detections to ground truth greedily, in order of descending score, at IoU 0.5.

    Args:
        detected: (N, 4) boxes as left, top, right and bottom.
        scores: (N,) confidences.
        truth: (M, 4) ground-truth boxes.

    Returns:
        (N,) indices into `truth`, or −1 for a false positive.
    """
    iou = box_iou(detected, truth).nan_to_num()
    matches = torch.full((len(detected),), -1)
    order = scores.argsort(descending=True, stable=True)
    for index in order[(iou >= 0.5).any(1)[order]].tolist():
        if iou[index].max() >= 0.5:
            matches[index] = iou[index].argmax()
            iou[:, matches[index]] = 0
    return matches


def average_precision(scores: Tensor, hits: Tensor, total: Tensor | int, weights: Tensor | None = None) -> Tensor:
    """Return the area under the precision envelope, in 0..1.

    `scores` (N,) are the detections' confidences, `hits` (N,) is 1 for a true positive, and `total` counts true boxes.
    """
    order = scores.argsort(descending=True, stable=True)
    counts = (torch.ones(len(scores)) if weights is None else weights)[..., order].double()
    positives = counts * hits[order]
    precision = (positives.cumsum(-1) / counts.cumsum(-1)).nan_to_num()
    return (precision.flip(-1).cummax(-1).values.flip(-1) * positives).sum(-1) / total
