"""nuScenes: the key frames of every `v1.0-*` directory of tables under the root. A log is a sequence."""

from pathlib import Path

from helios.core.errors import HeliosError
from helios.core.files import read_json
from helios.data.formats.nuscenes import MAP_ORIGINS, read_sample_logs, read_table_by_token
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.importers.parsing import parse_unix_time, wrap_format_errors


def read_key_frames(version: Path, options: ImportOptions) -> ImportResults:
    logs = read_sample_logs(version)
    calibrations, sensors = (read_table_by_token(version, name) for name in ("calibrated_sensor", "sensor"))
    records = [record for record in read_json(version / "sample_data.json") if record["is_key_frame"]]
    for record in sorted(records, key=lambda record: record["timestamp"]):
        sensor = sensors[calibrations[record["calibrated_sensor_token"]]["sensor_token"]]
        if sensor["modality"] == "camera" and (options.all_cameras or sensor["channel"] == "CAM_FRONT"):
            log = logs[record["sample_token"]]
            if location := MAP_ORIGINS.get(log["location"]):
                timestamp = GeoTimestamp(parse_unix_time(record["timestamp"] / 1e6), *location)
                yield ImportedFrame(options.source / record["filename"], timestamp, log["logfile"])
            else:
                yield SkippedFrame(f"no position is known for the map {log['location']}", record["filename"])


def read_nuscenes(options: ImportOptions) -> ImportResults:
    if not (tables := sorted(options.source.glob("*/sample_data.json"))):
        raise HeliosError(f"{options.source} has no directory of nuScenes tables, such as v1.0-trainval")
    for table in tables:
        with wrap_format_errors("nuScenes", table.parent):
            yield from read_key_frames(table.parent, options)
