"""The interface of a dataset format, and the values that cross it."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from helios.data.references import ImageIndex, make_absolute, split_reference
from helios.data.splits import Split
from helios.media.images import is_image

PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
INVISIBLE = "invisible"
SIGNAL_STATE_KEYS = ("trafficlightcolor", "trafficlightstate", "lightcolor", "lightstate", "state", "color", "colour")

type Role = Literal["frame", "label"]


class Box(NamedTuple):
    """A category and corners. Outside `helios.data.formats`, in pixels of the image before any EXIF rotation."""

    category: str
    left: float
    top: float
    right: float
    bottom: float


class LabeledObject(NamedTuple):
    box: Box
    is_ignored: bool = False  # a crowd, a difficult object or an ignore region
    is_invisible: bool = False  # flagged by an earlier relighting
    state: str | None = None  # a traffic light's color, as the file spells it
    track: str | None = None  # the object's id within `Record.track`


@dataclass(slots=True)
class Record:
    """What an index file says about one image."""

    name: str
    objects: list[LabeledObject] | None = None  # None if the file holds no boxes
    time_of_day: str | None = None
    subset: str = ""  # the directory to prefer if `name` is ambiguous
    split: Split | None = None
    track: str | None = None  # the name of its video, if the labels follow objects across frames
    error: str | None = None  # describes an invalid box
    images: list[Path] = field(default_factory=list)  # what `name` resolves to

    @property
    def boxes(self) -> list[Box]:
        return [item.box for item in self.objects or [] if not item.is_invisible]

    def name_categories(self, names: Mapping[str, str]) -> None:
        """Replace each category that is a key of `names`, a class id, with its name."""
        for index, item in enumerate(objects := self.objects or []):
            objects[index] = item._replace(box=Box(names.get(item.box.category, item.box.category), *item.box[1:]))


class Tree:
    """The files that a format may refer to, as absolute paths under `root`."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root, self.files = root, dict.fromkeys(files)
        self.directories = {
            path for parent in {file.parent for file in self.files} for path in (parent, *parent.parents)
        }
        self.images = ImageIndex(filter(is_image, self.files))
        self.class_files: dict[Path, Path] = {}  # the file of YOLO class names, by image or directory

    @cached_property
    def images_by_directory(self) -> dict[Path, list[Path]]:
        groups = defaultdict(list)
        for image in self.images.images:
            groups[image.parent].append(image)
        return groups

    @cached_property
    def root_pattern(self) -> re.Pattern[str]:
        """Matches the absolute path of `root` in text."""
        roots = "|".join(re.escape(str(root)) for root in (self.root, self.root.resolve()))
        return re.compile(rf"(?<![\w.-])(?:{roots})(?=[/\"',;<]|\s*$)", re.M)

    def locate(self, name: str, base: Path) -> Path | None:
        """Return the file or directory that `name` refers to from `base`, also if the dataset has moved since."""
        path, parts = make_absolute(base / name.replace("\\", "/")), split_reference(name)
        candidates = [path]
        if (real := path.resolve()).is_relative_to(self.root.resolve()):
            candidates.append(self.root / real.relative_to(self.root.resolve()))
        candidates += [start.joinpath(*parts[index:]) for index in range(len(parts)) for start in (base, self.root)]
        inside = (path for path in candidates if path.is_relative_to(self.root))
        return next((path for path in inside if path in self.files or path in self.directories), None)


