"""COCO's JSON: detection, segmentation, keypoints and panoptic."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import compress, count
from typing import Any

from helios.data.formats.base import (
    INVISIBLE,
    Box,
    Format,
    IndexFile,
    LabeledObject,
    Record,
    Rewrite,
    Tree,
    Version,
    get_signal_state,
    get_track_id,
)
from helios.data.formats.coco_tracks import TrackRenamer
from helios.data.lighting import TIME_OF_DAY_FROM_BDD, TIME_OF_DAY_KEYS, TIME_OF_DAY_TO_BDD

IMAGE_LINKS = ("prev_image_id", "next_image_id")


def group_annotations(content: dict[str, Any]) -> dict[object, list[dict[str, Any]]]:
    groups = defaultdict(list)
    for annotation in content.get("annotations") or []:
        groups[annotation["image_id"]].append(annotation)
    return groups


def count_unused_ids(items: list[dict[str, Any]]) -> Iterator[int]:
    return count(max((item["id"] for item in items if isinstance(item.get("id"), int)), default=0) + 1)


def renumber_duplicates(items: list[dict[str, Any]], others: list[dict[str, Any]]) -> dict[object, int]:
    """Give each of `items` whose id one of `others` has an unused id. Return the new ids by the old ones."""
    used, unused, changes = {item.get("id") for item in others} - {None}, count_unused_ids(items + others), {}
    for item in items:
        if (old := item.get("id")) in used:
            item["id"] = changes[old] = next(unused)
    return changes


class Coco(Format):
    name, suffixes = "COCO", (".json",)

    def parse_object(self, item: dict[str, Any]) -> LabeledObject | None:
        if not item.get("bbox"):
            return None
        left, top, width, height = map(float, item["bbox"])
        box = Box(str(item["category_id"]), left, top, left + width, top + height)
        state = get_signal_state(attributes) if isinstance(attributes := item.get("attributes"), dict) else None
        is_ignored, track = (
            bool(item.get("iscrowd") or item.get("ignore")),
            get_track_id(item, "track_id", "instance_id"),
        )
        return LabeledObject(box, is_ignored, bool(item.get(INVISIBLE)), state, track)

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        images = file.json["images"] if file.has_keys("images") else None
        if not (isinstance(images, list) and images and isinstance(images[0], dict) and "file_name" in images[0]):
            return None
        names = {str(category["id"]): str(category["name"]) for category in file.json.get("categories") or []}
        videos = {video["id"]: video.get("name", video.get("file_name")) for video in file.json.get("videos") or []}
        annotations, records = group_annotations(file.json), []
        for image in images:
            time = (image.get("attributes") or image).get("timeofday")
            record = self.make_record(image["file_name"], annotations[image["id"]])
            record.track = str(videos.get(image.get("video_id")) or "").rpartition("/")[2] or None
            record.time_of_day = TIME_OF_DAY_FROM_BDD.get(time, time)
            record.name_categories(names)
            records.append(record)
        return records

    def update_image(self, image: dict[str, Any], version: Version, rewrite: Rewrite) -> None:
        for key in ("file_name", "path"):
            if isinstance(image.get(key), str) and image[key]:
                image[key] = rewrite.rename(image[key], version)
        if version.time_of_day:
            for fields in (image, image.get("attributes") or {}):
                fields.update(dict.fromkeys(fields.keys() & TIME_OF_DAY_KEYS, TIME_OF_DAY_TO_BDD[version.time_of_day]))

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        sources, groups = file.json.get("annotations") or [], group_annotations(file.json)
        image_ids, annotation_ids = count_unused_ids(file.json["images"]), count_unused_ids(sources)
        pairs = [
            (s, version) for s, group in zip(file.json["images"], rewrite.versions, strict=True) for version in group
        ]
        new_ids = {
            (version.prefix, source["id"]): version.prefix + source["id"]
            if isinstance(source["id"], str)
            else next(image_ids)
            for source, version in pairs
            if version.prefix
        }
        images, copies, tracks = [], defaultdict(list), TrackRenamer(file.json, rewrite)
        for source, version in pairs:
            images.append(image := deepcopy(source))
            self.update_image(image, version, rewrite)
            annotations = [dict(annotation) for annotation in groups[source["id"]]]
            for annotation in self.select_invisible(annotations, version):
                annotation |= {INVISIBLE: True} | ({"iscrowd": 1} if rewrite.ignore_invisible else {})
            if version.prefix:
                for key in image.keys() & {"id", *IMAGE_LINKS}:
                    image[key] = new_ids.get((version.prefix, image[key]), -1)
                tracks.rename(image, version)
                for annotation in annotations:
                    annotation["image_id"] = image["id"]
                    tracks.rename(annotation, version)
                    if "id" in annotation:
                        annotation["id"] = next(annotation_ids)
                    if "file_name" in annotation:  # a panoptic mask
                        annotation["file_name"] = version.prefix + annotation["file_name"]
            for original, annotation in zip(groups[source["id"]], annotations, strict=True):
                copies[id(original)].append(annotation)
        content = file.json | {"images": images} | tracks.extend_tables()
        if sources:
            content["annotations"] = [annotation for original in sources for annotation in copies[id(original)]]
        return file.encode_json(content)

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        content, groups = dict(file.json), group_annotations(previous.json)
        for table in previous.json.keys() & {"categories", "videos", "tracks"}:
            rows = {row["id"]: row for row in content.get(table) or []}
            if changed := [row for row in previous.json[table] or [] if rows.setdefault(row["id"], row) != row]:
                raise ValueError(f"id {changed[0]['id']} of its {table} now has another meaning")
            content[table] = list(rows.values())
        images = list(compress(previous.json["images"], is_kept))
        annotations = [annotation for image in images for annotation in groups[image["id"]]]
        image_ids = renumber_duplicates(images, content["images"])
        renumber_duplicates(annotations, content.get("annotations") or [])
        for item in (*images, *annotations):
            item |= {key: image_ids.get(item[key], item[key]) for key in item.keys() & {"image_id", *IMAGE_LINKS}}
        content["images"] = images + content["images"]
        content["annotations"] = annotations + (content.get("annotations") or [])
        return file.encode_json(content)
