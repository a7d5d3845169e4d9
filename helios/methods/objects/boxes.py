"""The boxes that a caller gives, and their table. This module does not import torch."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from helios.core.errors import HeliosError
from helios.core.files import hash_values
from helios.methods.objects.categories import parse_state, resolve_class
from helios.methods.objects.crops import NOISE_SIZE, SIGNAL, WHITE, classify_signal

MAX_BOX_COUNT = 2000  # of one image
MIN_BOX_SIDE = 1  # pixels
MIN_SCORE, FULL_SCORE = 0.4, 0.5  # between them a detection fades in, so that its lamps do not pop
HAZE_INDEX, WAVE_COUNT = 1, 3


class ObjectBox(NamedTuple):
    """An object in pixels of the upright image. Wherever one is taken, a tuple of the same values is too."""

    category: str
    left: float
    top: float
    right: float
    bottom: float
    state: str | None = None  # a signal's: red, yellow, green or off. Default: its category's, or else its pixels'
    track: str | int | None = None  # the same in each frame of a sequence that shows the object
    score: float = 1  # a detector's confidence


class Objects(NamedTuple):
    """N objects of one frame."""

    boxes: np.ndarray  # float32 (N, 4), in pixels
    classes: np.ndarray
    states: np.ndarray
    strengths: np.ndarray  # in 0..1
    noise: np.ndarray  # float32 (N, NOISE_SIZE)

    def select(self, indices: np.ndarray) -> "Objects":
        return Objects(*(x[indices] for x in self))


def parse_boxes(rows: Any) -> list[ObjectBox]:
    """Return one image's `rows` as valid boxes."""
    if not isinstance(rows, list | tuple):
        raise HeliosError(f"boxes must be a list of (category, left, top, right, bottom), not {type(rows).__name__}")
    if len(rows) > MAX_BOX_COUNT:
        raise HeliosError(f"an image has {len(rows)} boxes; up to {MAX_BOX_COUNT} work")
    boxes = []
    for row in rows:
        try:
            box = ObjectBox(*row)
            left, top, right, bottom, score = map(float, (*box[1:5], box.score))
        except (TypeError, ValueError):
            raise HeliosError(f"a box must be (category, left, top, right, bottom), not {row!r}") from None
        if not (isinstance(box.category, str) and isinstance(box.state, str | None)):
            raise HeliosError(f"a box's category and state must be names, such as 'car' and 'red': {row!r}")
        if not (np.isfinite([left, top, right, bottom, score]).all() and left <= right and top <= bottom):
            raise HeliosError(f"a box must have finite corners with left <= right and top <= bottom: {row!r}")
        boxes.append(ObjectBox(box.category, left, top, right, bottom, box.state, box.track, score))
    if boxes and all(x.right <= 1 and x.bottom <= 1 and 0 < x.right - x.left < 1 for x in boxes):
        raise HeliosError(f"boxes must be in pixels, not in fractions of the image: {rows[0]!r}")
    return boxes


def broadcast_boxes(count: int, is_batch: bool, boxes: Any) -> list[list[ObjectBox] | None]:
    """Return the boxes of each of `count` images, or None for one without labels. A batch has one list for each."""
    if boxes is None:
        return [None] * count
    if is_batch and len(boxes) != count:
        raise HeliosError(f"boxes has {len(boxes)} lists for {count} images")
    return [None if rows is None else parse_boxes(rows) for rows in (boxes if is_batch else [boxes])]


def draw_noise(boxes: np.ndarray, tracks: list[str | int | None], width: int, seed: int, sequence: str) -> np.ndarray:
    """Return (N, NOISE_SIZE) of unit variance, which an object keeps through its sequence.

    A track has its own draw. Any other object samples a field that is smooth in its position and its size.
    """

    def make_generator(*names: object) -> np.random.Generator:
        return np.random.default_rng(int(hash_values(int(seed), sequence, *names), 16))

    rng = make_generator()
    frequencies = rng.normal(size=(2, NOISE_SIZE, WAVE_COUNT))
    frequencies[:, HAZE_INDEX] = 0  # the air and the lens are the same for every object
    features = np.stack([4 * (boxes[:, 0] + boxes[:, 2]) / width, 1.2 * np.log(boxes[:, 3] - boxes[:, 1])], 1)
    phases = np.tensordot(features, frequencies, 1) + rng.uniform(0, 2 * np.pi, frequencies.shape[1:])
    noise = np.sin(phases).sum(2) * (2 / WAVE_COUNT) ** 0.5
    is_own = np.arange(NOISE_SIZE) != HAZE_INDEX
    for row, track in zip(noise, tracks, strict=True):
        if track is not None:
            row[is_own] = make_generator(str(track)).normal(size=NOISE_SIZE - 1).clip(-2.5, 2.5)
    return noise.astype(np.float32)


def tabulate_objects(
    image: np.ndarray,
    boxes: Iterable[ObjectBox],
    class_map: Mapping[str, str],
    variety: float,
    seed: int,
    sequence: str,
) -> Objects:
    """Return those of `boxes` that have a class of the stage and lie in uint8 `image` (H, W, 3), clipped to it."""
    height, width = image.shape[:2]
    rows, tracks = [], []
    for box in boxes:
        corners = np.clip(box[1:5], 0, [width, height] * 2)
        object_class = resolve_class(box.category, class_map)
        strength = min((box.score - MIN_SCORE) / (FULL_SCORE - MIN_SCORE), 1)
        if object_class is None or strength <= 0 or min(corners[2:] - corners[:2]) < MIN_BOX_SIDE:
            continue
        state = parse_state(box.state or box.category) if object_class == SIGNAL else WHITE
        rows.append([*corners, object_class, classify_signal(image, corners) if state is None else state, strength])
        tracks.append(box.track)
    table = np.array(rows, np.float32).reshape(-1, 7)
    noise = np.float32(variety) * draw_noise(table[:, :4], tracks, width, seed, sequence)
    return Objects(table[:, :4], table[:, 4].astype(int), table[:, 5].astype(int), table[:, 6], noise)
