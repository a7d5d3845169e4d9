"""Each format against the geometry that its files were rendered from."""

import cv2
import numpy as np
import pytest
from sample_scenes import (
    LIDAR_POSITION,
    ORBIT,
    RIG,
    WALL_HEIGHT,
    WALL_X,
    get_true_renderer,
    scan_lidar,
    write_kitti_scene,
    write_mesh_scene,
    write_nuscenes_scene,
    write_rgbd_scene,
)

from helios import HeliosError, PointLight, load_scene
from helios.scenes.filters import fill_holes
from helios.scenes.ground import fit_ground, measure_clearance
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, make_look_at_pose

LAMP = PointLight(position=(10.5, 0.5, 3), power=500)


def measure_depth_error(renderer, camera, true_camera):
    """Return the relative error at each pixel that shows a surface within 20 m."""
    expected = get_true_renderer().render_depth(true_camera)
    is_valid = (expected > 0) & (expected < 20)
    return np.abs(renderer.render_depth(camera)[is_valid] / expected[is_valid] - 1)


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb", "stl"])
def test_mesh_scene_keeps_geometry_and_sharp_edges(tmp_path, suffix):
    scene = load_scene(write_mesh_scene(tmp_path, f"mesh.{suffix}") / "scene.yaml")
    assert [view.name for view in scene.views] == ["frame-000001", "frame-000002"]
    actual = LightingRenderer(scene.mesh).render_lighting_map(scene.views[0].camera, [LAMP])
    expected = get_true_renderer().render_lighting_map(ORBIT["frame-000001"], [LAMP])
    assert np.isclose(actual, expected, atol=2e-3).mean() > 0.999


def test_rgbd_fusion_removes_noise_and_fills_dropouts(tmp_path):
    scene = load_scene(write_rgbd_scene(tmp_path), ["*2"])
    (view,), renderer, true_renderer = scene.views, LightingRenderer(scene.mesh), get_true_renderer()
    assert (scene.up, scene.has_sky) == ((0, 0, 1), False)
    depth, expected_depth = (x.render_depth(view.camera) for x in (renderer, true_renderer))
    is_near = (expected_depth > 0) & (expected_depth < 10)
    assert (depth[is_near] > 0).mean() > 0.99
    assert np.median(np.abs(depth - expected_depth)[is_near]) < 0.007  # half of one frame's median noise
    actual, expected = (x.render_lighting_map(view.camera, [LAMP])[is_near] for x in (renderer, true_renderer))
    assert np.median(np.abs(actual[expected > 0] / expected[expected > 0] - 1)) < 0.03
    assert (actual[expected == 0] < 0.01).mean() > 0.85


@pytest.mark.parametrize(("stored_scale", "message"), [(5000, "multiplied by 0.2"), (100, "by 10;"), (1, "median")])
def test_rgbd_depth_in_another_unit_is_refused_until_depth_scale_states_it(tmp_path, stored_scale, message):
    with pytest.raises(HeliosError, match=f"unit.*{message}"):
        load_scene(write_rgbd_scene(tmp_path, stored_scale))
    if stored_scale > 1:
        assert np.median(load_scene(tmp_path, depth_scale=stored_scale).mesh.vertices[:, 2]) == pytest.approx(
            0, abs=0.02
        )


@pytest.fixture(scope="module")
def rig_scene(tmp_path_factory):
    return load_scene(write_nuscenes_scene(tmp_path_factory.mktemp("nuscenes")))


def test_nuscenes_chains_each_sensor_through_its_own_ego_pose(rig_scene):
    renderer = LightingRenderer(rig_scene.mesh)
    assert [view.name for view in rig_scene.views] == list(RIG)
    for view in rig_scene.views:
        np.testing.assert_allclose(view.camera.camera_to_world, RIG[view.name].camera_to_world, atol=1e-9)
        assert np.quantile(measure_depth_error(renderer, view.camera, RIG[view.name]), 0.9) < 0.05


def test_lidar_completion_extends_the_wall_and_leaves_the_sky_empty(rig_scene):
    camera = RIG["CAM_FRONT"]
    depth, expected = (x.render_depth(camera) for x in (LightingRenderer(rig_scene.mesh), get_true_renderer()))
    heights = camera.unproject(expected)[..., 2]
    is_unscanned = (heights > scan_lidar()[np.abs(scan_lidar()[:, 1]) < 11, 2].max()) & (heights < WALL_HEIGHT - 0.3)
    assert is_unscanned.sum() > 1000
    assert np.abs(camera.unproject(depth)[is_unscanned, 0] - WALL_X).max() < 0.5
    assert not depth[cv2.erode((expected == 0).astype(np.uint8), np.ones((5, 5))) > 0].any()