class IndexFile:
    """A file's content, parsed on first use."""

    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path = path
        if data is not None:
            self.data = data

    @cached_property
    def data(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def text(self) -> str:
        return self.data.decode("utf-8-sig", "surrogateescape")

    @cached_property
    def json(self) -> Any:
        """The parsed content, or None if the file is empty or holds JSON Lines."""
        try:
            return json.loads(self.data) if self.data.strip() else None
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":
                return None
            raise ValueError(f"not valid JSON: {error}") from None

    @cached_property
    def xml(self) -> Element:
        try:
            return fromstring(self.data)
        except ParseError as error:
            raise ValueError(f"not valid XML: {error}") from None

    def has_keys(self, *keys: str) -> bool:
        return isinstance(self.json, dict) and all(key in self.json for key in keys)

    def encode_json(self, content: Any) -> bytes:
        """Serialize `content`, keeping the file's own bytes if nothing has changed."""
        return self.data if content == self.json else json.dumps(content).encode()

    def encode_text(self, text: str) -> bytes:
        return self.data if text == self.text else text.encode(errors="surrogateescape")


class Version(NamedTuple):
    """One output of an image: a relit result or a copy."""

    source: Path
    path: Path
    prefix: str | None = ""  # what a combined set adds to the name; None for a file that all versions share
    time_of_day: str | None = None  # None leaves the label as it is
    invisible: Sequence[int] = ()  # indices into `Record.boxes`


@dataclass
class Rewrite:
    """How an index file changes on its way to the output."""

    tree: Tree
    path: Path
    output_root: Path
    versions: list[list[Version]]  # for each record; empty if its image is not in the output
    ignore_invisible: bool = False
    is_shared: bool = False  # whether one output file describes every version

    def relocate(self, path: Path) -> Path:
        return self.output_root / path.relative_to(self.tree.root)

    def rename(self, name: str, version: Version) -> str:
        """Return the reference `name` to `version.source`, changed as little as possible to refer to `version.path`."""
        relative, parts = version.source.relative_to(self.tree.root), split_reference(name)
        from_root = self.path.parent.relative_to(self.tree.root) / name.replace("\\", "/")
        is_internal = Path(os.path.normpath(from_root)).parent == relative.parent or "://" in name
        starts_above_root = len(parts) > len(relative.parts) and parts[-len(relative.parts) : -1] == relative.parts[:-1]
        if not is_internal and (starts_above_root or (Path(name).is_absolute() and Path(name).exists())):
            return str(version.path)
        if not is_image(Path(name)):
            file_name = version.path.stem
        elif parts[-1] == version.source.name:
            file_name = version.path.name
        else:
            file_name = version.path.stem + Path(name).suffix
        pieces = re.split(r"(?<=[/\\])", name)  # each but the last ends with its separator
        for depth in range(2, min(len(pieces), len(relative.parts)) + 1):
            if pieces[-depth][:-1] == relative.parts[-depth]:
                pieces[-depth] = version.path.parts[-depth] + pieces[-depth][-1]
        renamed = "".join(pieces[:-1]) + file_name
        return str(version.path) if self.is_shared and version.prefix and renamed == name else renamed

    def make_id_mapper(self, ids: Iterable[Any]) -> Callable[[Any, Version], Any]:
        """Return a function from one of `ids`, of videos or tracks, to the id that it has in a version."""
        stride = max((value for value in ids if isinstance(value, int)), default=0) + 1
        prefixes = sorted({version.prefix for group in self.versions for version in group if version.prefix})

        def derive_id(value: Any, version: Version) -> Any:
            if version.prefix and isinstance(value, str):
                return version.prefix + value
            if version.prefix and isinstance(value, int) and value >= 0:  # -1 is no track
                return value + stride * (prefixes.index(version.prefix) + 1)
            return value

        return derive_id


class Format:
    """Recognizes, reads and rewrites the index files of one dataset format."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    # Pixels before the EXIF rotation, pixels after it, or fractions of the rotated image.
    coordinates: ClassVar[Literal["stored", "upright", "normalized"]] = "stored"
    names_frames: ClassVar[bool] = True  # whether every image that a record names is a camera frame
    allows_ties: ClassVar[bool] = False  # whether one name may stand for the images of several cameras
    can_combine: ClassVar[bool] = True
    can_combine_at_root: ClassVar[bool] = True  # false if each version of a sequence needs a directory of its own

    def get_role(self, image: Path, tree: Tree) -> Role | None:
        """Return the role that the format's directory layout gives `image`, if any."""
        return None

    def read(self, file: IndexFile, tree: Tree) -> list[Record] | None:
        """Return the records of `file`, or None if it has another format."""
        raise NotImplementedError

    def is_per_frame(self, file: IndexFile, records: list[Record]) -> bool:
        """Return whether `file` describes one frame, and so is written once for each version of that frame."""
        return False

    def has_entries(self, file: IndexFile) -> bool:
        """Return whether `write` adds and drops the entries of `file`, rather than only renaming images."""
        return True

    def write(self, file: IndexFile, rewrite: Rewrite) -> bytes:
        """Return the content of `file` in the output."""
        return file.data

    def merge(self, file: IndexFile, previous: IndexFile, is_kept: list[bool], tree: Tree) -> bytes:
        """Return `file` with the records of `previous`, an earlier output in `tree`, for which `is_kept` is true."""
        raise ValueError("its earlier and its new content cannot be merged")

    def parse_object(self, item: Any) -> LabeledObject | None:
        """Return the box of one of the format's annotations, or None if it has none."""
        raise NotImplementedError

    def parse_objects(self, items: Iterable[Any], record: Record) -> Iterator[tuple[Any, LabeledObject]]:
        """Yield each of `items` that has a valid box, with that box. An invalid one sets `record.error`."""
        for number, item in enumerate(items, 1):
            try:
                if parsed := self.parse_object(item):
                    if not all(map(math.isfinite, parsed.box[1:])):
                        raise ValueError("a coordinate is not finite")
                    yield item, parsed
            except PARSE_ERRORS as error:
                record.error = f"box {number} of {record.name} is invalid ({describe_error(error)})"

    def make_record(self, name: str, items: Iterable[Any], **fields: Any) -> Record:
        record = Record(name, **fields)
        record.objects = [parsed for _, parsed in self.parse_objects(items, record)]
        return record

    def select_invisible(self, items: Iterable[Any], version: Version) -> list[Any]:
        """Return those of `items` that `version.invisible` indexes."""
        if not version.invisible:
            return []
        candidates = [item for item, parsed in self.parse_objects(items, Record("")) if not parsed.is_invisible]
        return [candidates[index] for index in version.invisible]


def has_flag(attributes: Mapping[str, Any], name: str) -> bool:
    return str(attributes.get(name)).strip().lower() in ("true", "1", "1.0")


def has_ignore_flag(attributes: Mapping[str, Any]) -> bool:
    """Return whether free-form `attributes` have the flag of any format for a crowd or an ignore region."""
    names = ("iscrowd", "is_crowd", "crowd", "IsGroupOf", "difficult", "ignore", "ignored")
    return any(has_flag(attributes, name) for name in names)


def get_signal_state(attributes: Mapping[str, Any]) -> str | None:
    """Return the value of the attribute that gives a traffic light's color, in any format's spelling."""
    values = {re.sub("[^a-z]", "", str(key).lower()): value for key, value in attributes.items()}
    return next((str(values[key]) for key in SIGNAL_STATE_KEYS if values.get(key) is not None), None)


def get_track_id(fields: Mapping[str, Any], *keys: str) -> str | None:
    """Return the first of `keys` in `fields` as text. -1 is no track."""
    return next((str(fields[key]) for key in keys if fields.get(key) not in (None, -1, "-1")), None)


def describe_error(error: Exception) -> str:
    return f"no key {error}" if isinstance(error, KeyError) else " ".join(str(error).split())


def enclose_points(category: str, points: Iterable[Sequence[Any]]) -> Box:
    """Return the smallest box around (x, y) `points`."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    return Box(category, min(xs), min(ys), max(xs), max(ys))
