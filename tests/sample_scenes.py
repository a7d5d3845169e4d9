"""A box on a floor in front of a wall, written in each scene format. z is up."""

import json
from functools import cache

import numpy as np
import trimesh
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, Mesh, Scene, View, make_look_at_pose, transform_points

BOX_BOUNDS = np.array([[7, -1, 0], [9, 1, 1.2]])
WALL_X, WALL_HEIGHT = 16, 7
PARTS = [[[-30, -30, -1], [30, 30, 0]], BOX_BOUNDS, [[WALL_X, -30, 0], [WALL_X + 1, 30, WALL_HEIGHT]]]
TRUTH = trimesh.util.concatenate([trimesh.creation.box(bounds=bounds) for bounds in PARTS])
MESH = Mesh(np.array(TRUTH.vertices), np.array(TRUTH.faces))
INTRINSICS = np.array([[130, 0, 82], [0, 130, 58], [0, 0, 1]])
RIG = {
    "CAM_FRONT": Camera(INTRINSICS, make_look_at_pose((0.5, 0, 1.6), (10, 0, 2.2)), 160, 120),
    "CAM_LEFT": Camera(INTRINSICS, make_look_at_pose((0.3, 0.3, 1.6), (10, 6, 2.2)), 160, 120),
}
ORBIT = {
    f"frame-{index:06}": Camera(INTRINSICS, make_look_at_pose((3, y, 4), (8, y / 4, 0)), 160, 120)
    for index, y in enumerate((-3, -1.5, 0, 1.5, 3))
}
LIDAR_POSITION = np.array([0, 0, 1.8])


@cache
def get_true_renderer():
    return LightingRenderer(MESH)


def render_photo(camera):
    """Return a uint8 image with one flat color for the sky, the floor, the box and the wall."""
    points = camera.unproject(depth := get_true_renderer().render_depth(camera))
    labels = np.select([depth == 0, points[..., 2] < 1e-3, points[..., 0] < WALL_X - 1], [0, 1, 2], 3)
    return np.array([[160, 200, 250], [110, 110, 110], [170, 60, 50], [150, 130, 90]], np.uint8)[labels]


@cache
def render_textured_photo(camera):
    """Return `render_photo` times a pattern that is fixed to the surfaces."""
    points = camera.unproject(depth := get_true_renderer().render_depth(camera))
    waves = np.sin(points @ np.random.default_rng(0).normal(0, 1.5, (3, 12)) + np.arange(12)).mean(2, keepdims=True)
    return (render_photo(camera) * (1 + waves * (depth > 0)[..., None])).clip(0, 255).astype(np.uint8)


def make_scene(cameras=ORBIT):
    return Scene(tuple(View(name, render_photo(camera), camera) for name, camera in cameras.items()), MESH)


def save_photo(path, camera, render=render_photo):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(render(camera)).save(path)


def write_mesh_scene(root, mesh_name="mesh.ply"):
    views = []
    for name, camera in list(ORBIT.items())[1:3]:
        save_photo(root / f"{name}.png", camera)
        matrices = {"intrinsics": camera.intrinsics.tolist(), "camera_to_world": camera.camera_to_world.tolist()}
        views.append({"image": f"{name}.png"} | matrices)
    TRUTH.export(root / mesh_name)
    (root / "scene.yaml").write_text(yaml.safe_dump({"mesh": mesh_name, "views": views}))
    return root


def write_rgbd_scene(root, depth_scale=1000):
    """Depth has 2 cm of noise, and 5% of it is invalid."""
    rng = np.random.default_rng(0)
    for name, camera in ORBIT.items():
        save_photo(root / f"{name}.color.png", camera)
        depth = get_true_renderer().render_depth(camera)
        values = depth_scale * (depth + rng.normal(0, 0.02, depth.shape)) * (depth > 0) * (depth < 12)
        values = np.where(rng.random(depth.shape) < 0.05, rng.choice([0, 65535], depth.shape), values)
        Image.fromarray(values.round().astype(np.uint16)).save(root / f"{name}.depth.png")
        np.savetxt(root / f"{name}.pose.txt", camera.camera_to_world)
    np.savetxt(root / "camera-intrinsics.txt", INTRINSICS)
    np.savetxt(root / "gravity-direction.txt", [0, 0, -9.8])
    return root


@cache
def scan_lidar():
    """Return world points of 32 beams, the highest of which meets the wall 4.5 m above the floor or more."""
    elevation, azimuth = np.radians(np.meshgrid(np.linspace(-25, 10, 32), np.arange(-50, 80, 0.5))).reshape(2, -1)
    directions = np.column_stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)[:, None]
    distances = get_true_renderer().cast_rays(LIDAR_POSITION, directions)[0]
    return LIDAR_POSITION + distances[distances < np.inf, None] * directions[distances < np.inf]


