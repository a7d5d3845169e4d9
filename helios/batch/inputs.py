"""A directory or a manifest, read as a dataset."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from helios.core.errors import HeliosError, format_truncated_list
from helios.core.solar import solar_altitude
from helios.data.dataset import Dataset, Frame, parse_index_files, scan_dataset
from helios.data.file_kinds import is_sensor_data, is_text
from helios.data.formats.base import Record, Role, Tree
from helios.data.lighting import classify_altitude
from helios.data.manifest import RELIT, parse_cells, parse_manifest
from helios.data.references import ImageIndex, make_absolute
from helios.data.sequences import parse_sequence_id
from helios.data.splits import Split, parse_directory_split, parse_split
from helios.data.table import Cell, check_utf8_name, parse_degrees, read_header
from helios.media.images import is_image
from helios.media.listing import Listing, list_tree


@dataclass(eq=False)
class InputDataset:
    path: Path  # the directory or the manifest, absolute
    dataset: Dataset
    rows: dict[Path, list[dict[str, Cell]]] = field(default_factory=dict)  # a manifest's rows for each frame
    altitudes: dict[Path, float] = field(default_factory=dict)  # where the manifest gives them
    header: dict[str, str] = field(default_factory=dict)  # the manifest's spelling of each column
    copied: Container[Path] = ()  # the files that --labels names
    tracks: dict[Path, str] = field(init=False)  # the video's name, for each frame of a tracking set

    def __post_init__(self) -> None:
        for path in list(self.dataset.frames):
            try:
                check_utf8_name(path)
            except HeliosError as error:
                del self.dataset.frames[path]
                self.dataset.errors[path] = str(error)
        self.tracks = {image: record.track for image, record in self.iter_records() if record.track}
        self.assign_track_files()

    def iter_records(self) -> Iterator[tuple[Path, Record]]:
        for parsed in filter(None, self.dataset.sidecars.values()):
            yield from ((image, r) for r in parsed.records for image in r.images if image in self.dataset.frames)

    def assign_track_files(self) -> None:
        """Give the shared files in a video's directory to its frames, so that each version of it has them."""
        frames, root = defaultdict[Path, list[Path]](list), self.dataset.tree.root
        for frame, track in self.tracks.items():
            for directory in frame.relative_to(root).parents:
                if directory.name == track:
                    frames[root / directory].append(frame)
        for path in self.dataset.sidecars.keys() - self.dataset.owners.keys() if frames else ():
            if owners := next((frames[directory] for directory in path.parents if directory in frames), None):
                self.dataset.owners[path] = owners

    def find_held_out_frames(self) -> set[Path]:
        """Return the frames that are in no training split: by the manifest, else index files, else directories."""
        root, listed = self.dataset.tree.root, defaultdict[Path, set[Split | None]](set)
        for parsed in filter(None, self.dataset.sidecars.values()):
            parsed.infer_splits(root)
        for image, record in self.iter_records():
            listed[image].add(record.split)

        def is_held_out(frame: Path) -> bool:
            stated = {parse_split(str(row.get("split"))) for row in self.rows.get(frame, [])}
            return ((stated - {None}) or (listed[frame] - {None}) or {parse_directory_split(frame, root)}) == {"val"}

        return set(filter(is_held_out, self.dataset.frames))


def read_input_directory(listing: Listing, overrides: dict[Path, Role]) -> InputDataset:
    """Of the files that no format describes, only text and sensor data are kept. Any other may hold source pixels."""
    dataset = scan_dataset(listing, overrides)
    for path, parsed in list(dataset.sidecars.items()):
        try:
            if parsed or path in overrides or is_image(path) or is_text(path) or is_sensor_data(path, listing.root):
                continue
            dataset.excluded[path] = "binary files that may hold source pixels"
        except OSError as error:
            dataset.errors[path] = f"{path}: {error.strerror}"
        del dataset.sidecars[path]
    return InputDataset(listing.root, dataset, copied=overrides)


def is_dataset(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".csv", ".tsv")


