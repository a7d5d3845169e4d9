"""Conversion of a dataset to a manifest: altitudes, splits, labels and a summary of skipped frames."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from helios.core.errors import HeliosError, format_truncated_list
from helios.core.progress import track_progress
from helios.data.formats import parse_label_file
from helios.data.formats.base import Tree
from helios.data.formats.cityscapes import is_other_ground_truth
from helios.data.importers import IMPORTERS
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, SkippedFrame
from helios.data.importers.parsing import list_directory
from helios.data.lighting import estimate_altitude, hash_to_unit_interval
from helios.data.manifest import (
    ESTIMATED,
    MANIFEST_NAME,
    RELIT,
    ManifestRow,
    check_manifest_path,
    parse_manifest,
    write_manifest,
)
from helios.data.masks import CLASS_COUNTS
from helios.data.references import ImageIndex, make_absolute
from helios.data.table import check_utf8_name, parse_degrees, parse_path, read_header
from helios.data.timestamps import validate_timestamps
from helios.media.images import DecodedImage, open_image

VAL_FRACTION = 0.1
BIN_DEGREES, MAX_BAR_LENGTH = 10, 40


@dataclass
class ImportSummary:
    frames: list[ManifestRow]
    skipped: dict[str, list[str]]  # examples, by reason

    def format_skipped(self) -> list[str]:
        return [f"skipped {len(names)}: {reason} (such as {names[0]})" for reason, names in self.skipped.items()]

    def format_summary(self) -> str:
        splits = Counter(frame.split for frame in self.frames)
        sources = Counter(frame.altitude_source for frame in self.frames)
        sequences = {frame.sequence for frame in self.frames}
        labeled = sum(frame.labels is not None for frame in self.frames)
        lines = [
            f"took {len(self.frames)} frames in {len(sequences)} sequences: "
            f"{splits['train']} train, {splits['val']} val, {labeled} with labels",
            *self.format_skipped(),
            "altitudes: " + ", ".join(f"{count} {source}" for source, count in sources.items()),
            *format_histogram([frame.altitude for frame in self.frames]),
        ]
        return "\n".join(lines)


def format_histogram(altitudes: list[float]) -> Iterator[str]:
    bins = Counter(int(altitude // BIN_DEGREES) * BIN_DEGREES for altitude in altitudes)
    for low in range(max(bins), min(bins) - 1, -BIN_DEGREES):
        bar = "#" * math.ceil(MAX_BAR_LENGTH * bins[low] / max(bins.values()))
        yield f"{low:+4} to {low + BIN_DEGREES:+3} {bins[low]:7} {bar}".rstrip()


def make_relit_lookup() -> Callable[[Path], float | None]:
    """Return a function that finds an image's altitude in the manifest of the relit set that holds it."""

    @cache
    def read_altitudes(directory: Path) -> dict[Path, float]:
        def parse_row(row: dict[str, str]) -> tuple[Path, float] | None:
            image = make_absolute(parse_path(row, "image", path))
            return (image, parse_degrees(row, "altitude")) if row["altitude_source"] == RELIT else None

        path = directory / MANIFEST_NAME
        with suppress(HeliosError):  # not a relit set
            if path.is_file() and "weights" in read_header(path, ("altitude_source",)):
                return dict(filter(None, parse_manifest(path, ("image", "altitude"), parse_row)))
        return {}

    def find_altitude(image: Path) -> float | None:
        image = make_absolute(image)
        return next((known[image] for known in map(read_altitudes, image.parents) if image in known), None)

    return find_altitude


def make_manifest_row(frame: ImportedFrame, split: str | None, relit_altitude: float | None) -> ManifestRow:
    """The default split is a hash of the sequence name, so it is stable when data is added."""
    check_utf8_name(frame.image)
    with open_image(frame.image) as image:
        if relit_altitude is not None:
            altitude, source = relit_altitude, RELIT
        elif isinstance(frame.lighting, GeoTimestamp):
            altitude, source = frame.lighting.compute_altitude(), frame.lighting.source
        else:
            rgb = DecodedImage.of(image).oriented_rgb
            altitude, source = estimate_altitude(frame.lighting, rgb, frame.image.name), ESTIMATED
    split = split or ("val" if hash_to_unit_interval(f"split {frame.sequence}") < VAL_FRACTION else "train")
    return ManifestRow(
        frame.image, round(altitude, 2), source, frame.sequence, split, frame.labels, class_names=frame.class_names
    )


