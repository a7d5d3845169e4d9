"""Scenes whose geometry does not fit their images."""

import json
import re
import struct
from dataclasses import replace

import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image
from sample_scenes import (
    MESH,
    ORBIT,
    TRUTH,
    declare_settings,
    get_true_renderer,
    make_pose,
    write_7scenes_scene,
    write_textured_mesh_scene,
)

from helios import HeliosError, PointLight, load_scene
from helios.scenes.mesh_file import load_mesh
from helios.scenes.renderer import LightingRenderer

UTM_OFFSET = np.array([448_250.3, 5_411_950.7, 35])
Z_UP_TO_Y_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0))
WRITERS = [write_textured_mesh_scene, pytest.param(write_7scenes_scene, marks=pytest.mark.slow)]


def flip_axes(pose):
    return pose * (1, -1, -1, 1)


def resize_images(root, pattern, size):
    for path in root.glob(pattern):
        Image.open(path).resize(size, Image.Resampling.BILINEAR).save(path)


def assert_refused_until_declared(root, expected):
    """Check that the error names the `expected` settings, and that they restore the true cameras."""
    with pytest.raises(HeliosError) as error:
        load_scene(root)
    assert yaml.safe_load("\n".join(re.findall("`(.*?)`", str(error.value)))) == expected
    scene = load_scene(declare_settings(root, **expected))
    camera = scene.views[1].camera.resize(160, 120)
    np.testing.assert_allclose(camera.compute_rays(), ORBIT["frame-000001"].compute_rays(), atol=1e-6)
    depth, expected_depth = (x.render_depth(camera) for x in (LightingRenderer(scene.mesh), get_true_renderer()))
    assert np.median(np.abs(depth - expected_depth)) < 0.03


@pytest.mark.parametrize("write_scene", WRITERS)
@pytest.mark.parametrize(
    ("convert_pose", "expected"),
    [
        (np.linalg.inv, {"poses": "world_to_camera"}),
        (flip_axes, {"axes": "opengl"}),
        (lambda pose: np.linalg.inv(flip_axes(pose)), {"poses": "world_to_camera", "axes": "opengl"}),
    ],
)
def test_wrong_pose_convention_is_refused_by_name(tmp_path, write_scene, convert_pose, expected):
    assert_refused_until_declared(write_scene(tmp_path, convert_pose=convert_pose), expected)


def test_y_up_mesh_is_refused_by_name(tmp_path):
    TRUTH.copy().apply_transform(Z_UP_TO_Y_UP).export(write_textured_mesh_scene(tmp_path) / "mesh.ply")
    assert_refused_until_declared(tmp_path, {"mesh_up": "y"})


@pytest.mark.parametrize("size", [(80, 60), (120, 90), (320, 240)])
@pytest.mark.parametrize("write_scene", WRITERS)
def test_resized_images_are_refused_by_name(tmp_path, write_scene, size):
    resize_images(write_scene(tmp_path), "*.png", size)
    assert_refused_until_declared(tmp_path, {"image_size": [160, 120]})


def test_images_of_other_poses_are_refused_even_if_one_view_is_selected(tmp_path):
    paths = sorted(write_textured_mesh_scene(tmp_path).glob("*.png"))
    for seed, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(seed).integers(0, 255, (120, 160, 3), np.uint8)).save(path)
    with pytest.raises(HeliosError, match="geometry does not fit the images"):
        load_scene(tmp_path, "*1")
    assert len(load_scene(declare_settings(tmp_path, check=False), "*1").views) == 1


