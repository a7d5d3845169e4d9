"""CVAT's XML: an `<image>` element for each frame, or tracks that refer to a video's frames by number."""

import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import compress, count
from xml.etree.ElementTree import Element, SubElement, tostring

from helios.data.formats.base import (
    INVISIBLE,
    Format,
    IndexFile,
    LabeledObject,
    Record,
    Rewrite,
    Tree,
    Version,
    enclose_points,
    get_signal_state,
    has_flag,
    has_ignore_flag,
)
from helios.data.lighting import TIME_OF_DAY_FROM_BDD, TIME_OF_DAY_KEYS, TIME_OF_DAY_TO_BDD
from helios.data.splits import parse_split


def has_children(file: IndexFile, tag: str) -> bool:
    return b"<annotations" in file.data and file.xml.tag == "annotations" and file.xml.find(tag) is not None


def get_numbers(shape: Element, *keys: str) -> list[float]:
    return [float(shape.attrib[key]) for key in keys]


def list_outline(shape: Element) -> list[tuple[float, float]]:
    """Return points that span `shape`, or none if it has no area."""
    angle = math.radians(float(shape.get("rotation") or 0))
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    match shape.tag:
        case "box":
            left, top, right, bottom = get_numbers(shape, "xtl", "ytl", "xbr", "ybr")
            if not angle:
                return [(left, top), (right, bottom)]
            x, y, half_width, half_height = (
                (left + right) / 2,
                (top + bottom) / 2,
                (right - left) / 2,
                (bottom - top) / 2,
            )
            dx, dy = half_width * cosine + half_height * sine, half_width * sine + half_height * cosine
            return [(x - dx, y - dy), (x + dx, y + dy)]
        case "ellipse":
            x, y, rx, ry = get_numbers(shape, "cx", "cy", "rx", "ry")
            dx, dy = math.hypot(rx * cosine, ry * sine), math.hypot(rx * sine, ry * cosine)
            return [(x - dx, y - dy), (x + dx, y + dy)]
        case "mask":
            left, top, width, height = get_numbers(shape, "left", "top", "width", "height")
            return [(left, top), (left + width, top + height)]
        case "polygon":
            return [(float(x), float(y)) for x, y in (point.split(",") for point in shape.attrib["points"].split(";"))]
    return []


def find_time_attributes(image: Element) -> list[Element]:
    return [item for item in image.iterfind("tag/attribute") if item.get("name") in TIME_OF_DAY_KEYS]


def count_unused_ids(images: list[Element]) -> Iterator[str]:
    return map(str, count(max((int(image.get("id", 0)) for image in images), default=0) + 1))


def encode_images(file: IndexFile, images: list[Element]) -> bytes:
    """Return `file` with `images` in place of its own, or its own bytes if they are the same."""
    root = Element(file.xml.tag, file.xml.attrib)
    root.text = file.xml.text
    root.extend([*(child for child in file.xml if child.tag != "image"), *images])
    return file.data if tostring(root) == tostring(file.xml) else tostring(root, "utf-8", xml_declaration=True)


class Cvat(Format):
    name, suffixes, coordinates = "CVAT", (".xml",), "upright"

    def parse_object(self, item: Element) -> LabeledObject | None:
        if not (points := list_outline(item)):
            return None
        attributes = {attribute.get("name", ""): attribute.text for attribute in item.iterfind("attribute")}
        box = enclose_points(item.attrib["label"], points)
        return LabeledObject(
            box, has_ignore_flag(attributes), has_flag(attributes, INVISIBLE), get_signal_state(attributes)
        )

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        if not has_children(file, "image[@name]"):
            return None
        records = []
        for image in file.xml.iterfind("image"):
            subset, time = image.get("subset", ""), next((item.text for item in find_time_attributes(image)), None)
            record = self.make_record(image.attrib["name"], image, subset=subset, split=parse_split(subset))
            record.time_of_day = TIME_OF_DAY_FROM_BDD.get(time or "", time)
            records.append(record)
        return records

    def update_image(self, source: Element, version: Version, rewrite: Rewrite) -> Element:
        image = deepcopy(source)
        image.set("name", rewrite.rename(image.attrib["name"], version))
        if version.time_of_day:
            for attribute in find_time_attributes(image):
                attribute.text = TIME_OF_DAY_TO_BDD[version.time_of_day]
        for shape in self.select_invisible(image, version):
            flag = shape.find(f"attribute[@name='{INVISIBLE}']")
            (SubElement(shape, "attribute", name=INVISIBLE) if flag is None else flag).text = "true"
            if rewrite.ignore_invisible:  # no attribute hides a shape from CVAT's exporters
                image.remove(shape)
        return image

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        sources, images = file.xml.findall("image"), []
        image_ids = count_unused_ids(sources)
        for source, versions in zip(sources, rewrite.versions, strict=True):
            for version in versions:
                images.append(image := self.update_image(source, version, rewrite))
                if version.prefix:
                    image.set("id", next(image_ids))
        return encode_images(file, images)

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        kept, images = list(compress(previous.xml.findall("image"), is_kept)), file.xml.findall("image")
        used_ids, image_ids = {image.get("id") for image in images}, count_unused_ids(kept + images)
        for image in kept:
            if image.get("id") in used_ids:
                image.set("id", next(image_ids))
        return encode_images(file, kept + images)


class CvatTracks(Format):
    name, suffixes, can_combine = "CVAT for video", (".xml",), False

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        return [] if has_children(file, "track") else None
