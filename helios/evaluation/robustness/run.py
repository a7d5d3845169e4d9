"""Score a predictor on day frames relit to each altitude, and on the dataset's real nights."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from helios.camera import LowLightCamera
from helios.core.errors import HeliosError
from helios.core.progress import track_progress
from helios.core.solar import check_degrees
from helios.evaluation.bootstrap import sample_weights
from helios.evaluation.robustness.dataset import load_dataset, match_classes
from helios.evaluation.robustness.detection import pair_boxes, score_detections
from helios.evaluation.robustness.loaders import load_predictor
from helios.evaluation.robustness.predictors import Predictor
from helios.evaluation.robustness.report import write_report
from helios.evaluation.robustness.result_files import StoredPredictions
from helios.evaluation.robustness.results import RobustnessResults
from helios.evaluation.robustness.segmentation import CLASS_NAMES, count_pixels, score_masks
from helios.evaluation.robustness.sources import REAL_NIGHT, SOURCE, Condition, LivePredictions, Renderer
from helios.media.images import load_image
from helios.runtime.torch_backend import resolve_device

DEFAULT_CAMERA = LowLightCamera()


@torch.no_grad()
def evaluate_robustness(
    data: str | Path,
    predictor: str | Callable[[Image.Image], Any] | Mapping[Condition, Path],
    out: str | Path,
    sun: Sequence[float] = (30, 5, 0, -5, -10, -20),
    *,
    classes: Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    camera: LowLightCamera | None = DEFAULT_CAMERA,
    variety: float | None = None,
    reference: Any = None,
    threshold: float = 0.5,
    max_frames: int | None = None,
    resize: bool = True,
    model: str | Path = "bundled",
    device: str | None = None,
    seed: int = 0,
) -> RobustnessResults:
    """Write results.json and report.html into `out`. A repeated call reuses the predictions stored there.

    Args:
        data: A manifest, whose val split is used, or a dataset directory with boxes.
        predictor: A name for `load_predictor`; or a function from an RGB image to a dict of `boxes` (N, 4; left,
            top, right and bottom in pixels), `scores` (N,) and `labels` (N,), or to an integer mask (H, W); or COCO
            result files by condition: "source", each altitude (in place of `sun`) and, optionally, "night".
        out: The output directory.
        sun: The altitudes, in degrees.
        classes: The names of the predictor's class indices. Default: its `classes` attribute.
        class_map: Renames classes of the dataset and of the predictor. An empty name drops a class.
        camera: The camera model that is applied to relit frames, or None.
        variety: How far each frame's light follows a training frame's, 0..1. Default: 1 if the model supports it.
        reference: A day or night image, or its path, whose light the relit frames take.
        threshold: The score from which an object counts as detected. It does not affect AP.
        max_frames: A limit on the day frames, and on the night frames.
        resize: Whether a transformers model resizes its input.
        model: The relighting model.
        device: The device of both models. Default: a GPU if there is one.
        seed: Seeds `variety`, the camera, and sampling with more than one step.
    """
    dataset, torch_device = load_dataset(Path(data)), resolve_device(device)
    days, nights = (dataset.sample_frames(lighting, max_frames) for lighting in ("day", "night"))
    source: LivePredictions | StoredPredictions
    if isinstance(predictor, Mapping):
        name, sun = "COCO result files", [key for key in predictor if not isinstance(key, str)]
        if SOURCE not in predictor:
            raise HeliosError(f"the result files must include the unchanged frames: add --predictions {SOURCE}=FILE")
        if REAL_NIGHT not in predictor:
            nights = []
        elif not nights:
            raise HeliosError(f"{data} has no labeled night frames to score --predictions {REAL_NIGHT}=FILE on")
        paths = {condition: Path(path) for condition, path in predictor.items()}
        source = StoredPredictions(paths, dataset, classes or (), class_map or {})
        renderer = Renderer(model, torch_device, None, seed, variety, reference, days, class_map, sun)
    else:
        if isinstance(predictor, str):
            predictor = load_predictor(predictor, torch_device, resize, classes)
        elif not isinstance(predictor, Predictor):
            name = getattr(predictor, "__name__", type(predictor).__name__)
            predictor = Predictor(name, predictor, getattr(predictor, "classes", None))
        if not (classes := classes or predictor.classes):
            raise HeliosError(f"{predictor.name} does not name its classes: pass --classes")
        name, renderer = (
            predictor.name,
            Renderer(model, torch_device, camera, seed, variety, reference, days, class_map, sun),
        )
        probe = load_image(days[0].row.image).oriented_rgb
        source = LivePredictions(predictor, classes, renderer, Path(out, "predictions"), probe)
    if not (altitudes := sorted({check_degrees("sun", float(altitude)) + 0 for altitude in sun}, reverse=True)):
        raise HeliosError("sun must hold at least one altitude")

    if source.is_detection:
        days, nights = ([frame for frame in frames if frame.objects is not None] for frames in (days, nights))
        dataset_classes = {name for frame in days for name in frame.classes}
    else:
        days, nights = ([frame for frame in frames if frame.row.mask] for frames in (days, nights))
        dataset_classes = {name for frame in days for name in CLASS_NAMES[frame.row.mask_classes]}
    if not days:
        raise HeliosError(f"the predictor returns {'boxes' if source.is_detection else 'masks'}, but {data} has none")
    indices = match_classes(dataset_classes, source.classes, class_map or {})

    scores, measure = {}, pair_boxes if source.is_detection else count_pixels
    records: dict[Condition, list] = {}
    groups: list[tuple[str, list, list[Condition]]] = [("day frames", days, [SOURCE, *altitudes])]
    groups += [("night frames", nights, [REAL_NIGHT])] if nights else []
    for bootstrap_seed, (title, frames, conditions) in enumerate(groups):
        for frame in track_progress(frames, title, len(frames)):
            decoded = load_image(frame.row.image)
            for condition, prediction in zip(conditions, source.predict(frame, decoded, conditions), strict=True):
                records.setdefault(condition, []).append(measure(frame, decoded, prediction, indices))
        weights = sample_weights([frame.row.sequence for frame in frames], bootstrap_seed)
        for condition in conditions:
            if source.is_detection:
                scores[condition] = score_detections(records[condition], indices.names, weights, threshold)
            else:
                scores[condition] = score_masks(records[condition], indices.names, weights)
    boxes = [record.truth for record in records[SOURCE]] if source.is_detection else []
    results = RobustnessResults(name, [frame.row.image for frame in days], boxes, indices.names, altitudes, scores)
    write_report(results, renderer, Path(out))
    return results
