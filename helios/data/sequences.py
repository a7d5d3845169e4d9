"""The sequence, the split and the camera that a frame's path implies."""

import re
from collections.abc import Iterable
from pathlib import Path

BDD_NAME = re.compile(r"(([0-9a-f]{8})-[0-9a-f]{8})(-\d{7})?")  # the video, its ride, and a tracking frame's number
NUSCENES_NAME = re.compile(r"(.+)__(CAM_\w+)__\d+")  # the log and the camera
HELD_OUT_NAME = re.compile(r"(.*[-_])?(val(id(ation)?)?|test(ing)?)_?\d*", re.I)
NON_SEQUENCE_NAME = re.compile(
    r"(images?|imgs?|jpegimages|leftimg8bit|rgb|data|frames|samples|sweeps|train(ing)?|val(id(ation)?)?|test(ing)?"
    r"|day|night|dusk)_?\d*|10+k|.*(cam|front|back|rear|left|right).*",
    re.I,
)
DIRECTIONS = {"front", "back", "rear", "side", "left", "right"}
CAMERA_WORDS = DIRECTIONS | {"cam", "camera", "ring", "center", "image", "images", "rgb", "fisheye"}


def get_bdd_video_name(image: Path) -> str | None:
    match = BDD_NAME.fullmatch(image.stem)
    return match[1] if match else None


def parse_sequence_id(image: Path) -> str | None:
    """Return the ride or log id in a BDD100K or nuScenes file name, or None for any other name."""
    if match := BDD_NAME.fullmatch(image.stem):
        return match[2]
    return match[1] if (match := NUSCENES_NAME.fullmatch(image.stem)) else None


def infer_sequence(root: Path, image: Path) -> tuple[str, str]:
    """Return the sequence and the split of `image`, which is under `root`.

    The sequence is the id in its name, or else its first directory that names no split or camera, or else its stem.
    """
    directories = image.relative_to(root).parts[:-1]
    name = next((name for name in directories if not NON_SEQUENCE_NAME.fullmatch(name)), image.stem)
    if any(map(HELD_OUT_NAME.fullmatch, (root.name, *directories))):
        return parse_sequence_id(image) or f"val/{name}", "val"
    return parse_sequence_id(image) or name, "train"


def parse_camera_direction(image: Path) -> set[str]:
    """Return the `DIRECTIONS` in the camera name of `image`: in its nuScenes name or its two nearest directories."""
    match = NUSCENES_NAME.fullmatch(image.stem)
    for name in [match[2]] if match else image.parts[-2:-4:-1]:
        if (words := set(re.findall("[a-z]+", name.lower()))) <= CAMERA_WORDS and words & DIRECTIONS:
            return words & DIRECTIONS
    return set()


def find_non_front_frames(images: Iterable[Path]) -> set[Path]:
    """Return the `images` from side and rear cameras. Without a front camera, `left` and `right` are a stereo pair."""
    directions = {image: parse_camera_direction(image) for image in images}
    forward = [set(), {"front"}] + ([] if {"front"} in directions.values() else [{"left"}, {"right"}])
    return {image for image, direction in directions.items() if direction not in forward}
