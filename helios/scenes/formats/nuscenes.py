"""One sample of nuScenes. The world is the vehicle at the time of the sweep: x is forward, y is left and z is up."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from helios.core.errors import HeliosError, prefix_errors
from helios.core.files import read_json
from helios.data.formats.nuscenes import SAMPLE_DATA, read_table_by_token
from helios.scenes.capture import CalibratedImage, Capture, Frame
from helios.scenes.formats.base import load_sweep, select_sample
from helios.scenes.scene import RIGIDITY_TOLERANCE, Vehicle, make_pose, transform_points

LIDAR = "LIDAR_TOP"
VEHICLE_CATEGORIES = ("vehicle.car", "vehicle.truck", "vehicle.bus", "vehicle.emergency")


def is_match(path: Path) -> bool:
    return any(path.glob(f"*/{SAMPLE_DATA}"))


def read_pose(record: dict[str, Any]) -> np.ndarray:
    with prefix_errors(f"record {record['token']}"):
        if not abs((norm := np.linalg.norm(record["rotation"])) - 1) <= RIGIDITY_TOLERANCE:
            raise HeliosError(f"the pose is not rigid: its quaternion has the norm {norm:.3g}")
        return make_pose(Rotation.from_quat(record["rotation"], scalar_first=True).as_matrix(), record["translation"])


def read_vehicles(directory: Path, sample: str, global_to_world: np.ndarray) -> Iterator[Vehicle]:
    """Yield the annotated vehicles of `sample` that are not parked."""
    path = directory / "sample_annotation.json"
    if not (records := [x for x in (read_json(path) if path.exists() else ()) if x["sample_token"] == sample]):
        return
    instances, categories, attributes = (
        read_table_by_token(directory, x) for x in ("instance", "category", "attribute")
    )
    for record in records:
        category = categories[instances[record["instance_token"]]["category_token"]]["name"]
        is_parked = any(attributes[token]["name"] == "vehicle.parked" for token in record["attribute_tokens"])
        if category.startswith(VEHICLE_CATEGORIES) and not is_parked:
            pose, (width, length, height) = global_to_world @ read_pose(record), record["size"]
            yield Vehicle(transform_points(pose, np.array([0, 0, -height / 2])), pose[:3, 0], length, width)


def load(path: Path, sample: str | None) -> Capture:
    directories = {
        token: table.parent
        for table in sorted(path.glob(f"*/{SAMPLE_DATA}"))
        for token in read_table_by_token(table.parent, "sample")
    }
    directory = directories[sample := select_sample(list(directories), sample)]
    calibrations, sensors, ego_poses = (
        read_table_by_token(directory, table) for table in ("calibrated_sensor", "sensor", "ego_pose")
    )
    records = {
        sensors[calibrations[record["calibrated_sensor_token"]]["sensor_token"]]["channel"]: record
        for record in read_json(directory / SAMPLE_DATA)
        if record["sample_token"] == sample and record["is_key_frame"]
    }
    global_to_world = np.linalg.inv(read_pose(ego_poses[records[LIDAR]["ego_pose_token"]]))
    frames, poses = [], {}
    for channel, record in sorted(records.items()):
        calibration = calibrations[record["calibrated_sensor_token"]]
        poses[channel] = global_to_world @ read_pose(ego_poses[record["ego_pose_token"]]) @ read_pose(calibration)
        if intrinsics := calibration["camera_intrinsic"]:
            size = (record["width"], record["height"]) if record.get("width") else None
            frames.append(Frame(channel, poses[channel], CalibratedImage(path / record["filename"], intrinsics, size)))
    points = transform_points(poses[LIDAR], load_sweep(path / records[LIDAR]["filename"], 5))
    vehicles = tuple(read_vehicles(directory, sample, global_to_world))
    return Capture(frames, points=points, lidar_position=poses[LIDAR][:3, 3], vehicles=vehicles)