def write_sweep(path, points, column_count):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.pad(points, ((0, 0), (0, column_count - 3))).astype(np.float32).tofile(path)


def make_pose(yaw, translation):
    return np.vstack([np.column_stack([Rotation.from_euler("z", yaw).as_matrix(), translation]), [0, 0, 0, 1]])


def write_nuscenes_scene(root):
    """Each sensor has its own ego pose, as the vehicle moves between their exposures."""
    tables = {name: [] for name in ("sensor", "calibrated_sensor", "ego_pose", "sample_data")}
    poses = {"LIDAR_TOP": make_pose(-1.57, LIDAR_POSITION)} | {k: camera.camera_to_world for k, camera in RIG.items()}
    for index, (token, pose) in enumerate(poses.items()):
        motion = make_pose(0.02 * index, (0.4 * index, 0, 0))
        ego_pose, calibration = make_pose(2, (400, 1200, 0)) @ motion, np.linalg.inv(motion) @ pose
        for table, matrix in (("ego_pose", ego_pose), ("calibrated_sensor", calibration)):
            rotation = Rotation.from_matrix(matrix[:3, :3]).as_quat(scalar_first=True).tolist()
            tables[table].append({"token": token, "rotation": rotation, "translation": matrix[:3, 3].tolist()})
        intrinsics = INTRINSICS.tolist() if token in RIG else []
        tables["calibrated_sensor"][-1] |= {"sensor_token": token, "camera_intrinsic": intrinsics}
        tables["sensor"].append({"token": token, "channel": token})
        filename = f"samples/{token}/a.{'png' if token in RIG else 'pcd.bin'}"
        tokens = {"sample_token": "s", "ego_pose_token": token, "calibrated_sensor_token": token}
        tables["sample_data"].append(tokens | {"is_key_frame": True, "filename": filename})
        if token in RIG:
            save_photo(root / filename, RIG[token])
        else:
            write_sweep(root / filename, transform_points(np.linalg.inv(pose), scan_lidar()), 5)
    (root / "v1.0-mini").mkdir()
    for name, rows in (tables | {"sample": [{"token": "s"}]}).items():
        (root / "v1.0-mini" / f"{name}.json").write_text(json.dumps(rows))
    return root


def write_kitti_scene(root, sample="000008", layout="object"):
    """The lidar's frame is the world, moved to `LIDAR_POSITION`. A raw drive is `root`, below its calibration."""
    camera, baseline = RIG["CAM_FRONT"], make_pose(0, (0.06, 0, 0))
    rectification, projection = make_pose(0.01, (0, 0, 0)), INTRINSICS @ baseline[:3]
    lidar_to_camera = np.linalg.inv(camera.camera_to_world) @ make_pose(0, LIDAR_POSITION)
    unrectified = (np.linalg.inv(baseline @ rectification) @ lidar_to_camera)[:3]
    files = {
        "object": {
            f"calib/{sample}.txt": {"P2": projection, "R0_rect": rectification[:3, :3], "Tr_velo_to_cam": unrectified}
        },
        "odometry": {"calib.txt": {"P2": projection, "Tr": rectification[:3, :3] @ unrectified}},
        "raw": {
            "../calib_velo_to_cam.txt": {"R": unrectified[:, :3], "T": unrectified[:, 3]},
            "../calib_cam_to_cam.txt": {
                "calib_time": "09-Jan-2012 13:57:47",
                "R_rect_00": rectification[:3, :3],
                "P_rect_02": projection,
                "S_rect_02": (160.0, 120.0),
            },
        },
    }[layout]
    images, sweeps = ("image_02/data", "velodyne_points/data") if layout == "raw" else ("image_2", "velodyne")
    save_photo(root / images / f"{sample}.png", camera)
    write_sweep(root / sweeps / f"{sample}.bin", scan_lidar() - LIDAR_POSITION, 4)
    for name, matrices in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        lines = (f"{key}: {' '.join(map(str, np.ravel(matrix)))}\n" for key, matrix in matrices.items())
        (root / name).write_text("".join(lines) + "\n")
    return root


def save_depth(path, camera, depth_scale=1000):
    """Write noise-free depth in whole millimeters, up to 12 m."""
    path.parent.mkdir(parents=True, exist_ok=True)
    depth = get_true_renderer().render_depth(camera)
    Image.fromarray((np.round(1000 * depth * (depth < 12)) * depth_scale / 1000).astype(np.uint16)).save(path)


def declare_settings(root, **settings):
    """Add `settings` to the scene file in `root`, which is created if it is missing."""
    path = root / "scene.yaml"
    path.write_text(yaml.safe_dump((yaml.safe_load(path.read_text()) if path.exists() else {}) | settings))
    return root


