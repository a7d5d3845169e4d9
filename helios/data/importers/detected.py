"""A directory in any format of `helios.data.formats`, recognized as `helios-relight` recognizes it."""

from helios.core.errors import HeliosError
from helios.data.dataset import scan_dataset
from helios.data.importers.base import ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.references import make_absolute
from helios.media.images import is_image
from helios.media.listing import list_tree


def read_detected_dataset(options: ImportOptions) -> ImportResults:
    if not options.source.is_dir():
        raise HeliosError(f"{options.source} is not a directory")
    dataset = scan_dataset(list_tree(make_absolute(options.source)), {})
    yield from (SkippedFrame("unreadable file", message) for message in dataset.errors.values())
    yield from (SkippedFrame("may be a frame or a label", str(path)) for path in dataset.ambiguous)
    for frame in dataset.frames.values():
        if not is_image(frame.path):
            yield SkippedFrame("not an image", str(frame.path))
        elif errors := [f"{parsed.path}: {record.error}" for parsed, record in frame.labels if record.error]:
            yield SkippedFrame("invalid box", errors[0])
        else:
            yield ImportedFrame(frame.path, frame.time_of_day, frame.sequence, frame.label_file, frame.class_names)
