"""Per-frame features and metrics. Pixels and tokens are discarded as soon as they have been compared."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from helios.data.boxes import LabeledObject
from helios.data.formats.kitti import DONT_CARE
from helios.data.formats.scalabel import IGNORED_CATEGORIES
from helios.data.lighting import measure_brightness
from helios.data.manifest import ManifestRow
from helios.data.masks import CLASS_COUNTS, convert_to_camvid, read_mask
from helios.evaluation import metrics
from helios.evaluation.extractors import Detr
from helios.evaluation.suite import ExtractorOutputs
from helios.media.images import DecodedImage

COCO_NAMES = {"pedestrian": "person", "rider": "person", "bike": "bicycle", "motor": "motorcycle"}


@dataclass
class GroundTruth:
    """A source frame's labels, upright."""

    boxes: Tensor | None  # rows of class and corners in 0..1
    ignored: Tensor  # crowds and ignore regions, in the same layout
    mask: Image.Image | None
    mask_classes: str

    @classmethod
    def load(cls, frame: ManifestRow, decoded: DecodedImage, objects: list[LabeledObject] | None) -> Self:
        boxes, ignored = list[tuple](), list[tuple]()
        for (category, *corners), is_ignored, is_invisible, *_ in objects or []:
            name = IGNORED_CATEGORIES.get(category, category)
            names = Detr.CLASSES if name == DONT_CARE else [COCO_NAMES.get(name.lower(), name.lower())]
            rows = [(Detr.CLASSES.index(name), *decoded.locate(*corners)) for name in names if name in Detr.CLASSES]
            (ignored if is_ignored or is_invisible else boxes).extend(rows)
        mask = decoded.orient_like_image(read_mask(frame.mask, frame.mask_classes)) if frame.mask else None
        return cls(
            None if objects is None else torch.tensor(boxes).view(-1, 5),
            torch.tensor(ignored).view(-1, 5),
            mask,
            frame.mask_classes,
        )


def compute_mask_confusion(mask: Image.Image, mask_classes: str, predicted: Tensor, classes: str) -> Tensor:
    """Return the confusion matrix of `predicted` (H, W) against `mask`. Different label sets are mapped to CamVid's."""
    height, width = predicted.shape
    truth, ids = np.array(mask.resize((width, height), Image.Resampling.NEAREST)), predicted.numpy()
    if mask_classes != classes:
        truth, ids, classes = convert_to_camvid(truth, mask_classes), convert_to_camvid(ids, classes), "camvid"
    return metrics.confusion_matrix(torch.from_numpy(truth), torch.from_numpy(ids), CLASS_COUNTS[classes])


def match_detections(rows: Tensor, truth: Tensor, ignored: Tensor) -> Tensor:
    """Match `rows` (N, 6) from `Detr` to `truth` (M, 5), and return (N, 4): class, score, hit and height.

    The height is the true box's for a hit, and otherwise the detection's.
    """
    # Offsetting the coordinates by class prevents matches across classes.
    matches = metrics.match_boxes(rows[:, 2:] + 3 * rows[:, :1], rows[:, 1], truth[:, 1:] + 3 * truth[:, :1])
    hits, heights = matches >= 0, rows[:, 5] - rows[:, 3]
    heights[hits] = (truth[:, 4] - truth[:, 2])[matches[hits]]
    # As in COCO, an unmatched detection that lies mostly in an ignored region of its class does not count.
    extents = torch.minimum(rows[:, None, 4:], ignored[:, 3:]) - torch.maximum(rows[:, None, 2:4], ignored[:, 1:3])
    is_covered = extents.clamp(min=0).prod(2) >= 0.5 * (rows[:, None, 4:] - rows[:, None, 2:4]).prod(2)
    is_ignored = (is_covered & (rows[:, :1] == ignored[:, 0])).any(1) & ~hits
    return torch.column_stack([rows[:, :2], hits, heights])[~is_ignored]


class PerFrameMetrics:
    """One method's values, by key and then by frame index. `classes` is the segmenter's label set."""

    def __init__(self, classes: str) -> None:
        self.classes = classes
        self.values = defaultdict[str, dict[int, np.ndarray]](dict)

    @classmethod
    def merge(cls, shards: list[Self]) -> Self:
        result = cls(shards[0].classes)
        for key in dict.fromkeys(key for shard in shards for key in shard.values):
            result.values[key] = dict(sorted(item for shard in shards for item in shard.values.get(key, {}).items()))
        return result

    def __contains__(self, key: str) -> bool:
        return key in self.values

    @property
    def count(self) -> int:
        return len(self.values["brightness"])

    @property
    def distance_role(self) -> str:
        """The extractor on whose features Fréchet and kernel distances are computed."""
        return "inception" if "inception" in self else "dinov2"

    def add(
        self, index: int, image: Image.Image, outputs: ExtractorOutputs, source: ExtractorOutputs, truth: GroundTruth
    ) -> None:
        """Record frame `index`: the `outputs` for `image`, compared with those for its `source` and with `truth`."""
        values = {role: output for role, output in outputs.items() if role in ("dinov2", "inception", "clip")}
        values["brightness"] = torch.tensor(measure_brightness(image))
        values["structure"] = torch.tensor(metrics.structure_distance(source["structure"], outputs["structure"]))
        classes, count = outputs["segmenter"], CLASS_COUNTS[self.classes]
        values["agreement"] = metrics.confusion_matrix(source["segmenter"], classes, count).int()
        if truth.mask:
            values["accuracy"] = compute_mask_confusion(truth.mask, truth.mask_classes, classes, self.classes).int()
        if truth.boxes is not None:
            values["detections"] = match_detections(outputs["detector"], truth.boxes, truth.ignored)
            values["boxes"] = torch.column_stack([truth.boxes[:, 0], truth.boxes[:, 4] - truth.boxes[:, 2]])
        for key, value in values.items():
            self.values[key][index] = value.numpy().copy()

    def get_indices(self, key: str) -> list[int]:
        return list(self.values[key])

    def stack(self, key: str) -> Tensor:
        return torch.from_numpy(np.stack(list(self.values[key].values())))

    def concatenate(self, key: str) -> tuple[Tensor, Tensor]:
        """Return every frame's rows in one table, and each row's frame index."""
        tables = list(self.values[key].values())
        indices = np.repeat(self.get_indices(key), list(map(len, tables)))
        return torch.from_numpy(np.concatenate(tables)), torch.from_numpy(indices)