@pytest.mark.parametrize("seed", range(3))
def test_correct_scene_passes_despite_exposure_noise_and_pose_errors(tmp_path, seed):
    rng = np.random.default_rng(seed)
    write_textured_mesh_scene(
        tmp_path, convert_pose=lambda x: make_pose(rng.normal(0, 0.005), rng.normal(0, 0.03, 3)) @ x
    )
    for path in sorted(tmp_path.glob("*.png")):
        pixels = np.array(Image.open(path)) * rng.uniform(0.4, 1.4, 3) + rng.normal(0, 8, (120, 160, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    assert len(load_scene(tmp_path).views) == len(ORBIT)


def test_kinect_intrinsics_are_scaled_to_each_image_and_refused_at_another_aspect_ratio(tmp_path):
    (write_7scenes_scene(tmp_path, dict(list(ORBIT.items())[:1])) / "camera-intrinsics.txt").unlink()
    resize_images(tmp_path, "*.color.png", (1296, 968))
    intrinsics = load_scene(tmp_path).views[0].camera.intrinsics
    np.testing.assert_allclose(intrinsics[0], (526.5 * 1296 / 640, 0, 323.9 * 1296 / 640 - 0.5))
    resize_images(tmp_path, "*.color.png", (160, 90))
    with pytest.raises(HeliosError, match="160×90, which Kinect's intrinsics do not fit"):
        load_scene(tmp_path)


@pytest.mark.parametrize("value", ["-inf", "nan", "-1.#INF"])
def test_frame_without_a_finite_pose_is_skipped_and_reported(tmp_path, caplog, value):
    declare_settings(write_7scenes_scene(write_textured_mesh_scene(tmp_path)), views=None)
    (tmp_path / "frame-000003.pose.txt").write_text(f"{value} {value} {value} {value}\n" * 4)
    assert [view.name[-1] for view in load_scene(tmp_path).views] == ["0", "1", "2", "4"]
    assert caplog.messages == ["skipped frame-000003: the pose is missing or not finite"]


def test_scene_file_skips_a_pose_that_is_not_finite_and_keeps_numeric_names(tmp_path):
    path = write_textured_mesh_scene(tmp_path) / "scene.yaml"
    views = yaml.safe_load(path.read_text())["views"][:2]
    declare_settings(tmp_path, views=[views[0] | {"name": "NAME"}, views[1] | {"camera_to_world": [[-np.inf] * 4] * 4}])
    path.write_text(path.read_text().replace("NAME", "0010"))
    assert [view.name for view in load_scene(path).views] == ["0010"]


@pytest.mark.parametrize("write_scene", WRITERS)
def test_georeferenced_scene_gives_the_maps_of_the_scene_at_the_origin(tmp_path, write_scene):
    maps = []
    for name, offset in (("local", np.zeros(3)), ("utm", UTM_OFFSET)):
        root = write_scene(tmp_path / name, convert_pose=make_pose(0, offset).__matmul__)
        if (root / "mesh.ply").exists():
            TRUTH.copy().apply_translation(offset).export(root / "mesh.obj")
            declare_settings(root, mesh="mesh.obj")
        scene, light = load_scene(root), PointLight(position=offset + np.array([6.3, 2.1, 3]), power=200)
        maps.append(LightingRenderer(scene.mesh).render_lighting_map(scene.views[0].camera, [light]))
    assert np.isclose(*maps, atol=2e-3).mean() > 0.999
    assert maps[0].mean() > 0.05


def test_georeferenced_float32_mesh_is_refused(tmp_path):
    trimesh.Trimesh(*vars(replace(MESH, vertices=MESH.vertices + UTM_OFFSET)).values()).export(tmp_path / "a.ply")
    with pytest.raises(HeliosError, match=r"rounded to 0\.5 m"):
        load_mesh(tmp_path / "a.ply", 1)


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
@pytest.mark.parametrize("byte_count", [4, 100, 500])
def test_truncated_ply_is_refused(tmp_path, encoding, byte_count):
    (path := tmp_path / "a.ply").write_bytes(content := TRUTH.export(file_type="ply", encoding=encoding))
    assert len(load_mesh(path, 1).faces) == len(TRUTH.faces)
    path.write_bytes(content[:-byte_count])
    with pytest.raises(HeliosError, match=r"a\.ply: .*(truncated|unexpected length)"):
        load_mesh(path, 1)


def test_oversized_mesh_is_refused_before_it_is_parsed(tmp_path):
    (path := tmp_path / "a.ply").write_text("ply\nformat ascii 1.0\nelement face 90000000\nend_header\n")
    with pytest.raises(HeliosError, match="face count, 90,000,000, exceeds"):
        load_mesh(path, 1)
    with (path := tmp_path / "a.obj").open("wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(HeliosError, match="600 MB exceed"):
        load_mesh(path, 1)


def test_draco_glb_that_cannot_be_decoded_is_refused(tmp_path):
    content = TRUTH.export(file_type="glb")
    end = 20 + struct.unpack_from("<I", content, 12)[0]
    document = json.loads(content[20:end]) | {"extensionsRequired": ["KHR_draco_mesh_compression"]}
    extension = {"KHR_draco_mesh_compression": {"bufferView": 0, "attributes": {"POSITION": 0}}}
    document["meshes"][0]["primitives"][0]["extensions"] = extension
    for accessor in document["accessors"]:
        del accessor["bufferView"]
    text = json.dumps(document).encode().ljust(4000)
    header = struct.pack("<4s3I4s", b"glTF", 2, 20 + len(text) + len(content) - end, len(text), b"JSON")
    (tmp_path / "a.glb").write_bytes(header + text + content[end:])
    with pytest.raises(HeliosError, match="Draco compression cannot be decoded"):
        load_mesh(tmp_path / "a.glb", 1)