def write_textured_mesh_scene(root, cameras=ORBIT, convert_pose=np.copy):
    views = []
    for name, camera in cameras.items():
        save_photo(root / f"{name}.png", camera, render_textured_photo)
        pose = convert_pose(camera.camera_to_world).tolist()
        views.append({"image": f"{name}.png", "intrinsics": camera.intrinsics.tolist(), "camera_to_world": pose})
    TRUTH.export(root / "mesh.ply")
    return declare_settings(root, mesh="mesh.ply", views=views)


def write_7scenes_scene(root, cameras=ORBIT, convert_pose=np.copy):
    for name, camera in cameras.items():
        save_photo(root / f"{name}.color.png", camera, render_textured_photo)
        save_depth(root / f"{name}.depth.png", camera)
        np.savetxt(root / f"{name}.pose.txt", convert_pose(camera.camera_to_world))
    np.savetxt(root / "camera-intrinsics.txt", camera.intrinsics)
    return root


def write_scannet_scene(root):
    for directory in ("pose", "intrinsic"):
        (root / directory).mkdir(parents=True)
    for index, camera in enumerate(ORBIT.values()):
        save_photo(root / "color" / f"{5 * index}.png", camera, render_textured_photo)
        save_depth(root / "depth" / f"{5 * index}.png", camera)
        np.savetxt(root / "pose" / f"{5 * index}.txt", camera.camera_to_world)
    for sensor in ("color", "depth"):
        np.savetxt(root / "intrinsic" / f"intrinsic_{sensor}.txt", np.pad(INTRINSICS, (0, 1)) + np.diag([0, 0, 0, 1]))
    return root


def write_tum_scene(root):
    """The three streams have different timestamps, and the trajectory has more rows than there are images."""
    rows = {name: ["# timestamp ..."] for name in ("rgb", "depth", "groundtruth")}
    for index, camera in enumerate(ORBIT.values()):
        time, pose = 1305031102.1753 + index, camera.camera_to_world
        save_photo(root / "rgb" / f"{time:.6f}.png", camera, render_textured_photo)
        save_depth(root / "depth" / f"{time + 0.01:.6f}.png", camera, 5000)
        rows["rgb"].append(f"{time:.6f} rgb/{time:.6f}.png")
        rows["depth"].append(f"{time + 0.01:.6f} depth/{time + 0.01:.6f}.png")
        values = [time - 0.004, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]
        rows["groundtruth"] += [" ".join(map(str, values)), f"{time + 0.5} 0 0 0 0 0 0 1"]
    for name, lines in rows.items():
        (root / f"{name}.txt").write_text("\n".join(lines))
    np.savetxt(root / "camera-intrinsics.txt", INTRINSICS)
    return root


def write_nerfstudio_scene(root, cameras=ORBIT, **keys):
    frames = []
    for name, camera in cameras.items():
        save_photo(root / "images" / f"{name}.png", camera, render_textured_photo)
        save_depth(root / "depth" / f"{name}.png", camera)
        paths = {"file_path": f"./images/{name}.png", "depth_file_path": f"depth/{name}.png"}
        frames.append(paths | {"transform_matrix": (camera.camera_to_world * (1, -1, -1, 1)).tolist()})
    document = {"fl_x": 130, "fl_y": 130, "cx": 82.5, "cy": 58.5, "w": 160, "h": 120, "frames": frames[::-1]}
    (root / "transforms.json").write_text(json.dumps(document | keys))
    return root


def write_colmap_scene(root, cameras=ORBIT, model="PINHOLE 160 120 130 130 82.5 58.5", points=()):
    """Write a text model whose unit is 4 m. Without `points` (N, 3) in meters, it has a mesh."""
    (directory := root / "sparse" / "0").mkdir(parents=True)
    images = []
    for number, (name, camera) in enumerate(cameras.items(), 1):
        save_photo(root / "images" / f"{name}.png", camera, render_textured_photo)
        pose = np.linalg.inv(camera.camera_to_world)
        values = [number, *Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3] / 4]
        images.append(f"{' '.join(map(str, values))} 1 {name}.png\n\n")
    (directory / "cameras.txt").write_text(f"1 {model}\n")
    (directory / "images.txt").write_text("".join(images))
    rows = (f"{number} {x / 4} {y / 4} {z / 4} 0 0 0 1\n" for number, (x, y, z) in enumerate(points, 1))
    (directory / "points3D.txt").write_text("".join(rows))
    if not len(points):
        TRUTH.copy().apply_scale(1 / 4).export(root / "meshed-delaunay.ply")
    return root
