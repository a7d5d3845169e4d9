"""Dataset formats: one module for each, behind `base.Format`."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from helios.core.errors import HeliosError
from helios.data.formats.base import PARSE_ERRORS, Format, IndexFile, Record, Rewrite, Role, Tree, describe_error
from helios.data.formats.cityscapes import Cityscapes
from helios.data.formats.coco import Coco
from helios.data.formats.cvat import Cvat, CvatTracks
from helios.data.formats.fiftyone import FiftyOneLabels, FiftyOneSamples
from helios.data.formats.kitti import Kitti
from helios.data.formats.labelme import Labelme
from helios.data.formats.mot import Mot, MotSequenceInfo
from helios.data.formats.nuscenes import NuScenes
from helios.data.formats.scalabel import Scalabel
from helios.data.formats.text import ImageSet, Text
from helios.data.formats.voc import Voc
from helios.data.formats.yolo import Darknet, Ultralytics, YoloLabels
from helios.data.references import ImageIndex
from helios.data.splits import parse_directory_split, parse_split

# A file has the first format that recognizes it.
FORMATS: list[Format] = [Ultralytics(), Darknet(), NuScenes(), Cityscapes(), Coco(), Labelme()]
FORMATS += [FiftyOneLabels(), FiftyOneSamples(), Scalabel(), Voc(), Cvat(), CvatTracks(), Mot(), MotSequenceInfo()]
FORMATS += [ImageSet(), Kitti(), YoloLabels(), Text()]


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[None]:
    """Convert an unreadable file, a missing key or a wrong type within the block to a `HeliosError` naming `path`."""
    try:
        yield
    except HeliosError:
        raise
    except OSError as error:
        raise HeliosError(f"{error.filename or path}: {error.strerror}") from None
    except (*PARSE_ERRORS, OverflowError) as error:
        raise HeliosError(f"{path}: {describe_error(error)}") from None


@dataclass(eq=False, slots=True)
class ParsedFile:
    """The records of an index file. Its content, which may be gigabytes, is read again when it is rewritten."""

    path: Path
    format: Format
    records: list[Record]
    is_per_frame: bool
    has_entries: bool

    def infer_splits(self, root: Path) -> None:
        """Give each record with no split the one in the name of a shared file, or of its own directory."""
        if self.has_entries and not self.is_per_frame:
            directory_split = parse_directory_split(self.path, self.path.parent)
            split = parse_split(self.path.stem) or (None if self.path.parent == root else directory_split)
            for record in self.records:
                record.split = record.split or split

    def resolve_names(self, index: ImageIndex) -> None:
        """Set `Record.images` for each record that has none yet and whose name is in `index`."""
        records = [record for record in self.records if not record.images]
        names = [(record.name, record.subset) for record in records]
        for record, match in zip(records, index.find_all(names, self.path, self.format.names_frames), strict=True):
            record.images = match.images

    def check_ambiguity(self) -> None:
        """Raise `HeliosError` if a record could describe images in several directories."""
        for name, images in () if self.format.allows_ties else ((r.name, r.images) for r in self.records):
            if other := next((image for image in images if image.parent != images[0].parent), None):
                raise HeliosError(f"{self.path} labels {name}, which could be {images[0]} or {other}")

    def encode(self, rewrite: Rewrite) -> bytes:
        """Return the file's content in the output."""
        with wrap_parse_errors(self.path):
            return self.format.write(IndexFile(self.path), rewrite)


def parse_index_file(path: Path, tree: Tree) -> ParsedFile | None:
    """Return the unresolved records of the file at the absolute `path`, or None if it has no known format."""
    file = IndexFile(path)
    with wrap_parse_errors(path):
        for format in FORMATS:
            if path.suffix.lower() in format.suffixes and (records := format.read(file, tree)) is not None:
                return ParsedFile(path, format, records, format.is_per_frame(file, records), format.has_entries(file))
    return None


def parse_label_file(path: Path, tree: Tree) -> ParsedFile:
    """Like `parse_index_file`, but the file must hold boxes, and its names are resolved against `tree`."""
    parsed = parse_index_file(path, tree)
    if not parsed or all(record.objects is None for record in parsed.records):
        names = dict.fromkeys(format.name for format in FORMATS if type(format).parse_object is not Format.parse_object)
        raise HeliosError(f"{path} holds no labels in a known format: {', '.join(names)}")
    parsed.resolve_names(tree.images)
    return parsed


def keep_records(path: Path, content: bytes, format: Format, images: Container[Path], tree: Tree) -> bytes:
    """Return `content`, which has `format`, with the records of `images` that the existing file `path` has."""
    if not (previous := parse_index_file(path, tree)):
        return content
    previous.resolve_names(tree.images)
    is_kept = [any(image in images for image in record.images) for record in previous.records]
    if not any(is_kept):
        return content
    with wrap_parse_errors(path):
        if previous.format is not format:
            raise ValueError(f"its format was {previous.format.name}, and is now {format.name}")
        return format.merge(IndexFile(path, content), IndexFile(path), is_kept, tree)


def get_layout_role(image: Path, tree: Tree) -> Role | None:
    """Return the role that any format's directory layout gives `image`."""
    return next(filter(None, (format.get_role(image, tree) for format in FORMATS)), None)