def test_lidar_object_casts_its_shadow_on_the_ground(rig_scene):
    camera = RIG["CAM_FRONT"]
    light = PointLight(position=(11, 0, 2.2), power=500)
    actual, expected = (
        x.render_lighting_map(camera, [light])[..., 0] for x in (LightingRenderer(rig_scene.mesh), get_true_renderer())
    )
    is_floor = np.abs(camera.unproject(get_true_renderer().render_depth(camera))[..., 2]) < 1e-3
    shadow, expected_shadow = is_floor & (actual == 0), is_floor & (expected == 0)
    assert (shadow & expected_shadow).sum() / (shadow | expected_shadow).sum() > 0.6


def test_kitti_applies_rectification_and_baseline(tmp_path):
    write_kitti_scene(write_kitti_scene(tmp_path), "000009")
    with pytest.raises(HeliosError, match="--sample must be one of 000008, 000009"):
        load_scene(tmp_path)
    scene = load_scene(tmp_path, sample="000009")
    camera = scene.views[0].camera
    np.testing.assert_allclose(camera.position + LIDAR_POSITION, RIG["CAM_FRONT"].position, atol=1e-9)
    assert np.quantile(measure_depth_error(LightingRenderer(scene.mesh), camera, RIG["CAM_FRONT"]), 0.9) < 0.05


def test_lidar_in_centimeters_is_refused(tmp_path):
    path = write_kitti_scene(tmp_path) / "velodyne" / "000008.bin"
    (100 * np.fromfile(path, np.float32)).tofile(path)
    with pytest.raises(HeliosError, match="not in meters"):
        load_scene(tmp_path)


def test_lidar_view_without_points_is_refused(tmp_path):
    path = write_kitti_scene(tmp_path) / "velodyne" / "000008.bin"
    (np.fromfile(path, np.float32).reshape(-1, 4) * np.float32([-1, -1, 1, 1])).tofile(path)
    with pytest.raises(HeliosError, match="view CAM2 has no geometry"):
        load_scene(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_fit_ground_follows_a_curved_slope_under_clutter(seed):
    rng = np.random.default_rng(seed)
    (x, y), slope = rng.uniform(-30, 30, (2, 20_000)), rng.uniform(-0.05, 0.05, 2)
    ground = np.column_stack([x, y, slope @ (x, y) + 0.5 * (x / 30) ** 2 - 1.7])
    clutter = np.outer((np.hypot(x - 8, y - 5) < 3) * rng.uniform(0.5, 3, len(x)), (0, 0, 1))
    assert np.abs(measure_clearance(fit_ground(ground + clutter), ground)).max() < 0.1


@pytest.mark.parametrize("shape", [(1, 1), (7, 40), (33, 20, 3)])
def test_fill_holes_keeps_known_values_and_their_range(shape):
    rng = np.random.default_rng(0)
    values, is_known = rng.uniform(2, 3, shape).astype(np.float32), rng.random(shape[:2]) < 0.1
    is_known[0, 0] = True
    values[~is_known] = 99
    filled = fill_holes(values, is_known)
    np.testing.assert_allclose(filled[is_known], values[is_known], rtol=1e-6)
    assert 2 <= filled.min() <= filled.max() <= 3


@pytest.mark.parametrize("seed", range(3))
def test_resized_camera_projects_to_the_same_relative_position(seed):
    rng = np.random.default_rng(seed)
    camera = Camera([[50, 0, 20], [0, 60, 11], [0, 0, 1]], make_look_at_pose(*rng.normal(size=(2, 3))), 40, 30)
    points = camera.unproject(depth := rng.uniform(1, 9, (30, 40)))
    pixels, actual_depth = camera.resize(100, 20).project(points)
    np.testing.assert_allclose(actual_depth, depth)
    np.testing.assert_allclose((pixels + 0.5) / (100, 20), (np.indices((40, 30)).T + 0.5) / (40, 30))


@pytest.mark.parametrize(("name", "view_count"), [("7scenes", 25), ("nuscenes-rig", 6), ("kitti", 1)])
def test_real_scene_has_geometry_in_the_lower_half_of_each_view(real_data, name, view_count):
    scene = load_scene(real_data / name)
    renderer = LightingRenderer(scene.mesh)
    assert len(scene.views) == view_count
    assert np.median([(renderer.render_depth(x.camera.resize(64, 36))[18:] > 0).mean() for x in scene.views]) > 0.9
