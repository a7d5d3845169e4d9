"""One scene, written in each format, gives the same lighting maps."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from PIL import Image
from sample_scenes import (
    LIDAR_POSITION,
    ORBIT,
    RIG,
    TRUTH,
    declare_settings,
    get_true_renderer,
    make_scene,
    write_7scenes_scene,
    write_colmap_scene,
    write_kitti_scene,
    write_nerfstudio_scene,
    write_nuscenes_scene,
    write_scannet_scene,
    write_textured_mesh_scene,
    write_tum_scene,
)

from helios import HeliosError, PointLight, SceneRelighter, load_scene
from helios.media.color import encode_srgb
from helios.scenes.distortion import Distortion
from helios.scenes.renderer import LightingRenderer

LAMP = PointLight(position=(6.3, 2.1, 3), power=200)
DEPTH_WRITERS = [write_scannet_scene, write_tum_scene, write_nerfstudio_scene]
LENSES = {
    "SIMPLE_RADIAL 160 120 130 82.5 58.5 -0.15": Distortion(k1=-0.15),
    "OPENCV 160 120 130 130 82.5 58.5 0.1 -0.05 0.01 -0.02": Distortion(0.1, -0.05, 0.01, -0.02),
    "OPENCV_FISHEYE 160 120 130 130 82.5 58.5 0.05 0.01 -0.02 0.01": Distortion(
        0.05, 0.01, 0, 0, -0.02, 0.01, 0, 0, True
    ),
}


@pytest.fixture
def pycolmap():
    return pytest.importorskip("pycolmap", reason="it has no build for this Python")


def render_maps(scene, origin=(0, 0, 0)):
    """Return the first two views' maps as `--maps` writes them. `origin` is that of the scene's world frame."""
    relighter = SceneRelighter(replace(scene, views=scene.views[:2]), "physical", SimpleNamespace())
    maps = relighter.render_lighting_maps([replace(LAMP, position=np.subtract(LAMP.position, origin))])
    return np.array(list(map(encode_srgb, maps.values())), int)


def assert_same_maps(actual, expected):
    assert (expected > 50).mean() > 0.2
    assert np.abs(actual - expected).max() <= 2


def add_mesh(root, origin=(0, 0, 0)):
    TRUTH.copy().apply_translation(np.negative(origin)).export(root / "mesh.ply")
    return declare_settings(root, mesh="mesh.ply", sky=True)


@pytest.fixture(scope="module")
def mesh_maps(tmp_path_factory):
    return render_maps(load_scene(write_textured_mesh_scene(tmp_path_factory.mktemp("mesh"))))


@pytest.fixture(scope="module")
def depth_maps(tmp_path_factory):
    return render_maps(load_scene(write_7scenes_scene(tmp_path_factory.mktemp("7scenes"))))


@pytest.mark.parametrize("write_scene", [write_7scenes_scene, *DEPTH_WRITERS])
def test_each_format_gives_the_same_maps_from_a_mesh(tmp_path, mesh_maps, write_scene):
    assert_same_maps(render_maps(load_scene(add_mesh(write_scene(tmp_path)))), mesh_maps)


@pytest.mark.parametrize("write_scene", DEPTH_WRITERS)
def test_each_format_gives_the_same_maps_from_depth(tmp_path, depth_maps, write_scene):
    scene = load_scene(write_scene(tmp_path))
    np.testing.assert_allclose(scene.up, (0, 0, 1), atol=0.02)
    assert_same_maps(render_maps(scene), depth_maps)


@pytest.mark.parametrize("is_binary", [False, True])
def test_colmap_gives_the_same_maps_once_it_has_a_scale(tmp_path, pycolmap, mesh_maps, is_binary):
    directory = declare_settings(write_colmap_scene(tmp_path), sky=True) / "sparse" / "0"
    if is_binary:
        pycolmap.Reconstruction(directory).write_binary(directory)
        for path in directory.glob("*.txt"):
            path.unlink()
    with pytest.raises(HeliosError, match=r"set --scale .* 1\.5 units apart"):
        load_scene(tmp_path)
    assert_same_maps(render_maps(load_scene(tmp_path, scale=4)), mesh_maps)


@pytest.mark.parametrize(("cameras", "expected"), [(RIG, True), (ORBIT, False)])
def test_sky_is_detected_where_the_format_does_not_imply_it(tmp_path, pycolmap, cameras, expected):
    assert load_scene(write_colmap_scene(tmp_path, cameras), scale=4).has_sky is expected


def test_lidar_formats_give_the_same_maps_from_a_mesh(tmp_path):
    expected = render_maps(make_scene(RIG))
    assert_same_maps(render_maps(load_scene(add_mesh(write_nuscenes_scene(tmp_path / "nuscenes")))), expected)
    root = add_mesh(write_kitti_scene(tmp_path / "kitti"), LIDAR_POSITION)
    assert_same_maps(render_maps(load_scene(root), LIDAR_POSITION), expected[:1])


def test_kitti_layouts_give_the_same_maps_from_the_sweep(tmp_path):
    roots = (write_kitti_scene(tmp_path / layout, layout=layout) for layout in ("object", "odometry", "raw"))
    expected, *others = (render_maps(load_scene(root), LIDAR_POSITION) for root in roots)
    assert_same_maps(np.array(others), expected)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["colmap", "ply"])
def test_point_cloud_gives_the_surface_and_hides_the_points_behind_it(tmp_path, request, source):
    points = trimesh.sample.sample_surface(TRUTH, 400_000, seed=0)[0]
    points = points[(np.abs(points - (8, 0, 0)).max(1) < 7) & (points[:, 2] >= 0)]
    if source == "colmap":
        request.getfixturevalue("pycolmap")
        scene = load_scene(write_colmap_scene(tmp_path, points=points), scale=4)
    else:
        trimesh.PointCloud(points).export(write_textured_mesh_scene(tmp_path) / "mesh.ply")
        scene = load_scene(tmp_path)
    depth, expected = (
        x.render_depth(scene.views[2].camera) for x in (LightingRenderer(scene.mesh), get_true_renderer())
    )
    assert np.quantile(np.abs(depth / expected - 1)[expected < 10], 0.9) < 0.02


@pytest.mark.parametrize("model", LENSES)
def test_colmap_lens_matches_pycolmap_and_keeps_the_pixels(tmp_path, pycolmap, model):
    cameras = {name: replace(camera, distortion=LENSES[model]) for name, camera in list(ORBIT.items())[1:3]}
    scene = load_scene(write_colmap_scene(tmp_path, cameras, model), scale=4)
    view, reference = scene.views[0], pycolmap.Reconstruction(tmp_path / "sparse" / "0").cameras[1]
    np.testing.assert_array_equal(view.image, Image.open(tmp_path / "images" / f"{view.name}.png"))
    pixels = np.random.default_rng(0).uniform(0, (159, 119), (50, 2))
    rays = view.camera.compute_rays(pixels)
    np.testing.assert_allclose(
        reference.img_from_cam(rays @ view.camera.camera_to_world[:3, :3]) - 0.5, pixels, atol=0.01
    )
    np.testing.assert_allclose(view.camera.project(view.camera.position + rays)[0], pixels, atol=0.01)
    renderer, directions = LightingRenderer(scene.mesh), view.camera.compute_rays()[::7, ::7].reshape(-1, 3)
    expected = renderer.cast_rays(view.camera.position, directions)[0]
    assert np.quantile(np.abs(renderer.render_depth(view.camera)[::7, ::7].ravel() / expected - 1), 0.95) < 0.01


def test_nerfstudio_reads_the_lens_of_the_file_or_of_a_frame(tmp_path):
    path = add_mesh(write_nerfstudio_scene(tmp_path, k1=0.01, p2=0.002)) / "transforms.json"
    document = json.loads(path.read_text())
    document["frames"][-1] |= {"camera_model": "OPENCV_FISHEYE", "k4": 0.03, "p2": 0}
    path.write_text(json.dumps(document))
    first, second = (view.camera.distortion for view in load_scene(path).views[:2])
    assert (first, second) == (Distortion(k1=0.01, k4=0.03, is_fisheye=True), Distortion(k1=0.01, p2=0.002))


def test_points_outside_a_distorted_view_do_not_fold_back_into_it():
    camera = replace(RIG["CAM_FRONT"], camera_to_world=np.eye(4), distortion=Distortion(k1=-0.15))
    assert (camera.project(np.array([[x, 0, 1] for x in np.linspace(1, 9, 50)]))[0][:, 0] > camera.width).all()


def test_stored_pixels_with_an_exif_orientation_become_an_upright_view(tmp_path):
    cameras = {name: replace(camera, distortion=Distortion(p1=0.02, p2=-0.01)) for name, camera in ORBIT.items()}
    path = add_mesh(write_nerfstudio_scene(tmp_path, cameras, p1=0.02, p2=-0.01)) / "images" / "frame-000000.png"
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(stored := np.array(Image.open(path))).save(path, exif=exif)
    view = load_scene(tmp_path).views[0]
    np.testing.assert_array_equal(view.image, np.rot90(stored, -1))
    np.testing.assert_allclose(view.camera.compute_rays(), np.rot90(cameras[view.name].compute_rays(), -1), atol=1e-6)


def test_tum_takes_the_calibration_of_its_sensor_and_skips_frames_without_a_pose(tmp_path, caplog):
    root = declare_settings(add_mesh(write_tum_scene(tmp_path / "sequence")), check=False)
    (root / "camera-intrinsics.txt").unlink()
    (root / "groundtruth.txt").write_text("\n".join((root / "groundtruth.txt").read_text().splitlines()[:-2]))
    with pytest.raises(HeliosError, match=r"needs a camera-intrinsics\.txt"):
        load_scene(root)
    views = load_scene(root.rename(tmp_path / "rgbd_dataset_freiburg1_desk")).views
    assert (len(views), views[0].camera.intrinsics[0, 0], views[0].camera.distortion.k1) == (4, 517.3 / 4, 0.2624)
    assert "skipped 1305031106.175300" in caplog.text


def test_scannet_scales_intrinsics_from_the_size_in_its_metadata(tmp_path):
    path = add_mesh(write_scannet_scene(tmp_path)) / "intrinsic" / "intrinsic_color.txt"
    np.savetxt(path, ORBIT["frame-000000"].resize(480, 360).intrinsics)
    with pytest.raises(HeliosError, match=r"`image_size: \[480, 360\]`"):
        load_scene(tmp_path)
    (tmp_path / "scene0000_00.txt").write_text(
        "colorHeight = 360\ncolorWidth = 480\ndepthHeight = 120\ndepthWidth = 160"
    )
    views = load_scene(tmp_path).views
    assert [view.name for view in views] == ["0", "5", "10", "15", "20"]
    np.testing.assert_allclose(views[0].camera.intrinsics, ORBIT["frame-000000"].intrinsics)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cameras.txt", "1 FOV 160 120 130 130 82.5 58.5 0.1", "model FOV is not"),
        ("images.txt", "1 a\n\n", "not a valid"),
    ],
)
def test_colmap_names_an_unreadable_model(tmp_path, pycolmap, name, text, message):
    (write_colmap_scene(tmp_path) / "sparse" / "0" / name).write_text(text)
    with pytest.raises(HeliosError, match=message):
        load_scene(tmp_path, scale=4)
