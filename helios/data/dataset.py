"""What each file of a dataset is: a frame, an index file that describes frames, or something else."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from helios.core.errors import HeliosError
from helios.data.formats import ParsedFile, get_layout_role, parse_index_file
from helios.data.formats.base import Record, Role, Tree
from helios.data.formats.yolo import Darknet, Ultralytics, find_class_file
from helios.data.image_roles import classify_images
from helios.data.lighting import TIME_OF_DAY_TO_BDD
from helios.data.manifest import CARRIED_MANIFEST
from helios.data.references import ImageIndex
from helios.data.sequences import get_bdd_video_name, infer_sequence
from helios.media.listing import Listing
from helios.media.video import is_video

# Raw photos, previews, recordings and archives hold source pixels that cannot be relit.
PIXEL_CONTAINER = re.compile(
    r".*\.(dng|cr[23]|nef|arw|gif|lrv|bag|mcap|tfrecords?(-\d+-of-\d+)?|mdb|zip|tar|tgz|tar\.gz)"
)


@dataclass(slots=True, eq=False)
class Frame:
    """A camera image or a video."""

    path: Path
    sequence: str
    split: str = "train"
    time_of_day: str | None = None  # "day", "dusk" or "night", where known
    labels: list[tuple[ParsedFile, Record]] = field(default_factory=list)  # the records that hold its boxes
    class_names: Path | None = None

    @property
    def label_file(self) -> Path | None:
        """The first file that gives it boxes, or else the first that lists it."""
        return max(self.labels, key=lambda label: bool(label[1].objects))[0].path if self.labels else None


@dataclass(eq=False)
class Dataset:
    """Every file is in exactly one of `frames`, `sidecars`, `excluded`, `errors` and `ambiguous`."""

    tree: Tree
    frames: dict[Path, Frame] = field(default_factory=dict)
    sidecars: dict[Path, ParsedFile | None] = field(default_factory=dict)  # parsed, if it is an index file
    owners: dict[Path, list[Path]] = field(default_factory=dict)  # the frames of each per-frame sidecar
    excluded: dict[Path, str] = field(default_factory=dict)  # with the reason
    errors: dict[Path, str] = field(default_factory=dict)
    ambiguous: list[Path] = field(default_factory=list)  # images that may be frames or labels
    notes: list[str] = field(default_factory=list)

    def link_records(self, parsed: ParsedFile) -> None:
        """Attach the resolved records of `parsed` to their frames, and report those that are invalid."""
        parsed.check_ambiguity()
        self.notes += [f"{parsed.path}: {record.error}" for record in parsed.records if record.error]
        missing = [record.name for record in parsed.records if not record.images]
        if missing and len(missing) == len(parsed.records):
            del self.sidecars[parsed.path]
            self.excluded[parsed.path] = "labels of missing images"
        elif missing:
            self.notes.append(f"{parsed.path}: dropped {len(missing)} entries with no image, such as {missing[0]}")
        if parsed.is_per_frame:
            self.owners[parsed.path] = [image for image in parsed.records[0].images if image in self.frames]
        for record in parsed.records:
            for frame in filter(None, map(self.frames.get, record.images)):
                if not frame.time_of_day and record.time_of_day in TIME_OF_DAY_TO_BDD:
                    frame.time_of_day = record.time_of_day
                if record.objects is not None:
                    frame.labels.append((parsed, record))
                if parsed.format.coordinates == "normalized":
                    frame.class_names = find_class_file(frame.path, parsed.path, self.tree)


def is_pixel_cache(path: Path, frames: ImageIndex) -> bool:
    """Return whether `path` is one of Ultralytics' caches: a frame's pixels, or labels with the frames' paths."""
    with suppress(OSError, ValueError, EOFError):
        if path.suffix == ".cache":
            with path.open("rb") as file:
                return bool(np.lib.format.read_magic(file))
        if path.suffix == ".npy" and any(frame.parent == path.parent for frame in frames.find_owners(path)):
            array = np.load(path, mmap_mode="r")
            return array.dtype == np.uint8 and array.ndim == 3
    return False


