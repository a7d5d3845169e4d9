"""PandaSet: a directory for each sequence, with `camera/NAME/NN.jpg`, their timestamps, and `meta/gps.json`."""

from pathlib import Path

from helios.core.errors import HeliosError
from helios.core.files import read_json
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.importers.parsing import has_gps_fix, parse_unix_time, wrap_format_errors


def read_camera_frames(camera: Path) -> list[ImportedFrame | SkippedFrame]:
    sequence = camera.parents[1]
    times, fixes = read_json(camera / "timestamps.json"), read_json(sequence / "meta" / "gps.json")
    results: list[ImportedFrame | SkippedFrame] = []
    for image in sorted(camera.glob("[0-9]*.jpg")):
        time, fix = parse_unix_time(times[int(image.stem)]), fixes[int(image.stem)]
        if has_gps_fix(fix["lat"], fix["long"]):
            timestamp = GeoTimestamp(time, fix["lat"], fix["long"])
            results.append(ImportedFrame(image, timestamp, f"pandaset-{sequence.name}"))
        else:
            results.append(SkippedFrame("no GPS fix", str(image)))
    return results


def read_pandaset(options: ImportOptions) -> ImportResults:
    for camera in sorted(options.source.glob("*/camera/" + ("*/" if options.all_cameras else "front_camera"))):
        try:
            with wrap_format_errors("PandaSet", camera):
                yield from read_camera_frames(camera)
        except HeliosError as error:
            yield from (SkippedFrame("no time and location", str(error)) for _ in camera.glob("[0-9]*.jpg"))
