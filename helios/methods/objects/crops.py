"""The object network's inputs: a crop that is aligned by each box, and a description of the box.

In *box coordinates*, a box spans -1..1 on both axes. A crop spans -`CONTEXT`..`CONTEXT`, with denser samples inside
the box. Boxes are float32 (N, 4): left, top, right and bottom. This module does not import torch.
"""

from typing import NamedTuple

import cv2
import numpy as np

VEHICLE, PERSON, SIGNAL, SIGN = range(4)
CLASS_NAMES = ("vehicle", "person", "signal", "sign")
WHITE, RED, AMBER, GREEN, OFF = range(5)  # the states of a signal; `WHITE` is that of one with no visible color

THUMBNAIL_AREA = 384 * 216  # the networks see a frame at this number of pixels
CROP_SIZE, CONTEXT, WARP_FREQUENCY = 32, 2.0, 2 / 3
SHADE_FADE = (0.9, 1.6)  # in box coordinates. A wider edit shows as a patch, whose size gives away the box's
PYRAMID_LEVEL_COUNT = 5
CONDITION_SIZE, NOISE_SIZE = 13, 9
OFFSET_COLUMN = 10  # of the condition: the box's horizontal position, ±1.5 at the frame's sides
MIN_SIGNAL_CHROMA = 0.025
MAX_HOUSING_LEVEL = 0.4  # of the red channel: in a brighter housing, amber is paint


class Crops(NamedTuple):
    """The inputs for N objects, with S samples on each axis."""

    pixels: np.ndarray  # uint8 (N, C, S, S): the frame's channels, then the mask of other objects
    axes: np.ndarray  # (N, 2, S): the samples' box coordinates in x and y, clamped to the frame
    sizes: np.ndarray  # (N, 2): the box's width and height, in the thumbnail's pixels
    condition: np.ndarray  # (N, CONDITION_SIZE): the class and the state, both one-hot, and the box's geometry


def make_crop_axis(count: int = CROP_SIZE, margin: int = 0) -> np.ndarray:
    """Return the box coordinates of `count` samples, and of `margin` more on each side."""
    uniform = (2 * np.arange(-margin, count + margin) + 1) / count - 1
    return np.arcsin((uniform * np.sin(CONTEXT * WARP_FREQUENCY)).clip(-1, 1)).astype(np.float32) / WARP_FREQUENCY


def resize_frame(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize uint8 `image` (H, W, 3) by halving it, which OpenCV does quickly, and then by interpolation."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Resize uint8 `image` (H, W, 3) to `THUMBNAIL_AREA` at its own aspect ratio."""
    scale = (THUMBNAIL_AREA / (image.shape[0] * image.shape[1])) ** 0.5
    return resize_frame(image, *(min(max(round(side * scale), 16), 2048) for side in image.shape[1::-1]))


def classify_signal(image: np.ndarray, box: np.ndarray, is_day: bool = True) -> int:
    """Return the state that the pixels of `box` in uint8 `image` (H, W, 3) show. It is never `OFF`.

    By day, a lamp must stand out from the box's median, which is a yellow housing or the tint of a windshield.
    """
    left, top, right, bottom = np.maximum(box + np.array([0, 0, 0.99, 0.99]), 0).astype(int)
    red, green, blue = image[top:bottom, left:right].reshape(-1, 3).T / np.float32(255)
    if not red.size:
        return WHITE
    scores = np.stack(
        [
            np.minimum(red - green, red - blue) - 1.2 * np.maximum(green - blue, 0),
            np.minimum(2 * (red - 0.85), np.minimum(green - blue, red - blue - 0.2)),
            np.minimum(green - red, 2 * (green - blue) + 0.06) - 1.5 * np.maximum(green - blue - 0.15, 0),
            red,
        ]
    )
    median = is_day * np.partition(scores, red.size // 2, 1)[:, red.size // 2].clip(0)
    peaks = scores.max(1)[:3] - median[:3] - np.array([0, median[3] > MAX_HOUSING_LEVEL, 0])
    return (RED, AMBER, GREEN)[peaks.argmax()] if peaks.max() > MIN_SIGNAL_CHROMA else WHITE


def describe_boxes(boxes: np.ndarray, classes: np.ndarray, states: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the condition (N, CONDITION_SIZE) of `boxes` in a thumbnail of `height` and `width`."""
    box_width, box_height = (boxes[:, 2:] - boxes[:, :2]).T
    offset = (boxes[:, 0] + boxes[:, 2] - width) / 2
    geometry = (
        np.log(box_height / 15).clip(-1.8, 2.5),
        np.log(box_width / box_height).clip(-2, 2),
        3 * offset / width,
        np.tanh(offset / box_height / 3),  # the lateral distance
        4 * boxes[:, 3] / height - 2,
    )
    is_state = (states[:, None] == np.arange(OFF)) & (classes[:, None] == SIGNAL)
    return np.column_stack([classes[:, None] == np.arange(len(CLASS_NAMES)), is_state, *geometry]).astype(np.float32)


def mask_other_objects(boxes: np.ndarray, index: int, positions: np.ndarray) -> np.ndarray:
    """Return (S, S) in 0..1: where another of `boxes` is beside or in front of box `index`, at `positions` (2, S)."""
    centers, radii = (boxes[:, 2:] + boxes[:, :2]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    distances = radii[..., None] - abs(positions - centers[..., None])
    inside = (0.5 + distances / (0.3 * np.minimum(radii, radii[index])[..., None])).clip(0, 1)
    is_other = inside.any(2).all(1) & (abs(boxes - boxes[index]) > 0.25 * np.tile(radii[index], 2)).any(1)
    masks = inside[is_other, 1, :, None] * inside[is_other, 0, None]
    masks[boxes[is_other, 3] <= boxes[index, 3]] *= 1 - np.outer(inside[index, 1], inside[index, 0])
    return masks.max(0, initial=0)


def extract_crops(
    thumbnails: list[np.ndarray], boxes: np.ndarray, classes: np.ndarray, states: np.ndarray, margin: int = 0
) -> Crops:
    """Return the crops of `boxes`, which are in the pixels of uint8 `thumbnails` (H, W, 3) of one frame."""
    height, width = thumbnails[0].shape[:2]
    pyramid = [np.dstack(thumbnails)]
    for _ in range(PYRAMID_LEVEL_COUNT - 1):
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    centers, sizes = (boxes[:, 2:] + boxes[:, :2]) / 2, boxes[:, 2:] - boxes[:, :2]
    positions = centers[..., None] + sizes[..., None] / 2 * make_crop_axis(margin=margin)
    positions = positions.clip(0.5, np.float32([[width - 0.5], [height - 0.5]])).astype(np.float32)
    levels = np.log2(np.sqrt(sizes.prod(1)) / 22).clip(0, PYRAMID_LEVEL_COUNT - 1).astype(int)
    side = positions.shape[2]
    pixels = np.empty((len(boxes), pyramid[0].shape[2] + 1, side, side), np.uint8)
    for index, (level, position) in enumerate(zip(levels.tolist(), positions, strict=True)):
        columns, rows = np.meshgrid(*(position - 0.5) / 2**level)
        crop = cv2.remap(pyramid[level], columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        pixels[index, :-1] = crop.transpose(2, 0, 1)
        pixels[index, -1] = 255 * mask_other_objects(boxes, index, position)
    axes = 2 * (positions - centers[..., None]) / sizes[..., None]
    return Crops(pixels, axes, sizes, describe_boxes(boxes, classes, states, height, width))
