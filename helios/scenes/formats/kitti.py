"""One frame of KITTI. The world is the lidar's frame: x is forward, y is left and z is up.

The object benchmark has `calib/ID.txt`, `velodyne/ID.bin`, `image_2/ID.png` and optionally `image_3/ID.png`.
MMDetection3D's demo has `ID.json`, `ID.bin` and the images that the JSON names.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from helios.core.errors import prefix_errors
from helios.core.files import read_json
from helios.scenes.formats.base import LoadOptions, load_sweep, load_view
from helios.scenes.lidar import reconstruct_sweep
from helios.scenes.scene import Scene, View


def list_sweeps(path: Path) -> dict[str, Path]:
    demo_sweeps = [sweep for sweep in path.glob("[!.]*.bin") if sweep.with_suffix(".json").exists()]
    return {sweep.stem: sweep for sweep in sorted([*path.glob("velodyne/[!.]*.bin"), *demo_sweeps])}


def is_match(path: Path) -> bool:
    return bool(list_sweeps(path))


def load_projected_view(name: str, path: Path, projection: np.ndarray, lidar_to_rectified: np.ndarray) -> View:
    """Load a view whose `projection` (3, 4) includes its offset from the rectified reference camera."""
    with prefix_errors(f"view {name}"):
        intrinsics, offset = projection[:3, :3], np.eye(4)
        offset[:3, 3] = np.linalg.solve(intrinsics, projection[:3, 3])
        pose = np.linalg.inv(offset @ lidar_to_rectified)
    return load_view(name, path, intrinsics, pose)


def load_benchmark_views(path: Path, sample: str) -> Iterator[View]:
    with prefix_errors(calibration_path := path / "calib" / f"{sample}.txt"):
        rows = (line.split(":") for line in calibration_path.read_text("utf-8-sig").splitlines() if line.strip())
        matrices = {key: np.array(values.split(), float).reshape(3, -1) for key, values in rows}
        lidar_to_rectified = np.vstack([matrices["R0_rect"] @ matrices["Tr_velo_to_cam"], [0, 0, 0, 1]])
    for index in (2, 3):
        if (image_path := path / f"image_{index}" / f"{sample}.png").exists() or index == 2:
            yield load_projected_view(f"CAM{index}", image_path, matrices[f"P{index}"], lidar_to_rectified)


def load_demo_views(path: Path, sample: str) -> Iterator[View]:
    for name, record in read_json(path / f"{sample}.json")["images"].items():
        if "img_path" in record:
            matrices = (np.array(record[key]) for key in ("cam2img", "lidar2cam"))
            yield load_projected_view(name, path / record["img_path"], *matrices)


def load(path: Path, options: LoadOptions) -> Scene:
    sweeps = list_sweeps(path)
    sweep_path = sweeps[sample := options.select_sample(list(sweeps))]
    load_views = load_demo_views if sweep_path.parent == path else load_benchmark_views
    views = {view.name: view for view in load_views(path, sample)}
    selected = tuple(views[name] for name in options.select_views(list(views)))
    return Scene(selected, reconstruct_sweep(load_sweep(sweep_path, 4), np.zeros(3), list(views.values())))
