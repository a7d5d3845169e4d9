"""The manifest: one CSV row for each frame, with paths relative to the file."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from operator import attrgetter
from pathlib import Path
from sys import intern

from helios.core.errors import HeliosError
from helios.core.files import write_bytes_atomic
from helios.core.solar import check_degrees
from helios.data.masks import CLASS_COUNTS
from helios.data.references import make_absolute
from helios.data.table import Cell, format_table, parse_degrees, parse_path, read_header, read_table, write_table

MANIFEST_NAME = "manifest.csv"
CARRIED_MANIFEST = re.compile(r"manifest(\.source)*\.csv")  # each relighting of a tree adds one ".source"
SPLITS = ("train", "val")
PATH_COLUMNS = ("image", "labels", "mask", "class_names")
RELIT, ESTIMATED = "relit", "model-labelled"  # values of altitude_source


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One frame. `altitude` is in degrees, and `split` is one of `SPLITS`."""

    image: Path
    altitude: float
    altitude_source: str  # "time-and-place", "model-labelled", or whatever the manifest's author wrote
    sequence: str
    split: str
    labels: Path | None = None  # a file with this frame's boxes
    mask: Path | None = None
    mask_classes: str = ""  # a key of CLASS_COUNTS, where there is a mask
    class_names: Path | None = None  # a file that names the class ids in YOLO labels


COLUMNS = [column.name for column in fields(ManifestRow)]


def parse_manifest[T](path: Path, required: Sequence[str], parse_row: Callable[[dict[str, str]], T]) -> list[T]:
    """Apply `parse_row` to each row of a manifest with the `required` columns. Errors name the file and the line."""
    if not path.exists():
        raise HeliosError(f"no manifest at {path}: make one with helios-data import")
    rows = []
    for line, row in read_table(path, required):
        try:
            rows.append(parse_row(row))
        except HeliosError as error:
            raise HeliosError(f"{path}, line {line}: {error}") from None
    if not rows:
        raise HeliosError(f"{path} lists no frames")
    return rows


def read_manifest(path: Path) -> list[ManifestRow]:
    """Return the validated rows of a manifest for training or evaluation, with paths joined to its directory."""
    splits: dict[str, str] = {}
    intern_path = cache(lambda file: file)  # a million rows may name one label file

    def parse_row(row: dict[str, str]) -> ManifestRow:
        frame = ManifestRow(
            parse_path(row, "image", path),
            check_degrees("altitude", parse_degrees(row, "altitude")),
            intern(row.get("altitude_source", "")),
            intern(row.get("sequence") or row["image"]),
            intern(row.get("split", "train").lower()),
            intern_path(parse_path(row, "labels", path)) if row.get("labels") else None,
            parse_path(row, "mask", path) if row.get("mask") else None,
            row.get("mask_classes", "").lower(),
            intern_path(parse_path(row, "class_names", path)) if row.get("class_names") else None,
        )
        if frame.mask and frame.mask_classes not in CLASS_COUNTS:
            raise HeliosError(f"a mask needs mask_classes, {' or '.join(CLASS_COUNTS)}")
        if frame.split not in SPLITS:
            raise HeliosError(f"split must be train or val, not {frame.split!r}")
        if splits.setdefault(frame.sequence, frame.split) != frame.split:
            raise HeliosError(f"the sequence {frame.sequence} is in both train and val")
        return frame

    return parse_manifest(path, ("image", "altitude"), parse_row)


def parse_cells(row: dict[str, str], manifest: Path) -> dict[str, Cell]:
    """Return `row` with an absolute `Path` for each cell that is in one of `PATH_COLUMNS` or names an existing file."""
    cells: dict[str, Cell] = dict(row)
    for column, text in row.items():
        if column == "image" or (text and column in PATH_COLUMNS) or "." in text:
            path = make_absolute(parse_path(row, column, manifest))
            cells[column] = path if column in PATH_COLUMNS or os.path.isfile(path) else text  # noqa: PTH113
    return cells


def format_manifest(
    path: Path, first_columns: Sequence[str], rows: list[dict[str, Cell]], header: dict[str, str]
) -> bytes:
    """Return a table of every column in `rows`. Columns after `first_columns` are spelled as in `header`."""
    columns = list(dict.fromkeys([*first_columns, *(column for row in rows for column in row)]))
    names = [column if column in (*COLUMNS, *first_columns) else header.get(column, column) for column in columns]
    return format_table(path, names, (map(row.get, columns) for row in rows))


def write_manifest(path: Path, frames: Iterable[ManifestRow]) -> None:
    """Write `frames` to `path` atomically, with paths relative to its directory."""
    write_table(path, COLUMNS, map(attrgetter(*COLUMNS), frames))


def merge_manifests(sources: list[Path], manifest: Path) -> list[ManifestRow]:
    """Write every column of all `sources` to `manifest`, and return one frame for each image.

    The nth row of an image in a later manifest adds its cells to that image's nth row.
    """
    frames, splits = dict[Path, ManifestRow](), dict[str, str]()
    rows, header = dict[tuple[Path, int], dict[str, Cell]](), dict[str, str]()
    for source in sources:
        counts = Counter[Path]()
        for frame, row in zip(read_manifest(source), parse_manifest(source, ("image",), dict), strict=True):
            first = frames.setdefault(image := frame.image.resolve(), frame)
            if (first.altitude, first.split) != (frame.altitude, frame.split):
                raise HeliosError(f"{source} gives {frame.image} another altitude or split than an earlier row does")
            if splits.setdefault(frame.sequence, frame.split) != frame.split:
                raise HeliosError(f"with {source}, the sequence {frame.sequence} would be in both train and val")
            counts[image] += 1
            merged = rows.setdefault((image, counts[image]), {})
            cells = parse_cells(row, source) | {column: getattr(frame, column) for column in COLUMNS}
            merged |= {column: cell for column, cell in cells.items() if merged.get(column) in (None, "")}
        header = read_header(source, ("image",)) | header
    check_manifest_path(manifest, sources, header)
    write_bytes_atomic(manifest, format_manifest(manifest, COLUMNS, list(rows.values()), header))
    return list(frames.values())


def check_manifest_path(manifest: Path, sources: list[Path], extra_columns: Iterable[str] = ()) -> None:
    """Raise `HeliosError` unless `manifest` is a new CSV file, or an earlier output that would lose no column."""
    if manifest.suffix.lower() != ".csv" or manifest.is_dir():
        raise HeliosError(f"the manifest must be a .csv file, not {manifest}")
    if not manifest.exists():
        return
    if any(source.exists() and manifest.samefile(source) for source in sources):
        raise HeliosError(f"{manifest} is the source, and is never overwritten: choose another -o")
    with suppress(HeliosError):
        if read_header(manifest, COLUMNS[:5]).keys() <= {*COLUMNS, *extra_columns}:
            return
    raise HeliosError(
        f"{manifest} exists and has other columns than this command writes: move it, or choose another -o"
    )
