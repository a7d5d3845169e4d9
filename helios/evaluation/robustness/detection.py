"""COCO AP. pycocotools matches the boxes; its accumulation is repeated here under bootstrap weights."""

import io
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from helios.evaluation.robustness.dataset import ClassIndices, LabeledFrame
from helios.evaluation.robustness.predictors import Prediction
from helios.evaluation.robustness.scores import ConditionScores, Resamples
from helios.media.images import DecodedImage


class FrameBoxes(NamedTuple):
    """Rows of class index, left, top, right and bottom, in upright pixels. `detections` adds a score."""

    truth: np.ndarray
    detections: np.ndarray
    ignored: np.ndarray  # regions in which a detection is neither right nor wrong


def orient_boxes(boxes: Iterable[Sequence[float]], decoded: DecodedImage) -> np.ndarray:
    """Convert (left, top, right, bottom) from stored pixels to (N, 4) upright pixels."""
    fractions = np.reshape([decoded.locate(*box) for box in boxes], (-1, 4))
    return (fractions * np.tile(decoded.oriented_rgb.size, 2)).round(6)


def pair_boxes(frame: LabeledFrame, decoded: DecodedImage, prediction: Prediction, classes: ClassIndices) -> FrameBoxes:
    """Return the true and the predicted boxes of the evaluated classes."""
    truth, ignored = list[list[float]](), list[list[float]]()
    for (category, *corners), is_ignored, is_invisible, *_ in frame.objects or ():
        label, (box,) = classes.dataset.get(category), orient_boxes([corners], decoded)
        if is_ignored and label is None:  # a region of no class, such as KITTI's DontCare, applies to all
            ignored += [[index, *box] for index in range(len(classes.names))]
        elif label is not None and label >= 0:
            (ignored if is_ignored or is_invisible else truth).append([label, *box])
    detections = np.column_stack([classes.predictor[prediction["labels"]], prediction["boxes"], prediction["scores"]])
    return FrameBoxes(np.reshape(truth, (-1, 5)), detections[detections[:, 0] >= 0], np.reshape(ignored, (-1, 5)))


def build_coco(tables: Sequence[np.ndarray], class_count: int, crowds: Sequence[np.ndarray] = ()) -> COCO:
    """Return the boxes of `tables`, one for each frame, with ids from 1 in order, and then those of `crowds`."""
    coco, annotations = COCO(), list[dict]()
    for index, table in enumerate([*tables, *crowds]):
        is_crowd, image_id = divmod(index, len(tables))
        for label, x, y, right, bottom, *score in table.tolist():
            box = {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y), "iscrowd": is_crowd}
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": int(label)}
            annotations.append(box | ids | ({"score": score[0]} if score else {}))
    images, categories = ([{"id": index} for index in range(count)] for count in (len(tables), class_count))
    coco.dataset = {"images": images, "categories": categories, "annotations": annotations}
    coco.createIndex()
    return coco


def accumulate_ap(matches: list[dict], weights: Tensor, recall_levels: np.ndarray) -> Tensor:
    """Return AP (T, R) at each IoU threshold from `COCOeval.evalImgs` of one class and size, or NaN if no boxes."""
    weights = weights.T.double().contiguous()
    true_counts = torch.tensor([(match["gtIgnore"] == 0).sum() for match in matches], dtype=torch.float64)
    totals = true_counts @ weights[[match["image_id"] for match in matches]]
    order = np.argsort(-np.concatenate([match["dtScores"] for match in matches]), kind="stable")
    frames = np.repeat([match["image_id"] for match in matches], [len(match["dtScores"]) for match in matches])[order]
    hits, ignored = (np.hstack([match[key] for match in matches])[:, order] != 0 for key in ("dtMatches", "dtIgnore"))
    levels, results = torch.from_numpy(recall_levels).repeat(len(totals), 1), []
    for is_hit, is_ignored in zip(hits, ignored, strict=True):
        kept, ranks = torch.from_numpy(frames[~is_ignored]), torch.from_numpy(np.flatnonzero(is_hit[~is_ignored]))
        # Precision is needed only at true positives, so the detections up to each are summed as one bag.
        counts = F.embedding_bag(kept, weights, F.pad(ranks + 1, (1, 0)), mode="sum")[:-1].cumsum(0).T
        positives = weights[kept[ranks]].cumsum(0).T.contiguous()
        envelope = F.pad((positives / counts).nan_to_num(), (0, 1)).flip(1).cummax(1).values.flip(1)
        results.append(envelope.gather(1, torch.searchsorted(positives / totals[:, None], levels)).mean(1))
    return torch.stack(results).where(totals > 0, torch.nan)


def score_detections(frames: list[FrameBoxes], names: list[str], weights: Tensor, threshold: float) -> ConditionScores:
    """Return AP overall, by class and by size. An object is detected at IoU 0.5 and a score of at least `threshold`."""
    truth, detections, ignored = zip(*frames, strict=True)
    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(build_coco(truth, len(names), ignored), build_coco(detections, len(names)), "bbox")
        evaluator.evaluate()
    params = evaluator.params
    grid = np.array(evaluator.evalImgs, object).reshape(len(names), len(params.areaRng), len(frames))
    ap = torch.full((*grid.shape[:2], len(params.iouThrs), len(weights)), torch.nan, dtype=torch.float64)
    counts = np.zeros(grid.shape[:2], int)
    for cell in np.ndindex(counts.shape):
        matches = list(filter(None, grid[cell]))
        if count := sum((match["gtIgnore"] == 0).sum() for match in matches):
            counts[cell], ap[cell] = count, accumulate_ap(matches, weights, params.recThrs)

    metrics, class_values = {}, {}
    for key, label, values in (("ap", "AP", ap.mean(2)), ("ap50", "AP50", ap[:, :, 0])):
        for size_index, size in enumerate(params.areaRngLbl):
            mean_key, mean_label = (f"{key}/size/{size}", size) if size_index else (key, label)
            terms, term_counts = values[:, size_index], counts[:, size_index]
            metrics[mean_key] = Resamples(mean_label, terms.nanmean(0), int(term_counts.sum()))
            class_values[mean_key] = {names[index]: terms[index] for index in np.flatnonzero(term_counts)}
        for index, name in enumerate(names):
            metrics[f"{key}/class/{name}"] = Resamples(name, values[index, 0], int(counts[index, 0]))

    detected = np.zeros(1 + len(evaluator.cocoGt.anns), bool)  # by id, where 0 means unmatched
    for match in filter(None, grid[:, 0].flat):
        detected[match["dtMatches"][0, np.array(match["dtScores"]) >= threshold].astype(int)] = True
    flags = np.split(detected[1:], np.cumsum(list(map(len, truth))))[:-1]
    return ConditionScores({key: m for key, m in metrics.items() if m.n}, class_values, detected=flags)
