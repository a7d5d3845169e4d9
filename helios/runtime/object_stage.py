"""The object stage on whole frames. A frame is an upright array (H, W, 3): uint8, or float32 in 0..1."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE
from helios.methods.objects.boxes import MIN_SCORE, ObjectBox, Objects, tabulate_objects
from helios.methods.objects.categories import parse_detected_classes, resolve_class
from helios.methods.objects.crops import (
    CLASS_NAMES,
    OFF,
    SHADE_FADE,
    extract_crops,
    make_thumbnail,
    resize_frame,
)
from helios.methods.objects.tracking import ObjectTracker
from helios.models.directory import CONFIG_NAME
from helios.runtime.graph_backend import MAX_THREADS
from helios.runtime.object_steps import ObjectSteps
from helios.runtime.threads import get_thread_count, run_in_threads

SHADE_ALTITUDES = (MAX_NIGHT_ALTITUDE, 0)  # from full strength to none: in twilight, the sky still lights an object
LAMP_ALTITUDES = (-6, MIN_DAY_ALTITUDE)
DAYLIGHT_LEVELS = (0.33, 0.48)  # of the mean plus the top quarter's mean: a darker source has its own lamps on
MAX_BORDER_VALUE = 2
DETECTOR_MULTIPLE, MAX_IOU, MAX_DETECTION_COUNT = 16, 0.45, 100
MIN_PEAK = 3e-4  # linear: about one level on a dark surface
MIN_RENDER_SIDE, MAX_SUPERSAMPLING = 20, 8  # a smaller box's lamps are drawn at a multiple of the resolution
BAND_PIXELS = 100_000


@dataclass(frozen=True)
class ObjectRequest:
    """What the stage needs to know about one source frame."""

    boxes: list[ObjectBox] = field(default_factory=list)
    detect: Collection[int] = range(len(CLASS_NAMES))  # the classes that the detector adds
    class_map: Mapping[str, str] = field(default_factory=dict)
    variety: float = 0
    seed: int = 0
    sequence: str = ""
    detector: Callable[[np.ndarray], list[ObjectBox]] | None = None  # of a uint8 frame, in place of the bundled one


class SourceObjects(NamedTuple):
    """What depends on the source frame alone, and serves every altitude."""

    thumbnail: np.ndarray
    objects: Objects
    daylight: float  # 0 for a night, which the stage leaves as it is
    detected: list[ObjectBox]


class ObjectEdit(NamedTuple):
    """One object's region of the frame, as box coordinates of its columns and rows, and what is drawn there."""

    left: int
    top: int
    columns: np.ndarray
    rows: np.ndarray
    parameters: tuple[np.ndarray, ...]
    supersampling: int = 1


class FrameEdits(NamedTuple):
    shading: list[ObjectEdit]
    lamps: list[ObjectEdit]


def build_request(
    boxes: list[ObjectBox] | None, detect: bool | Iterable[str] | None, class_map: Mapping[str, str], **fields: Any
) -> ObjectRequest:
    """Return the request for one frame. With `detect` None, the bundled detector runs only if `boxes` is None."""
    classes = parse_detected_classes(boxes is None if detect is None else detect)
    return ObjectRequest(boxes or [], classes, class_map, **fields)


def has_lamps_on(altitude: float) -> bool:
    """Whether the stage changes a frame that is relit to `altitude`."""
    return altitude < LAMP_ALTITUDES[1]


def to_uint8(frame: np.ndarray) -> np.ndarray:
    return frame if frame.dtype == np.uint8 else cv2.convertScaleAbs(frame, alpha=255)


def find_content_bounds(thumbnail: np.ndarray) -> np.ndarray:
    """Return the corners, as fractions of the frame, of what a letterbox or a pillarbox surrounds."""
    is_content = cv2.threshold(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY), MAX_BORDER_VALUE, 1, cv2.THRESH_BINARY)[1]
    left, top, width, height = cv2.boundingRect(is_content)
    return np.array([left, top, left + width, top + height]) / np.tile(thumbnail.shape[1::-1], 2)


