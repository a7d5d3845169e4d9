"""Scalabel's JSON, which BDD100K uses: a list of frames, a `frames` wrapper, or one file for each frame."""

import re
from copy import deepcopy
from itertools import compress
from pathlib import Path
from typing import Any

from helios.data.formats.base import (
    INVISIBLE,
    Box,
    Format,
    IndexFile,
    LabeledObject,
    Record,
    Rewrite,
    Role,
    Tree,
    Version,
    get_signal_state,
    get_track_id,
)
from helios.data.lighting import TIME_OF_DAY_FROM_BDD, TIME_OF_DAY_TO_BDD
from helios.media.images import is_image

# BDD100K's distractor classes, and the class for which each is an ignore region.
IGNORED_CATEGORIES = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
VIDEO_KEYS = ("videoName", "video_name")
FRAME_DIRECTORY = re.compile(r".*/images/(100k|10k|track|seg_track_20)/(train|val|test)/.*")
MASK_DIRECTORY = re.compile(r".*/labels/\w+/(masks|bitmasks|colormaps)/.*")


def is_frame(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return False
    return is_image(Path(value["name"])) or bool(value.keys() & {"labels", "frames", "attributes"})


def get_frames(content: Any) -> list[dict[str, Any]]:
    if isinstance(content, dict):
        wrapped = content.get("frames")
        content = wrapped if isinstance(wrapped, list) and wrapped and is_frame(wrapped[0]) else [content]
    return content if isinstance(content, list) and content and is_frame(content[0]) else []


def get_labels(frame: dict[str, Any]) -> list[dict[str, Any]]:
    return frame["frames"][0]["objects"] if "frames" in frame else frame.get("labels") or []


def get_video_name(frame: dict[str, Any]) -> str | None:
    return next(filter(None, map(frame.get, VIDEO_KEYS)), None)


def get_subset(path: Path, video_name: str | None) -> str:
    """Return the directory under `images/` that a BDD100K label file describes. The subsets share file names."""
    task = "/".join(path.parts[-4:])
    if video_name:
        return "seg_track_20" if "seg_track" in task else "track"
    return "10k" if re.search("(sem|ins|pan)_seg", task) else "100k"


class Scalabel(Format):
    name, suffixes = "BDD100K", (".json",)

    def get_role(self, image: Path, tree: Tree) -> Role | None:
        if MASK_DIRECTORY.fullmatch(image.as_posix()):
            return "label"
        return "frame" if image.suffix == ".jpg" and FRAME_DIRECTORY.fullmatch(image.as_posix()) else None

    def parse_object(self, item: dict[str, Any]) -> LabeledObject | None:
        if not item.get("box2d"):
            return None
        box = Box(str(item["category"]), *(float(item["box2d"][corner]) for corner in ("x1", "y1", "x2", "y2")))
        attributes = item.get("attributes") or {}
        is_ignored = box.category in IGNORED_CATEGORIES or any(map(attributes.get, ("crowd", "Crowd", "ignored")))
        state, track = get_signal_state(attributes), get_track_id(item, "id")
        return LabeledObject(box, is_ignored, bool(attributes.get(INVISIBLE)), state, track)

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        records = []
        for frame in get_frames(file.json):
            name, video_name = frame["name"], get_video_name(frame)
            if video_name and "/" not in name:
                name = f"{video_name}/{name}"
            time = (frame.get("attributes") or {}).get("timeofday")
            record = self.make_record(
                name, get_labels(frame), subset=get_subset(file.path, video_name), track=video_name
            )
            record.time_of_day = TIME_OF_DAY_FROM_BDD.get(time or "", time)
            records.append(record)
        return records or None

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        return get_frames(file.json)[0] is file.json

    def update_frame(self, source: dict[str, Any], version: Version, rewrite: Rewrite) -> dict[str, Any]:
        frame = deepcopy(source) if version.invisible or version.prefix else dict(source)
        if (video_name := get_video_name(frame)) and "/" not in frame["name"]:
            frame["name"] = Path(rewrite.rename(f"{video_name}/{frame['name']}", version)).name
        else:
            frame["name"] = rewrite.rename(frame["name"], version)
        if url := frame.get("url"):
            frame["url"] = str(version.path) if "://" in url else rewrite.rename(url, version)
        if version.time_of_day:
            frame["attributes"] = (frame.get("attributes") or {}) | {
                "timeofday": TIME_OF_DAY_TO_BDD[version.time_of_day]
            }
        for label in self.select_invisible(get_labels(frame), version):
            flags = {INVISIBLE: True} | ({"ignored": True} if rewrite.ignore_invisible else {})
            label["attributes"] = (label.get("attributes") or {}) | flags
        return frame

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        sources = get_frames(file.json)
        pairs = [
            (source, version) for source, group in zip(sources, rewrite.versions, strict=True) for version in group
        ]
        pairs.sort(key=lambda pair: (get_video_name(pair[0]) and pair[1].prefix) or "")  # a video stays consecutive
        derive_id = rewrite.make_id_mapper(label.get("id") for source in sources for label in get_labels(source))
        frames = []
        for source, version in pairs:
            frames.append(frame := self.update_frame(source, version, rewrite))
            if version.prefix and get_video_name(frame):
                frame |= {key: version.prefix + frame[key] for key in VIDEO_KEYS if frame.get(key)}
                for label in get_labels(frame):
                    label |= {"id": derive_id(label["id"], version)} if "id" in label else {}
        if isinstance(file.json, list):
            return file.encode_json(frames)
        return file.encode_json(frames[0] if sources[0] is file.json else file.json | {"frames": frames})

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        frames = [*compress(get_frames(previous.json), is_kept), *get_frames(file.json)]
        return file.encode_json(frames if isinstance(file.json, list) else file.json | {"frames": frames})