def match_glob(glob: str, root: Path, files: Iterable[Path]) -> list[Path]:
    """Return the `files` that `glob` matches by their own name or a directory's, at any depth under `root`."""
    pattern = glob.lower().replace("**/", "*").removeprefix("./").rstrip("/")
    patterns = [f"{prefix}{pattern}{suffix}" for prefix in ("", "*/") for suffix in ("", "/*")]
    names = {file: file.relative_to(root).as_posix().lower() for file in files}
    return [file for file, name in names.items() if any(fnmatch(name, pattern) for pattern in patterns)]


def read_input_datasets(
    paths: list[Path], label_globs: Sequence[str], frame_globs: Sequence[str]
) -> list[InputDataset]:
    """Read directories and manifests. A glob that matches nothing, or an image of unknown role, is an error."""
    listings = {path: list_tree(make_absolute(path)) for path in paths if path.is_dir()}
    overrides: dict[Path, Role] = {}
    options: list[tuple[Role, Sequence[str]]] = [("frame", frame_globs), ("label", label_globs)]
    for role, globs in options:
        for glob in globs:
            files = [file for listing in listings.values() for file in match_glob(glob, listing.root, listing.files)]
            if not files:
                raise HeliosError(f"--{role}s {glob} matches no file in an input directory")
            overrides |= dict.fromkeys(files, role)
    inputs = [
        read_input_directory(listings[path], overrides) if path in listings else read_input_manifest(path)
        for path in paths
    ]
    if ambiguous := [path for source in inputs for path in source.dataset.ambiguous]:
        raise HeliosError(
            f"cannot tell whether these are frames or labels: {format_truncated_list(ambiguous)}. "
            "Pass --labels GLOB to copy them, or --frames GLOB to relight them"
        )
    return inputs


def parse_altitude(row: dict[str, str]) -> float | None:
    if row.get("altitude") and abs(altitude := parse_degrees(row, "altitude")) <= 90:  # not NaN, nor meters
        return altitude
    if all(map(row.get, ("time", "latitude", "longitude"))):
        return solar_altitude(row["time"], parse_degrees(row, "latitude"), parse_degrees(row, "longitude"))
    return None


def read_input_manifest(manifest: Path) -> InputDataset:
    """Only the column `image` is required. A file that any other cell names is a sidecar of that row's frame."""
    frames, altitudes = dict[Path, Frame](), dict[Path, float]()
    rows, owners = defaultdict[Path, list[dict[str, Cell]]](list), defaultdict[Path, dict[Path, None]](dict)
    class_files = dict[Path, Path]()

    def add_row(row: dict[str, str]) -> None:
        cells = parse_cells(row, manifest)
        rows[image := Path(str(cells["image"]))].append(cells)
        frame = frames.setdefault(image, Frame(image, row.get("sequence") or parse_sequence_id(image) or row["image"]))
        if (altitude := parse_altitude(row)) is not None:
            frame.time_of_day = classify_altitude(altitudes.setdefault(image, altitude))
        for column, cell in cells.items():
            if isinstance(cell, Path) and column == "class_names":
                class_files[image] = cell
            elif isinstance(cell, Path) and not (column.endswith("source") and row.get("altitude_source") == RELIT):
                owners[cell][image] = None

    parse_manifest(manifest, ("image",), add_row)
    files, home = [*owners, *class_files.values()], make_absolute(manifest.parent)
    root = Path(os.path.commonpath({file.parent for file in files}))
    dataset = Dataset(Tree(home if root.is_relative_to(home) else root, files), frames)
    dataset.tree.class_files = class_files
    sidecars = [file for file in dataset.tree.files if file not in frames]
    if missing := [file for file in sidecars if not file.is_file()]:
        raise HeliosError(f"{manifest} names missing files: {format_truncated_list(missing)}")
    for parsed in parse_index_files(dataset, sidecars, ()):
        is_specific = parsed.path in owners and parsed.format.names_frames
        parsed.resolve_names(ImageIndex(owners[parsed.path]) if is_specific else dataset.tree.images)
        dataset.link_records(parsed)
    dataset.owners |= {
        file: list(owners[file]) for file, parsed in dataset.sidecars.items() if file in owners and not parsed
    }
    return InputDataset(make_absolute(manifest), dataset, rows, altitudes, read_header(manifest, ("image",)))