def make_edit(
    box: np.ndarray, extent: np.ndarray, bounds: np.ndarray, parameters: tuple[np.ndarray, ...], supersampling: int = 1
) -> ObjectEdit:
    """Return the edit of `box` that covers the corners `extent`, in box coordinates, within the pixel `bounds`."""
    center, radius = (box[2:] + box[:2]) / 2, (box[2:] - box[:2]) / 2
    start = np.maximum(np.floor(center + radius * extent[:2]), bounds[:2]).astype(int)
    stop = np.minimum(np.ceil(center + radius * extent[2:]), bounds[2:]).astype(int)
    columns, rows = (
        (((np.arange(a * supersampling, b * supersampling) + 0.5) / supersampling - c) / r).astype(np.float32)
        for a, b, c, r in zip(start, stop, center, radius, strict=True)
    )
    return ObjectEdit(int(start[0]), int(start[1]), columns, rows, parameters, supersampling)


def make_lamp_edit(box: np.ndarray, bounds: np.ndarray, gaussians: np.ndarray) -> ObjectEdit | None:
    """Return the edit that covers the visible part of `gaussians`, or None if there is none."""
    peaks = gaussians[:, 4:].max(1)
    if not len(visible := gaussians[peaks > MIN_PEAK]):
        return None
    reach = visible[:, 2:4] * np.sqrt(2 * np.log(3 * peaks[peaks > MIN_PEAK, None] / MIN_PEAK))
    extent = np.concatenate([(visible[:, :2] - reach).min(0), (visible[:, :2] + reach).max(0)])
    supersampling = min(int(np.ceil(MIN_RENDER_SIDE / np.sqrt((box[2:] - box[:2]).prod()))), MAX_SUPERSAMPLING)
    return make_edit(box, extent, bounds, (visible,), supersampling)


