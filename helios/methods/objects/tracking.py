"""Follows objects through a video, so that each keeps its lamps. This module does not import torch."""

from collections import deque
from dataclasses import dataclass, field
from statistics import mode

import numpy as np

from helios.methods.objects.boxes import Objects
from helios.methods.objects.crops import NOISE_SIZE

MIN_IOU = 0.25
POSITION_GAIN, VELOCITY_GAIN = 0.5, 0.12  # of an alpha-beta filter on a box's corners
FADE_IN_RATE, FADE_OUT_RATE = 0.15, 0.06  # of the strength, in each frame
LIGHT_GAIN = 0.15  # of the moving average of the network's output
STATE_WINDOW = 5  # frames that vote on a signal's state


@dataclass(eq=False)
class Track:
    box: np.ndarray
    object_class: int
    states: deque[int]
    strength: float
    noise: np.ndarray
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(4, np.float32))
    light: list[np.ndarray] | None = None


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union (N, M) of boxes (N, 4) and (M, 4)."""
    extents = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    intersection = extents.clip(0).prod(2)
    areas = [(x[:, 2:] - x[:, :2]).prod(1) for x in (first, second)]
    return intersection / (areas[0][:, None] + areas[1] - intersection + 1e-9)


class ObjectTracker:
    """Takes the frames of one video in order. An object fades in when it is found, and out when it is lost."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.is_first_frame = True

    def match_objects(self, objects: Objects) -> dict[Track, int]:
        """Return the index in `objects` that continues each track, greedily by overlap."""
        overlaps = compute_iou(np.array([x.box for x in self.tracks]).reshape(-1, 4), objects.boxes)
        overlaps *= np.array([x.object_class for x in self.tracks])[:, None] == objects.classes
        matches = {}
        while overlaps.max(initial=0) >= MIN_IOU:
            row, column = divmod(int(overlaps.argmax()), overlaps.shape[1])
            matches[self.tracks[row]] = column
            overlaps[row] = overlaps[:, column] = 0
        return matches

    def update(self, objects: Objects) -> Objects:
        """Return the tracked objects of the next frame, in which `objects` were found."""
        for track in self.tracks:
            track.box = track.box + track.velocity
        matches = self.match_objects(objects)
        for track in self.tracks:
            target = 0.0
            if (index := matches.get(track)) is not None:
                error, target = objects.boxes[index] - track.box, objects.strengths[index]
                track.box = track.box + POSITION_GAIN * error
                track.velocity = track.velocity + VELOCITY_GAIN * error
                track.states.append(int(objects.states[index]))
            track.strength += np.clip(target - track.strength, -FADE_OUT_RATE, FADE_IN_RATE)
        self.tracks = [x for x in self.tracks if x.strength > 0 and min(x.box[2:] - x.box[:2]) >= 1]
        for index in sorted(set(range(len(objects.boxes))) - set(matches.values())):
            box, object_class, state, strength, noise = (x[index] for x in objects)
            strength = strength if self.is_first_frame else min(strength, FADE_IN_RATE)
            self.tracks.append(Track(box, object_class, deque([int(state)], STATE_WINDOW), strength, noise))
        self.is_first_frame = False
        return Objects(
            np.array([x.box for x in self.tracks], np.float32).reshape(-1, 4),
            np.array([x.object_class for x in self.tracks], int),
            np.array([mode(x.states) for x in self.tracks], int),
            np.array([x.strength for x in self.tracks], np.float32),
            np.array([x.noise for x in self.tracks], np.float32).reshape(-1, NOISE_SIZE),
        )

    def smooth_light(self, light: list[np.ndarray]) -> list[np.ndarray]:
        """Return the moving average of the network's outputs, whose rows are the objects of the last `update`.

        They are in box coordinates, so a moving object leaves no trail.
        """
        for track, *current in zip(self.tracks, *light, strict=True):
            track.light = [x + LIGHT_GAIN * (y - x) for x, y in zip(track.light or current, current, strict=True)]
        return [np.stack(rows) for rows in zip(*(track.light or () for track in self.tracks), strict=True)]