def parse_index_files(dataset: Dataset, paths: Iterable[Path], optional: Container[Path]) -> list[ParsedFile]:
    """Fill `dataset.sidecars`. A malformed file goes to `dataset.errors`, unless it is in `optional`."""
    dataset.sidecars = dict.fromkeys(paths)
    config_suffixes = Ultralytics.suffixes + Darknet.suffixes
    for path in sorted(dataset.sidecars, key=lambda path: path.suffix not in config_suffixes):  # they describe labels
        try:
            dataset.sidecars[path] = (
                None if CARRIED_MANIFEST.fullmatch(path.name) else parse_index_file(path, dataset.tree)
            )
        except HeliosError as error:
            if path not in optional:
                del dataset.sidecars[path]
                dataset.errors[path] = str(error)
    return list(filter(None, dataset.sidecars.values()))


def assign_roles(tree: Tree, files: list[ParsedFile], overrides: dict[Path, Role]) -> dict[Path, Role | None]:
    """Return each image's role: from `overrides`, a format's layout, an index file's records, or its content."""
    roles = {image: overrides.get(image) or get_layout_role(image, tree) for image in tree.images.images}
    for parsed in files:
        names = [(record.name, record.subset) for record in parsed.records if parsed.format.names_frames]
        for match in tree.images.find_all(names, parsed.path):
            if match.is_exact and len(match.images) == 1:
                roles[match.images[0]] = roles[match.images[0]] or "frame"
    frames = [image for image, role in roles.items() if role == "frame"]
    return roles | classify_images(tree.root, [image for image, role in roles.items() if role is None], frames)


def check_external_images(parsed: ParsedFile) -> None:
    for record in parsed.records:
        if not record.images and Path(record.name).is_absolute() and Path(record.name).is_file():
            raise HeliosError(f"{parsed.path} names {record.name}, which is outside the input directory")


def share_time_of_day(frames: Iterable[Frame]) -> None:
    """BDD100K gives a video's time of day only for its key frame in `images/100k`."""
    videos = {frame: name for frame in frames if (name := get_bdd_video_name(frame.path))}
    times = {name: frame.time_of_day for frame, name in videos.items() if frame.time_of_day}
    for frame, name in videos.items():
        frame.time_of_day = frame.time_of_day or times.get(name)


def scan_dataset(listing: Listing, overrides: dict[Path, Role]) -> Dataset:
    """Classify the files of a directory.

    Args:
        listing: The files, with absolute paths.
        overrides: Roles that the user has given. A file with the role `label` is never excluded.
    """
    tree = Tree(listing.root, listing.files)
    dataset = Dataset(
        tree, excluded=dict.fromkeys(listing.hidden, "hidden or system files"), errors=dict(listing.errors)
    )
    dataset.excluded |= dict.fromkeys(listing.cycles, "symlink loops")
    parsed_files = parse_index_files(dataset, listing.files, overrides)
    roles = assign_roles(tree, parsed_files, overrides)
    roles |= {path: overrides.get(path, "frame") for path in filter(is_video, listing.files)}
    dataset.ambiguous = [path for path, role in roles.items() if role is None]
    for path in listing.files:
        if roles.get(path, "label") != "label":
            del dataset.sidecars[path]
        if roles.get(path) == "frame":
            directories = map(str.lower, path.relative_to(tree.root).parts[:-1])
            time_of_day = next((name for name in directories if name in TIME_OF_DAY_TO_BDD), None)
            dataset.frames[path] = Frame(path, *infer_sequence(tree.root, path), time_of_day)
    frames, label_images = ImageIndex(dataset.frames), ImageIndex(path for path in roles if path in dataset.sidecars)
    for parsed in parsed_files:
        parsed.resolve_names(frames if parsed.format.names_frames else tree.images)
        for record in parsed.records:
            record.images = record.images or label_images.find(record.name, parsed.path, any_extension=False).images
        check_external_images(parsed)
        if parsed.path in overrides and not any(record.images for record in parsed.records):
            dataset.sidecars[parsed.path] = None
        else:
            dataset.link_records(parsed)
    for path in [path for path, parsed in dataset.sidecars.items() if not parsed]:
        if path not in overrides and (PIXEL_CONTAINER.fullmatch(path.name.lower()) or is_pixel_cache(path, frames)):
            del dataset.sidecars[path]
            dataset.excluded[path] = "caches or archives of source pixels"
        elif owners := frames.find_owners(path):
            dataset.owners[path] = owners
    share_time_of_day(dataset.frames.values())
    return dataset