def attach_labels(frames: list[ManifestRow], labels: Path) -> list[ManifestRow]:
    images = [make_absolute(frame.image) for frame in frames]
    parsed = parse_label_file(make_absolute(labels), Tree(make_absolute(labels.parent), images))
    parsed.check_ambiguity()
    if errors := [record.error for record in parsed.records if record.error and record.images]:
        raise HeliosError(f"{labels}: {format_truncated_list(errors)}")
    if not (labeled := {image for record in parsed.records for image in record.images}):
        raise HeliosError(f"{labels} names none of the imported frames")
    return [
        replace(frame, labels=labels) if image in labeled else frame
        for frame, image in zip(frames, images, strict=True)
    ]


def attach_masks(frames: list[ManifestRow], classes: str, directory: Path) -> list[ManifestRow]:
    if classes not in CLASS_COUNTS:
        raise HeliosError(f"a mask's classes are {' or '.join(CLASS_COUNTS)}, not {classes}")
    index, masks = ImageIndex(make_absolute(frame.image) for frame in frames), dict[Path, Path]()
    for mask in map(make_absolute, list_directory(directory)):
        if mask.suffix.lower() != ".png" or is_other_ground_truth(mask):
            continue
        images = index.select_nearest(index.find_owners(mask), mask, "leftImg8bit")
        if images and (images[1:] or masks.setdefault(images[0], mask) != mask):
            raise HeliosError(f"cannot tell whether {mask} is the mask of {images[0]}: mirror the frames' directories")
    if not masks:
        raise HeliosError(f"{directory} names none of the imported frames")
    return [
        replace(frame, mask=masks[image], mask_classes=classes) if image in masks else frame
        for frame, image in zip(frames, index.images, strict=True)
    ]


def import_dataset(
    format: str,
    source: Path,
    manifest: Path,
    split: str | None = None,
    labels: Path | None = None,
    masks: tuple[str, Path] | None = None,
    all_cameras: bool = False,
    zone: str | None = None,
    trust_clock: bool = False,
) -> ImportSummary:
    """Write the manifest of a dataset.

    Args:
        format: A key of `IMPORTERS`.
        source: The dataset's directory or, for `csv`, its table.
        manifest: The CSV file to write.
        split: `train` or `val` for every frame. By default, `VAL_FRACTION` of the sequences are held out.
        labels: A file of boxes to attach.
        masks: The label set (a key of `CLASS_COUNTS`) and the directory of the class masks to attach.
        all_cameras: Whether to import every camera of a rig, or only the front one.
        zone: The time zone of EXIF timestamps that have none.
        trust_clock: Whether to skip `validate_timestamps`.
    """
    check_manifest_path(manifest, [source])
    options = ImportOptions(source, manifest.with_name(f"{manifest.stem}-frames"), all_cameras, zone)
    imported = list(IMPORTERS[format](options))
    find_relit_altitude = make_relit_lookup()
    if not trust_clock:
        frames = (frame for frame in imported if isinstance(frame, ImportedFrame))
        validate_timestamps([frame for frame in frames if find_relit_altitude(frame.image) is None])
    result, seen = ImportSummary([], defaultdict(list)), set()
    for frame in track_progress(imported, "importing", len(imported)):
        if isinstance(frame, SkippedFrame):
            result.skipped[frame.reason].append(frame.example)
        elif frame.image in seen:
            result.skipped["listed twice"].append(str(frame.image))
        else:
            seen.add(frame.image)
            try:
                result.frames.append(make_manifest_row(frame, split, find_relit_altitude(frame.image)))
            except HeliosError as error:
                result.skipped["unreadable image"].append(str(error))
    if not result.frames:
        raise HeliosError("; ".join([f"no frames to take from {source}", *result.format_skipped()]))
    if labels:
        result.frames = attach_labels(result.frames, labels)
    if masks:
        result.frames = attach_masks(result.frames, *masks)
    write_manifest(manifest, result.frames)
    return result
