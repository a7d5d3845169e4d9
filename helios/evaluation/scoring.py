"""Aggregation of per-frame metrics into the results of a set. `weights` are those of `sample_weights`."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from helios.evaluation import metrics
from helios.evaluation.bootstrap import MetricResult, bootstrap_mean, sample_weights, summarize_resamples
from helios.evaluation.extractors import Detr
from helios.evaluation.frame_metrics import PerFrameMetrics

type Results = dict[str, MetricResult]  # by JSON key

ALL_SIZES = (1 / 30, math.inf)  # box height as a fraction of the frame's
SIZES = {"small": (1 / 30, 1 / 15), "medium": (1 / 15, 1 / 6), "large": (1 / 6, math.inf)}
GAP_LABEL = "gap closed (DINOv2) ↑"
LABEL_SET_NAMES = {"camvid": "CamVid", "cityscapes": "Cityscapes"}


def bootstrap_frechet(label: str, x: Tensor, y: Tensor, weights: tuple[Tensor, Tensor]) -> MetricResult:
    """Return the Fréchet distance between features (N, D) and (M, D), flagged as inflated below 5 D frames."""

    def compute_distance(u: Tensor, v: Tensor) -> float:
        resamples = x.repeat_interleave(u.long(), 0), y.repeat_interleave(v.long(), 0)
        return metrics.frechet_distance(*resamples) if min(map(len, resamples)) > 1 else math.nan

    values = torch.tensor(list(map(compute_distance, *weights)))
    values[1:] += values[0] - values[1:].nanmedian()  # repeated frames bias every resample upward
    return replace(summarize_resamples(label, values, len(x)), inflated=min(len(x), len(y)) < 5 * x.shape[1])


def truncate_pair(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Truncate both to the shorter's length. A set with one sequence has no resamples."""
    return u[: len(v)], v[: len(u)]


def compute_distances(role: str, x: Tensor, y: Tensor, weights: tuple[Tensor, Tensor]) -> Results:
    """Return the Fréchet and kernel distances, named FID and KID only if `role` is `inception`."""
    fd, kd = ("FID", "KID") if role == "inception" else ("FD-DINOv2", "KD-DINOv2")
    return {
        fd.lower().replace("-", "_"): bootstrap_frechet(f"{fd} ↓", x, y, weights),
        kd.lower().replace("-", "_"): summarize_resamples(f"{kd} ↓", metrics.kernel_distance(x, y, weights), len(x)),
    }


def compute_distribution_metrics(
    relit: PerFrameMetrics, source: PerFrameMetrics, target: PerFrameMetrics, weights: tuple[Tensor, Tensor]
) -> Results:
    """Return the distances from `relit` to `target`. `weights` are those of the source and the target frames."""
    gap = metrics.gap_closed(source.stack("dinov2"), relit.stack("dinov2"), target.stack("dinov2"), weights)
    role = relit.distance_role
    distances = compute_distances(role, relit.stack(role), target.stack(role), weights)
    return {"gap_closed": summarize_resamples(GAP_LABEL, gap, relit.count), **distances}


def compute_real_baseline(source: PerFrameMetrics, target: PerFrameMetrics, u: Tensor, sequences: list[str]) -> Results:
    """Return the distances between two halves of the target's `sequences`. `u` holds the source's weights."""
    ids = np.array(sequences)
    half = np.unique(ids, return_inverse=True)[1] % 2 == 0
    if min(half.sum(), (~half).sum()) < 2:
        half = np.arange(len(ids)) % 2 == 0
    weights = truncate_pair(sample_weights(list(ids[half]), 2), sample_weights(list(ids[~half]), 3))
    role, real = target.distance_role, target.stack("dinov2")
    residual = metrics.kernel_distance(real[half], real[~half], weights).view(-1)
    total = metrics.kernel_distance(source.stack("dinov2"), real[~half], truncate_pair(u, weights[1])).view(-1)
    gap = summarize_resamples(GAP_LABEL, 1 - torch.div(*truncate_pair(residual, total)), int(half.sum()))
    return {"gap_closed": gap, **compute_distances(role, target.stack(role)[half], target.stack(role)[~half], weights)}


def bootstrap_miou(label: str, frames: PerFrameMetrics, key: str, weights: Tensor) -> MetricResult:
    """Return the mIoU of the sum of the confusion matrices under `key`."""
    sums = torch.tensordot(weights[:, frames.get_indices(key)].double(), frames.stack(key).double(), 1)
    label = f"{label} ({LABEL_SET_NAMES[frames.classes]}) ↑"
    return summarize_resamples(label, metrics.mean_iou(sums), len(frames.get_indices(key)))


