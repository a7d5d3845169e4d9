"""Frames sorted into directories, or listed in a table."""

from helios.core.errors import HeliosError
from helios.core.solar import parse_utc_time
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.importers.parsing import list_directory
from helios.data.sequences import parse_sequence_id
from helios.data.table import parse_degrees, parse_path, read_table
from helios.media.images import is_image


def read_directories(options: ImportOptions) -> ImportResults:
    """`day/`, `night/` and `dusk/`. A directory inside one of them is a sequence."""
    for file in list_directory(options.source):
        top, *below = file.relative_to(options.source).parts
        if not is_image(file):
            yield SkippedFrame("not an image", str(file))
        elif top.lower() not in ("day", "night", "dusk"):
            yield SkippedFrame("not in day/, night/ or dusk/", str(file))
        else:
            yield ImportedFrame(file, top.lower(), below[0] if len(below) > 1 else parse_sequence_id(file) or file.stem)


def read_csv(options: ImportOptions) -> ImportResults:
    """Rows of image, time, latitude and longitude. Without a `sequence` column, a UTC date is a sequence."""
    for line, row in read_table(options.source, ("image", "time", "latitude", "longitude")):
        try:
            time = parse_utc_time(row["time"])
            timestamp = GeoTimestamp(time, parse_degrees(row, "latitude"), parse_degrees(row, "longitude"))
            sequence = row.get("sequence") or f"day-{time.date()}"
            yield ImportedFrame(parse_path(row, "image", options.source), timestamp, sequence)
        except HeliosError as error:
            yield SkippedFrame("bad row", f"line {line}: {error}")
