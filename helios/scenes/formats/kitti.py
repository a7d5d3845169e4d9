"""One frame of KITTI. The world is the lidar's frame: x is forward, y is left and z is up.

The object benchmark has `calib/ID.txt`, `velodyne/ID.bin`, `image_2/ID.png`, and optionally `image_3/` and `label_2/`.
An odometry sequence has one `calib.txt` instead. A raw drive has `velodyne_points/data/` and `image_02/data/`, beside
or below `calib_cam_to_cam.txt` and `calib_velo_to_cam.txt`. MMDetection3D's demo has `ID.json` and `ID.bin`.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from helios.core.errors import prefix_errors
from helios.core.files import read_json
from helios.scenes.capture import CalibratedImage, Capture, Frame, Size
from helios.scenes.formats.base import find_existing, find_image, load_sweep, read_lines, select_sample
from helios.scenes.scene import Vehicle, make_pose, transform_points

VEHICLE_TYPES = ("Car", "Van", "Truck")


def list_sweeps(path: Path) -> dict[str, Path]:
    demo_sweeps = [sweep for sweep in path.glob("[!.]*.bin") if sweep.with_suffix(".json").exists()]
    sweeps = [*path.glob("velodyne/[!.]*.bin"), *path.glob("velodyne_points/data/[!.]*.bin"), *demo_sweeps]
    return {sweep.stem: sweep for sweep in sorted(sweeps)}


def is_match(path: Path) -> bool:
    return bool(list_sweeps(path))


def read_calibration(path: Path) -> dict[str, np.ndarray]:
    rows = [line.partition(":") for line in read_lines(path) if line.strip() and not line.startswith("calib_time")]
    with prefix_errors(path):
        return {key: np.array(values.split(), float) for key, _, values in rows}


def make_frame(
    name: str, path: Path, projection: np.ndarray, lidar_to_rectified: np.ndarray, size: Size | None = None
) -> Frame:
    """Return a frame whose `projection` (3, 4) includes its offset from the rectified reference camera."""
    with prefix_errors(f"view {name}"):
        intrinsics = projection[:3, :3]
        pose = np.linalg.inv(make_pose(np.eye(3), np.linalg.solve(intrinsics, projection[:3, 3])) @ lidar_to_rectified)
    return Frame(name, pose, CalibratedImage(path, intrinsics, size))


def list_images(path: Path, pattern: str, sample: str) -> dict[int, Path]:
    """Return the image of each color camera, or of each grayscale one if there is none, by the camera's index."""
    paths = {index: find_image(path / pattern.format(index), sample) for index in range(4)}
    color, gray = ({index: paths[index] for index in pair if paths[index].exists()} for pair in ((2, 3), (0, 1)))
    return color or gray or {2: paths[2]}


def read_vehicles(path: Path, rectified_to_lidar: np.ndarray) -> Iterator[Vehicle]:
    """Yield the vehicles of a label file, whose boxes stand on their location in the rectified camera's frame."""
    for fields in (line.split() for line in read_lines(path) if line.startswith(VEHICLE_TYPES)):
        with prefix_errors(path):
            _, width, length, x, y, z, yaw = map(float, fields[8:15])
        forward = rectified_to_lidar[:3, :3] @ (np.cos(yaw), 0, -np.sin(yaw))
        yield Vehicle(transform_points(rectified_to_lidar, np.array([x, y, z])), forward, length, width)


def load_benchmark(path: Path, sample: str) -> tuple[list[Frame], tuple[Vehicle, ...]]:
    paths = [path / "calib" / f"{sample}.txt", path / "calib.txt"]
    values = read_calibration(calibration_path := find_existing(paths) or paths[0])
    with prefix_errors(calibration_path):
        matrices = {key: matrix.reshape(3, -1) for key, matrix in values.items()}
        transform = matrices["Tr"] if "Tr" in matrices else matrices["R0_rect"] @ matrices["Tr_velo_to_cam"]
        lidar_to_rectified = np.vstack([transform, [0, 0, 0, 1]])
    images = list_images(path, "image_{}", sample)
    frames = [make_frame(f"CAM{i}", image, matrices[f"P{i}"], lidar_to_rectified) for i, image in images.items()]
    label_path = path / "label_2" / f"{sample}.txt"
    return frames, tuple(read_vehicles(label_path, np.linalg.inv(lidar_to_rectified)) if label_path.exists() else ())


def load_raw_frames(path: Path, sample: str) -> Iterator[Frame]:
    directory = path if (path / "calib_cam_to_cam.txt").exists() else path.resolve().parent
    cameras, lidar = (read_calibration(directory / f"calib_{name}_to_cam.txt") for name in ("cam", "velo"))
    for index, image in list_images(path, "image_0{}/data", sample).items():
        with prefix_errors(directory):
            transform = make_pose(cameras["R_rect_00"].reshape(3, 3)) @ make_pose(lidar["R"].reshape(3, 3), lidar["T"])
            projection, (width, height) = cameras[f"P_rect_0{index}"].reshape(3, 4), cameras[f"S_rect_0{index}"]
        yield make_frame(f"CAM{index}", image, projection, transform, (round(width), round(height)))


def load_demo_frames(path: Path, sample: str) -> Iterator[Frame]:
    for name, record in read_json(path / f"{sample}.json")["images"].items():
        if "img_path" in record:
            projection, transform = (np.array(record[key]) for key in ("cam2img", "lidar2cam"))
            yield make_frame(name, path / record["img_path"], projection, transform)


def load(path: Path, sample: str | None) -> Capture:
    sweeps = list_sweeps(path)
    sweep_path = sweeps[sample := select_sample(list(sweeps), sample)]
    if sweep_path.parent == path / "velodyne":
        frames, vehicles = load_benchmark(path, sample)
    else:
        frames, vehicles = list((load_demo_frames if sweep_path.parent == path else load_raw_frames)(path, sample)), ()
    return Capture(frames, points=load_sweep(sweep_path, 4), lidar_position=np.zeros(3), vehicles=vehicles)