def compute_fidelity_metrics(frames: PerFrameMetrics, weights: Tensor) -> Results:
    """Return the structure distance and the mIoU between each output and its source."""
    name = "DINO" if "inception" in frames else "DINOv2"
    return {
        f"{name.lower()}_struct": bootstrap_mean(f"{name}-struct ×100 ↓", frames.stack("structure"), weights),
        f"miou_{frames.classes}": bootstrap_miou("mIoU", frames, "agreement", weights),
    }


def compute_detection_metrics(frames: PerFrameMetrics, weights: Tensor) -> Results:
    """Return AP50 overall, by class and by size. Classes without a ground-truth box are left out of a mean."""
    (detections, detection_frames), (boxes, box_frames) = frames.concatenate("detections"), frames.concatenate("boxes")

    def bootstrap_ap(label: str, classes: range, sizes: tuple[float, float]) -> MetricResult | None:
        values, n = [], 0
        for index in classes:
            true, kept = ((t[:, 0] == index) & (t[:, -1] >= sizes[0]) & (t[:, -1] < sizes[1]) for t in tables)
            if true.any():
                (_, scores, hits, _), rows, columns = detections[kept].T, detection_frames[kept], box_frames[true]
                ap = [metrics.average_precision(scores, hits, w[:, columns].sum(1), w[:, rows]) for w in chunks]
                values.append(torch.cat(ap))
                n += len(columns)
        return summarize_resamples(label, torch.stack(values).nanmean(0), n) if values else None

    tables, chunks, ids = (boxes, detections), weights.split(8), range(len(Detr.CLASSES))
    results = {"ap50_detr": bootstrap_ap("AP50 (DETR) ↑", ids, ALL_SIZES)}
    results |= {f"ap50_detr/{k}": bootstrap_ap(k, ids[i : i + 1], ALL_SIZES) for i, k in enumerate(Detr.CLASSES)}
    results |= {f"ap50_detr/{k}": bootstrap_ap(k, ids, sizes) for k, sizes in SIZES.items()}
    return {key: result for key, result in results.items() if result}


def compute_appearance_metrics(frames: PerFrameMetrics, weights: Tensor, prompt: Tensor | None) -> Results:
    """Return the metrics that need no source, and so apply to real frames too. `prompt` is a CLIP embedding."""
    results = {}
    if prompt is not None:
        results["clip"] = bootstrap_mean("CLIP ↑", metrics.clip_score(frames.stack("clip"), prompt), weights)
    if "accuracy" in frames:
        results[f"true_miou_{frames.classes}"] = bootstrap_miou("mIoU to masks", frames, "accuracy", weights)
    if "boxes" in frames:
        results |= compute_detection_metrics(frames, weights)
    results["brightness"] = bootstrap_mean("brightness", frames.stack("brightness")[:, 0], weights)
    return results | {"top": bootstrap_mean("top quarter", frames.stack("brightness")[:, 1], weights)}


def rank_failure_cases(
    relit: PerFrameMetrics, source: PerFrameMetrics, target: PerFrameMetrics, prompt: Tensor | None
) -> dict[str, list[tuple[int, str]]]:
    """Return, under a title for each metric, the frames from worst to best: each one's index and formatted score."""

    def rank(label: str, scores: Tensor, key: str = "brightness", descending: bool = False) -> list[tuple[int, str]]:
        pairs = [pair for pair in zip(scores.tolist(), relit.get_indices(key), strict=True) if math.isfinite(pair[0])]
        return [(index, f"{label} {score:.3g}") for score, index in sorted(pairs, reverse=descending)]

    origin = source.stack(relit.distance_role).mean(0)
    axis = target.stack(relit.distance_role).mean(0) - origin
    progress = (relit.stack(relit.distance_role) - origin) @ axis / axis.square().sum()
    rankings = {
        "Least like the target lighting": rank("position from source (0) to target (1):", progress),
        "Most structure changed": rank("struct ×100:", relit.stack("structure"), descending=True),
        "Lowest mIoU to the source": rank("mIoU:", metrics.mean_iou(relit.stack("agreement"))),
    }
    if prompt is not None:
        rankings["Lowest CLIP score"] = rank("CLIP:", metrics.clip_score(relit.stack("clip"), prompt))
    if "accuracy" in relit:
        rankings["Lowest mIoU to the mask"] = rank("mIoU:", metrics.mean_iou(relit.stack("accuracy")), "accuracy")
    if "boxes" in relit:
        tables = source.concatenate("detections"), relit.concatenate("detections")
        before, after = (indices.bincount(rows[:, 1] * rows[:, 2], relit.count) for rows, indices in tables)
        rankings["Most detections lost"] = rank("summed confidence lost:", before - after, descending=True)
    return rankings
