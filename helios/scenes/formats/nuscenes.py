"""One sample of nuScenes. The world is the vehicle at the time of the sweep: x is forward, y is left and z is up."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from helios.core.errors import HeliosError, prefix_errors
from helios.core.files import read_json
from helios.data.formats.nuscenes import SAMPLE_DATA, read_table_by_token
from helios.scenes.formats.base import LoadOptions, load_sweep, load_view
from helios.scenes.lidar import reconstruct_sweep
from helios.scenes.scene import RIGIDITY_TOLERANCE, Scene, transform_points

LIDAR = "LIDAR_TOP"


def is_match(path: Path) -> bool:
    return any(path.glob(f"*/{SAMPLE_DATA}"))


def make_pose(record: dict[str, Any]) -> np.ndarray:
    with prefix_errors(f"record {record['token']}"):
        if not abs((norm := np.linalg.norm(record["rotation"])) - 1) <= RIGIDITY_TOLERANCE:
            raise HeliosError(f"the pose is not rigid: its quaternion has the norm {norm:.3g}")
        rotation = Rotation.from_quat(record["rotation"], scalar_first=True).as_matrix()
        return np.vstack([np.column_stack([rotation, record["translation"]]), [0, 0, 0, 1]])


def load(path: Path, options: LoadOptions) -> Scene:
    directories = {
        token: table.parent
        for table in sorted(path.glob(f"*/{SAMPLE_DATA}"))
        for token in read_table_by_token(table.parent, "sample")
    }
    directory = directories[sample := options.select_sample(list(directories))]
    calibrations, sensors, ego_poses = (
        read_table_by_token(directory, table) for table in ("calibrated_sensor", "sensor", "ego_pose")
    )
    records = {
        sensors[calibrations[record["calibrated_sensor_token"]]["sensor_token"]]["channel"]: record
        for record in read_json(directory / SAMPLE_DATA)
        if record["sample_token"] == sample and record["is_key_frame"]
    }
    global_to_world = np.linalg.inv(make_pose(ego_poses[records[LIDAR]["ego_pose_token"]]))
    views, poses = {}, {}
    for channel, record in sorted(records.items()):
        calibration = calibrations[record["calibrated_sensor_token"]]
        poses[channel] = global_to_world @ make_pose(ego_poses[record["ego_pose_token"]]) @ make_pose(calibration)
        if intrinsics := calibration["camera_intrinsic"]:
            views[channel] = load_view(channel, path / record["filename"], intrinsics, poses[channel])
    selected = tuple(views[name] for name in options.select_views(list(views)))
    points = transform_points(poses[LIDAR], load_sweep(path / records[LIDAR]["filename"], 5))
    return Scene(selected, reconstruct_sweep(points, poses[LIDAR][:3, 3], list(views.values())))
