"""Waymo Open v2: Parquet tables that hold the JPEGs, which are written out as files. A segment is a sequence."""

from pathlib import Path
from urllib.parse import quote

from helios.core.errors import require_extra
from helios.core.files import write_bytes_atomic
from helios.core.progress import track_progress
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.importers.parsing import list_directory, parse_unix_time, wrap_format_errors

SEGMENT, TIME, CAMERA = "key.segment_context_name", "key.frame_timestamp_micros", "key.camera_name"
IMAGE, LOCATION = "[CameraImageComponent].image", "[StatsComponent].location"
CAMERAS = {1: "front", 2: "front_left", 3: "front_right", 4: "side_left", 5: "side_right"}
CITY_CENTERS = {"location_sf": (37.7749, -122.4194), "location_phx": (33.4484, -112.0740)}  # there is no GPS


def extract_frames(table: Path, options: ImportOptions) -> ImportResults:
    with require_extra("waymo"):
        from pyarrow import parquet

    stats = table.parents[1] / "stats" / table.name
    rows = parquet.read_table(stats, columns=[SEGMENT, LOCATION]).to_pylist() if stats.exists() else []
    locations = {row[SEGMENT]: row[LOCATION] for row in rows}
    results: dict[Path, ImportedFrame | SkippedFrame] = {}
    for batch in parquet.ParquetFile(table).iter_batches(16, columns=[SEGMENT, TIME, CAMERA, IMAGE]):
        for row in batch.to_pylist():
            if not (options.all_cameras or CAMERAS[row[CAMERA]] == "front"):
                continue
            segment, location = row[SEGMENT], locations.get(row[SEGMENT], "not given under stats/")
            directory = options.extraction_directory / f"segment-{quote(segment, '')}" / CAMERAS[row[CAMERA]]
            image = directory / f"{row[TIME]:d}.jpg"
            if location not in CITY_CENTERS:
                results[image] = SkippedFrame(f"the city is {location}", segment)
                continue
            if not (image.exists() and image.read_bytes() == row[IMAGE]):
                write_bytes_atomic(image, row[IMAGE])
            timestamp = GeoTimestamp(parse_unix_time(row[TIME] / 1e6), *CITY_CENTERS[location], "time-and-city-centre")
            results[image] = ImportedFrame(image, timestamp, segment)
    return (results[image] for image in sorted(results))


def read_waymo(options: ImportOptions) -> ImportResults:
    tables = [f for f in list_directory(options.source) if f.suffix == ".parquet" and f.parent.name == "camera_image"]
    for table in track_progress(tables, "extracting", len(tables)):
        with wrap_format_errors("Waymo", table):
            yield from extract_frames(table, options)