class ObjectStage:
    """`name` is `bundled`, or a run of `helios-train --stage objects` or `--stage detector`."""

    def __init__(self, name: str | Path = "bundled", device_name: str = "cpu") -> None:
        self.steps = ObjectSteps(name, device_name)

    @property
    def thread_count(self) -> int:
        return min(get_thread_count(), MAX_THREADS)

    @cached_property
    def detector_zoom(self) -> float:
        return json.loads((self.steps.directories["detector"] / CONFIG_NAME).read_bytes())["model"]["zoom"]

    def detect_boxes(self, image: np.ndarray, thumbnail: np.ndarray, request: ObjectRequest) -> list[ObjectBox]:
        """Return the detector's boxes of the requested classes in uint8 `image`."""
        if request.detector:
            confident = (box for box in request.detector(image) if box.score > MIN_SCORE)
            return [box for box in confident if resolve_class(box.category, request.class_map) in request.detect]
        sides = np.array(thumbnail.shape[1::-1]) * self.detector_zoom
        size = DETECTOR_MULTIPLE * np.maximum(sides // DETECTOR_MULTIPLE, 2).astype(int)
        scores, boxes = self.steps.run("detect", resize_frame(image, *size), thread_count=self.thread_count)
        scores = scores * np.isin(np.arange(len(scores)), list(request.detect))[:, None]
        indices, cells = np.nonzero(scores > MIN_SCORE)
        scores, boxes = scores[indices, cells], boxes[:, cells].T * np.tile(image.shape[1::-1] / size, 2)
        rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(rectangles.tolist(), scores.tolist(), indices.tolist(), MIN_SCORE, MAX_IOU)
        return [
            ObjectBox(CLASS_NAMES[indices[x]], *boxes[x].tolist())._replace(score=float(scores[x]))
            for x in kept[:MAX_DETECTION_COUNT]
        ]

    def find_objects(self, source: np.ndarray, request: ObjectRequest) -> SourceObjects:
        image = to_uint8(source)
        thumbnail = make_thumbnail(image)
        level = np.sum([cv2.mean(x)[:3] for x in (thumbnail, thumbnail[: len(thumbnail) // 4])]) / (3 * 255)
        daylight = float(np.interp(level, DAYLIGHT_LEVELS, [0, 1]))
        detected = self.detect_boxes(image, thumbnail, request) if daylight and request.detect else []
        boxes = [*request.boxes, *detected] if daylight else []
        objects = tabulate_objects(image, boxes, request.class_map, request.variety, request.seed, request.sequence)
        return SourceObjects(thumbnail, objects, daylight, detected)

    def predict_edits(
        self,
        found: SourceObjects,
        relit: np.ndarray,
        altitude: float,
        lights: float = 1,
        tracker: ObjectTracker | None = None,
    ) -> FrameEdits:
        """Return what to draw on `relit`, the scene model's result at `altitude`, from far to near."""
        objects, edits = tracker.update(found.objects) if tracker else found.objects, FrameEdits([], [])
        if not len(objects.boxes):
            return edits
        size = np.tile(relit.shape[1::-1], 2)
        boxes = (objects.boxes * np.tile(found.thumbnail.shape[1::-1], 2) / size).astype(np.float32)
        crops = extract_crops(
            [make_thumbnail(to_uint8(relit)), found.thumbnail], boxes, objects.classes, objects.states
        )
        inputs = crops.pixels, crops.sizes, crops.condition, objects.noise
        light = self.steps.run("light", *inputs, thread_count=self.thread_count)
        maps, guides, colors, gaussians = tracker.smooth_light(light) if tracker else light

        strengths = found.daylight * objects.strengths
        shade_weights = strengths * np.interp(altitude, SHADE_ALTITUDES, [1, 0])
        lamp_weights = strengths * lights * np.interp(altitude, LAMP_ALTITUDES, [1, 0]) ** 2 * (objects.states != OFF)
        maps *= shade_weights[:, None, None, None]
        maps -= (1 - lights) * maps.clip(0)  # whatever is added is artificial light
        gaussians[..., 4:] *= lamp_weights[:, None, None]
        bounds = (find_content_bounds(found.thumbnail) * size).round()
        for index in objects.boxes[:, 3].argsort(kind="stable"):
            box, extent = objects.boxes[index], SHADE_FADE[1] * np.array([-1, -1, 1, 1])
            if shade_weights[index]:
                edits.shading.append(make_edit(box, extent, bounds, (maps[index], guides[index], colors[index])))
            if edit := make_lamp_edit(box, bounds, gaussians[index]):
                edits.lamps.append(edit)
        return edits

    def draw_edits(self, step: str, edits: list[ObjectEdit], source: np.ndarray, relit: np.ndarray) -> None:
        """Apply `edits` to `relit` in place and in order, for one band of rows at a time."""
        band_height = max(BAND_PIXELS // relit.shape[1], 1)

        def draw_band(band_top: int) -> None:
            for left, top, columns, rows, parameters, factor in edits:
                start, stop = max(top, band_top), min(top + len(rows) // factor, band_top + band_height)
                if start >= stop or not len(columns):
                    continue
                region = np.s_[start:stop, left : left + len(columns) // factor]
                images = [
                    x[region].repeat(factor, 0).repeat(factor, 1) if factor > 1 else x[region] for x in (relit, source)
                ]
                band_rows = rows[(start - top) * factor : (stop - top) * factor]
                (result,) = self.steps.run(step, *images, columns, band_rows, *parameters)
                size = len(columns) // factor, stop - start
                relit[region] = cv2.resize(result, size, interpolation=cv2.INTER_AREA) if factor > 1 else result

        if edits:
            run_in_threads(draw_band, range(0, len(relit), band_height), self.thread_count)

    def draw(self, edits: FrameEdits, source: np.ndarray, relit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `relit` with its objects shaded, and then with their lamps on too. It is overwritten."""
        self.draw_edits("shade", edits.shading, source, relit)
        lit = relit.copy() if edits.lamps else relit
        self.draw_edits("emit", edits.lamps, source, lit)
        return relit, lit
