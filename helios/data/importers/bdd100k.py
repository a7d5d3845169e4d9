"""BDD100K: images, label files and GPS files anywhere under one directory, matched by name."""

from collections.abc import Generator
from pathlib import Path

from helios.core.errors import HeliosError
from helios.core.files import read_json
from helios.data.formats import parse_label_file
from helios.data.formats.base import Record, Tree
from helios.data.formats.scalabel import MASK_DIRECTORY
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.importers.parsing import has_gps_fix, list_directory, parse_unix_time, wrap_format_errors
from helios.data.lighting import TIME_OF_DAY_TO_BDD
from helios.data.references import make_absolute
from helios.data.sequences import parse_sequence_id
from helios.media.images import is_image

KEYFRAME_OFFSET = 10_000  # milliseconds into the clip


def index_files(root: Path) -> tuple[Tree, list[Path], dict[str, Path]]:
    """Return the tree of frames, the label files, and the GPS files by stem."""
    root, files = make_absolute(root), list(map(make_absolute, list_directory(root)))
    tables = {file: "info" in file.relative_to(root).parts for file in files if file.suffix.lower() == ".json"}
    labels, tracks = [f for f, info in tables.items() if not info], {f.stem: f for f, info in tables.items() if info}
    frames = (file for file in files if is_image(file) and not MASK_DIRECTORY.fullmatch(file.as_posix()))
    return Tree(root, frames), labels, tracks


def read_records(tree: Tree, label_files: list[Path]) -> Generator[SkippedFrame, None, dict[Path, tuple[Record, Path]]]:
    """Return the record that gives each image's time of day, and its file. One with boxes is preferred."""
    records, missing = dict[Path, tuple[Record, Path]](), set()
    for file in label_files:
        try:
            (parsed := parse_label_file(file, tree)).check_ambiguity()
        except HeliosError as error:
            yield SkippedFrame("unreadable label file", str(error))
            continue
        for record in (record for record in parsed.records if record.time_of_day):
            if not record.images:
                missing.add(record.name)
            elif record.boxes or record.images[0] not in records:
                records[record.images[0]] = record, file
    yield from (SkippedFrame("labeled, but the image is missing", name) for name in sorted(missing))
    return records


def read_bdd100k(options: ImportOptions) -> ImportResults:
    tree, label_files, _ = index_files(options.source)
    records = yield from read_records(tree, label_files)
    for image in sorted(tree.files, key=lambda image: image.stem):
        record, labels = records.get(image, (None, None))
        if not record:
            yield SkippedFrame("no label gives its time of day", str(image))
        elif record.time_of_day not in TIME_OF_DAY_TO_BDD:
            yield SkippedFrame(f"time of day is {record.time_of_day}", str(image))
        elif record.error:
            yield SkippedFrame("invalid box", f"{labels}: {record.error}")
        else:
            yield ImportedFrame(image, record.time_of_day, parse_sequence_id(image) or image.stem, labels)


def read_geo_timestamp(track: Path) -> GeoTimestamp:
    with wrap_format_errors("BDD100K", track):
        info = read_json(track)
        time = info["startTime"] + KEYFRAME_OFFSET
        fixes = [
            fix
            for fix in info.get("locations") or info.get("gps") or []
            if has_gps_fix(fix["latitude"], fix["longitude"])
        ]
        if not fixes:
            raise HeliosError(f"{track} has no locations")
        nearest = min(fixes, key=lambda fix: abs(fix["timestamp"] - time))
        return GeoTimestamp(parse_unix_time(time / 1000), nearest["latitude"], nearest["longitude"])


def read_bdd100k_gps(options: ImportOptions) -> ImportResults:
    tree, label_files, tracks = index_files(options.source)
    records = yield from read_records(tree, label_files)
    images = {image.stem: image for image in sorted(tree.files, key=lambda image: "100k" in image.parts)}  # over 10k
    for stem, image in sorted(images.items()):
        if stem not in tracks:
            yield SkippedFrame("no GPS file under info/", str(image))
            continue
        try:
            labels = records[image][1] if image in records else None
            yield ImportedFrame(image, read_geo_timestamp(tracks[stem]), parse_sequence_id(image) or stem, labels)
        except HeliosError as error:
            yield SkippedFrame("no time and location in its GPS file", str(error))
