"""FiftyOne's JSON: the `labels.json` of its image datasets, and the `samples.json` of a whole dataset."""

from copy import deepcopy
from itertools import compress
from pathlib import Path
from typing import Any

from helios.core.files import hash_values
from helios.data.formats.base import (
    INVISIBLE,
    Box,
    Format,
    IndexFile,
    LabeledObject,
    Record,
    Rewrite,
    Tree,
    get_signal_state,
    has_flag,
    has_ignore_flag,
)
from helios.data.lighting import TIME_OF_DAY_FROM_BDD, TIME_OF_DAY_KEYS, TIME_OF_DAY_TO_BDD
from helios.data.splits import parse_split
from helios.media.images import is_image


def get_detections(target: Any) -> list[dict[str, Any]]:
    """Return the detections in a value of `labels.json`, which may be a classification instead."""
    return [item for item in target if isinstance(item, dict)] if isinstance(target, list) else []


def get_ground_truth(sample: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the detections of the field `ground_truth`, or else all those with no confidence."""
    fields = {name: value.get("detections") for name, value in sample.items() if isinstance(value, dict)}
    if fields.get("ground_truth") is not None:
        return get_detections(fields["ground_truth"])
    return [item for field in fields.values() for item in get_detections(field) if item.get("confidence") is None]


def find_time_fields(sample: dict[str, Any]) -> list[dict[str, Any]]:
    return [sample[key] for key in sorted(TIME_OF_DAY_KEYS) if isinstance(sample.get(key), dict)]


def derive_object_ids(value: Any, prefix: str) -> Any:
    """Return a copy of `value` in which each `_id` is another MongoDB id, which depends on it and on `prefix`."""
    if isinstance(value, list):
        return [derive_object_ids(item, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: derive_object_ids(item, prefix) for key, item in value.items()}
    if isinstance(old := copy.get("_id"), dict) and "$oid" in old:
        old["$oid"] = old["$oid"][:8] + hash_values(prefix, old["$oid"])  # the first 8 digits are a timestamp
    return copy


class FiftyOne(Format):
    name, suffixes, coordinates = "FiftyOne", (".json",), "normalized"

    def parse_object(self, item: dict[str, Any]) -> LabeledObject | None:
        if not item.get("bounding_box"):
            return None
        left, top, width, height = map(float, item["bounding_box"])
        if not (-0.5 <= left <= left + width <= 1.5 and -0.5 <= top <= top + height <= 1.5):
            raise ValueError("its coordinates are not fractions of the image")
        attributes = (item.get("attributes") or {}) | item
        attributes |= {key: value.get("value") for key, value in attributes.items() if isinstance(value, dict)}
        if (label := item["label"]) is None:
            raise ValueError("its label is null")
        box = Box(f"{label:g}" if isinstance(label, float) else str(label), left, top, left + width, top + height)
        return LabeledObject(
            box, has_ignore_flag(attributes), has_flag(attributes, INVISIBLE), get_signal_state(attributes)
        )

    def get_invisible_flags(self, rewrite: Rewrite) -> dict[str, Any]:
        return {INVISIBLE: True} | ({"iscrowd": 1} if rewrite.ignore_invisible else {})


class FiftyOneLabels(FiftyOne):
    """A mapping from each image's path under `data/`, without its suffix, to its detections or its class."""

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if not (file.has_keys("labels") and isinstance(labels := file.json["labels"], dict)):
            return None
        has_data = file.path.with_name("data") in tree.directories
        names = [f"data/{key}" if has_data and not Path(key).is_absolute() else key for key in labels]
        if not any(tree.images.find(name, file.path).images for name in names):
            return None
        classes, records = {str(index): str(name) for index, name in enumerate(file.json.get("classes") or [])}, []
        for name, target in zip(names, labels.values(), strict=True):
            has_boxes = target == [] or any("bounding_box" in item for item in get_detections(target))
            records.append(record := self.make_record(name, get_detections(target)) if has_boxes else Record(name))
            record.name_categories(classes)
        return records

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        labels = {}
        for (key, source), versions in zip(file.json["labels"].items(), rewrite.versions, strict=True):
            for version in versions:
                labels[rewrite.rename(key, version)] = target = deepcopy(source)
                for item in self.select_invisible(get_detections(target), version):
                    item["attributes"] = (item.get("attributes") or {}) | self.get_invisible_flags(rewrite)
        return file.encode_json(file.json | {"labels": labels})

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        if file.json.get("classes") != previous.json.get("classes"):
            raise ValueError("its classes have changed")
        kept = dict(compress(previous.json["labels"].items(), is_kept))
        return file.encode_json(file.json | {"labels": kept | file.json["labels"]})


class FiftyOneSamples(FiftyOne):
    """A list of samples, each with its `filepath`, its tags and any number of label fields. All must be images."""

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        samples = file.json["samples"] if file.has_keys("samples") else None
        if not (samples and isinstance(samples, list)):
            return None
        if not all(isinstance(sample, dict) and is_image(Path(str(sample.get("filepath")))) for sample in samples):
            return None
        records = []
        for sample in samples:
            split = parse_split(" ".join(sample.get("tags") or []))
            record = self.make_record(sample["filepath"], get_ground_truth(sample), split=split)
            time = next((field.get("label") for field in find_time_fields(sample)), None)
            record.time_of_day = TIME_OF_DAY_FROM_BDD.get(time or "", time)
            records.append(record)
        return records

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        sources, samples = file.json["samples"], []
        derive_id = rewrite.make_id_mapper(item.get("index") for source in sources for item in get_ground_truth(source))
        for source, versions in zip(sources, rewrite.versions, strict=True):
            for version in versions:
                samples.append(
                    sample := derive_object_ids(source, version.prefix) if version.prefix else deepcopy(source)
                )
                sample["filepath"] = rewrite.rename(sample["filepath"], version)
                if version.time_of_day:
                    for field in find_time_fields(sample):
                        field["label"] = TIME_OF_DAY_TO_BDD[version.time_of_day]
                for item in get_ground_truth(sample):
                    item |= {"index": derive_id(item["index"], version)} if "index" in item else {}
                for item in self.select_invisible(get_ground_truth(sample), version):
                    item |= self.get_invisible_flags(rewrite)
        return file.encode_json(file.json | {"samples": samples})

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        samples = [*compress(previous.json["samples"], is_kept), *file.json["samples"]]
        return file.encode_json(file.json | {"samples": samples})
