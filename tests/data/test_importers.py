"""Datasets with true times. Each fixture has the fields of its dataset's own schema."""

import io
import json
from datetime import UTC, datetime, timedelta

import pyarrow
import pytest
from conftest import assert_single_line_error, invoke_cli, make_manifest, make_street_image, read_table_rows
from PIL import Image
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag
from pyarrow import parquet

from helios.cli.data import app
from helios.data.manifest import read_manifest

# Altitudes are pvlib's.
BOSTON = datetime(2018, 8, 1, 23, 55, tzinfo=UTC), 42.3368, -71.0579, 0.6177
SINGAPORE = datetime(2018, 11, 14, 11, 10, tzinfo=UTC), 1.2882, 103.7848, -5.3253
SAN_FRANCISCO = datetime(2019, 12, 1, 1, 40, tzinfo=UTC), 37.7749, -122.4194, -9.6626
SYDNEY = datetime(2027, 1, 1, 14, tzinfo=UTC), -33.8688, 151.2093, -33.1432


def write_fixture(path, content=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_street_image(0, "dusk")[0].save(path, **options) if content is None else path.write_text(json.dumps(content))


@pytest.fixture
def run_import(tmp_path):
    def run(format, *options, source=tmp_path / "set"):
        result = invoke_cli(app, "import", format, source, "-o", tmp_path / "m.csv", *options)
        return result.output, read_manifest(tmp_path / "m.csv") if result.exit_code == 0 else []

    return run


def altitudes(frames):
    return pytest.approx([frame.altitude for frame in frames], abs=0.02)


def test_nuscenes_import_computes_altitudes(tmp_path, run_import):
    root, tables = tmp_path / "set", {name: [] for name in ("log", "scene", "sample", "sample_data")}
    sensors = {"CAM_FRONT": "camera", "CAM_BACK": "camera", "LIDAR_TOP": "lidar"}
    tables["sensor"] = [
        {"token": f"s{name}", "channel": name, "modality": modality} for name, modality in sensors.items()
    ]
    tables["calibrated_sensor"] = [{"token": f"c{name}", "sensor_token": f"s{name}"} for name in sensors]
    for location, (time, *_) in {"boston-seaport": BOSTON, "singapore-onenorth": SINGAPORE, "atlantis": BOSTON}.items():
        timestamp = int(time.timestamp() * 1e6)
        tables["log"].append({"token": f"l{location}", "logfile": f"n008-{location}", "location": location})
        tables["scene"].append({"token": f"e{location}", "log_token": f"l{location}"})
        tables["sample"].append({"token": f"a{location}", "timestamp": timestamp, "scene_token": f"e{location}"})
        for name in sensors:
            for directory in ("samples", "sweeps"):
                write_fixture(root / (file := f"{directory}/{name}/{location}.jpg"))
                links = {"sample_token": f"a{location}", "calibrated_sensor_token": f"c{name}"}
                record = {
                    "token": file,
                    "filename": file,
                    "timestamp": timestamp,
                    "is_key_frame": directory == "samples",
                }
                tables["sample_data"].append(record | links)
    for name, rows in tables.items():
        write_fixture(root / "v1.0-mini" / f"{name}.json", rows)
    output, frames = run_import("nuscenes")
    assert altitudes(frames) == [BOSTON[3], SINGAPORE[3]] and "no position is known for the map atlantis" in output
    assert [frame.sequence for frame in run_import("nuscenes", "--all-cameras")[1]].count("n008-boston-seaport") == 2
    (root / "v1.0-mini" / "log.json").unlink()
    assert "log.json: No such file" in run_import("nuscenes")[0]


def test_waymo_import_extracts_frames(tmp_path, run_import):
    make_street_image(0, "dusk")[0].save(jpeg := io.BytesIO(), "JPEG")
    for segment, location in (("../../10_0", "location_sf"), ("11_0", "location_other")):
        time = int(SAN_FRANCISCO[0].timestamp() * 1e6)
        keys = {"key.segment_context_name": segment, "key.frame_timestamp_micros": time}
        images = [keys | {"key.camera_name": n, "[CameraImageComponent].image": jpeg.getvalue()} for n in (2, 1)]
        for component, rows in (("camera_image", images), ("stats", [keys | {"[StatsComponent].location": location}])):
            (directory := tmp_path / "set" / "training" / component).mkdir(parents=True, exist_ok=True)
            parquet.write_table(pyarrow.Table.from_pylist(rows), directory / f"{location}.parquet")
    output, (frame,) = run_import("waymo")
    assert altitudes([frame]) == [SAN_FRANCISCO[3]] and frame.altitude_source == "time-and-city-centre"
    assert frame.image.read_bytes() == jpeg.getvalue() and frame.image.resolve().is_relative_to(tmp_path / "m-frames")
    assert "the city is location_other" in output and len(run_import("waymo", "--all-cameras")[1]) == 2


def test_pandaset_import_computes_altitudes(tmp_path, run_import):
    time, latitude, longitude, altitude = SAN_FRANCISCO
    for sequence in ("001", "002"):
        for camera in ("front_camera", "back_camera"):
            for name in ("00.jpg", "01.jpg"):
                write_fixture(tmp_path / "set" / sequence / "camera" / camera / name)
            write_fixture(tmp_path / "set" / sequence / "camera" / camera / "timestamps.json", [0.0, time.timestamp()])
    fixes = [{"lat": 0, "long": 0, "height": 0}, {"lat": latitude, "long": longitude, "height": 3}]
    write_fixture(tmp_path / "set" / "001" / "meta" / "gps.json", fixes)
    output, frames = run_import("pandaset")
    assert altitudes(frames) == [altitude] and "1: no GPS fix" in output and "2: no time and location" in output


def test_bdd100k_gps_import_uses_nearest_fix(tmp_path, run_import):
    time, latitude, longitude, altitude = BOSTON
    start = time.timestamp() * 1000 - 10_000
    fixes = [{"timestamp": start, "latitude": 1, "longitude": 1}]
    fixes.append({"timestamp": start + 9_700, "latitude": latitude, "longitude": longitude})
    for name, info in (("a", {"startTime": start, "locations": fixes}), ("b", {"startTime": start, "locations": []})):
        write_fixture(tmp_path / "set" / "info" / "100k" / "val" / f"{name}.json", info)
    (tmp_path / "set" / "info" / "100k" / "val" / "c.json").touch()
    for name in "abcd":
        write_fixture(tmp_path / "set" / "images" / "100k" / "val" / f"{name}.jpg")
    output, frames = run_import("bdd100k-gps")
    assert altitudes(frames) == [altitude] and "2: no time and location" in output and "1: no GPS file" in output


def test_exif_import_requires_zone(tmp_path, run_import):
    location = {GPS.GPSLatitudeRef: "S", GPS.GPSLatitude: (33.0, 52.0, 7.68)}
    location |= {GPS.GPSLongitudeRef: "E", GPS.GPSLongitude: (151.0, 12.0, 33.48)}
    local = {Tag.DateTimeOriginal: "2027:01:02 01:00:00"}  # a day later than in UTC
    for name, camera, gps in (
        ("offset", local | {Tag.OffsetTimeOriginal: "+11:00"}, location),
        ("gps", local, location | {GPS.GPSDateStamp: "2027:01:01", GPS.GPSTimeStamp: (14.0, 0.0, 0.0)}),
        ("undated", local, location | {GPS.GPSTimeStamp: (14.0, 0.0, 0.0)}),
        ("nowhere", local, {}),
    ):
        exif = Image.Exif()
        exif[IFD.Exif], exif[IFD.GPSInfo] = camera, gps
        write_fixture(tmp_path / "set" / f"{name}.jpg", exif=exif)
    output, frames = run_import("exif")
    assert altitudes(frames) == [SYDNEY[3]] * 2 and "no time zone" in output and "no GPS position" in output
    for zone in ("Australia/Sydney", "+11:00"):
        assert altitudes(run_import("exif", "--zone", zone)[1]) == [SYDNEY[3]] * 3
    assert "not a time zone" in run_import("exif", "--zone", "Sidney")[0]


def write_times(table, rows, hours):
    lines = (
        f"{image},{time + timedelta(hours=hours)},{latitude},{longitude}" for image, time, latitude, longitude in rows
    )
    table.write_text("\n".join(["image,time,latitude,longitude", *lines]))
    return table


def test_import_rejects_shifted_timestamps(tmp_path, run_import):
    rows = []
    for hour in range(24):  # in Singapore, which is 8 hours ahead of UTC
        make_street_image(hour, "day" if 7 <= hour < 19 else "night")[0].save(tmp_path / f"{hour}.jpg")
        rows.append((f"{hour}.jpg", datetime(2018, 3, 1, 0, 30, tzinfo=UTC) + timedelta(hours=hour), *SINGAPORE[1:3]))
    output, frames = run_import("csv", source=write_times(tmp_path / "t.csv", rows, 0))
    assert "Local time was probably taken for UTC" in output and "-8 hours" in output
    assert not frames and not (tmp_path / "m.csv").exists()
    assert len(run_import("csv", "--trust-clock", source=tmp_path / "t.csv")[1]) == 24
    assert len(run_import("csv", source=write_times(tmp_path / "t.csv", rows, -8))[1]) == 24


def test_import_detects_local_time_in_nuimages(real_data, tmp_path, run_import):
    directory = real_data / "nuimages"
    rows = [
        (directory / row["image"], datetime.fromisoformat(row["time"]), row["latitude"], row["longitude"])
        for row in read_table_rows(directory / "frames.csv")
        if "+0800" in row["image"]
    ]
    assert "Local time was probably" in run_import("csv", source=write_times(tmp_path / "t.csv", rows, 8))[0]


def test_merge_rejects_sequence_in_both_splits(tmp_path):
    a, b = make_manifest(tmp_path / "a", "train"), make_manifest(tmp_path / "b" / "deep", "val", first_seed=50)
    assert "took 28 frames" in invoke_cli(app, "merge", a, b, a, "-o", tmp_path / "m.csv").stdout
    assert all(frame.image.exists() and frame.labels.exists() for frame in read_manifest(tmp_path / "m.csv"))
    leaking = make_manifest(tmp_path / "c", "val")
    assert "in both train and val" in assert_single_line_error(
        invoke_cli(app, "merge", a, leaking, "-o", tmp_path / "m.csv")
    )
    assert "is the source" in assert_single_line_error(invoke_cli(app, "merge", a, b, "-o", a))
