"""Lights files, the placement of lights by pixel, lamps, and single photos."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image
from sample_scenes import (
    LIDAR_POSITION,
    RIG,
    WALL_X,
    make_pose,
    make_scene,
    write_kitti_scene,
    write_nuscenes_scene,
)
from scipy.spatial.transform import Rotation

from helios import HeliosError, SceneRelighter, load_lights, load_scene
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Vehicle

FRONT = RIG["CAM_FRONT"]
SAME_ALBEDO = SimpleNamespace(albedo=lambda image: image)


@pytest.fixture(scope="module")
def scene():
    return make_scene(RIG)


@pytest.fixture
def load_entry(tmp_path, scene):
    def load(**entry):
        (tmp_path / "lights.yaml").write_text(yaml.safe_dump({"lights": [entry]}))
        return load_lights(tmp_path / "lights.yaml", scene)

    return load


def project_point(*point):
    return FRONT.project(np.array(point, float))[0].tolist()


def test_numbers_are_decimal_names_are_text_and_merges_work(tmp_path, scene):
    (path := tmp_path / "lights.yaml").write_text(
        "frame: 0010\nlights:\n- &a {type: point, position: [0, 0, 010], power: 1e2}\n- {<<: *a, power: 0010}"
    )
    first, second = load_lights(path, replace(scene, views=(replace(scene.views[0], name="0010"),)))
    assert (first.power, second.power) == (100, 10)
    assert FRONT.project(np.array(first.position))[1] == pytest.approx(10)


@pytest.mark.parametrize(
    "text", ["lights: []\nlights: []", "lights:\n- {type: point, position: [0, 0, 1], power: 1, power: 2}"]
)
def test_repeated_key_is_refused(tmp_path, text):
    (tmp_path / "lights.yaml").write_text(text)
    with pytest.raises(HeliosError, match=r"lights.yaml: line 2: the key \w+ is repeated"):
        load_lights(tmp_path / "lights.yaml")


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        ({"pixel": project_point(6, 2, 0)}, (6, 2, 6)),
        ({"pixel": project_point(WALL_X, 2, 3), "height": 1}, (WALL_X - 0.3, 2, 4)),
        ({"head": project_point(12, 2, 7), "height": 7}, (12, 2, 7)),  # against the sky
        ({"head": project_point(14, 2, 6)}, (14, 2, 6)),  # against the wall
        ({"head": project_point(WALL_X, 0, 1.6)}, (WALL_X - 0.3, 0, 1.6)),  # on the wall
    ],
)
def test_street_lamp_is_placed_by_its_foot_or_its_head(load_entry, placement, expected):
    (lamp,) = load_entry(type="street_lamp", view="CAM_FRONT", **placement)
    np.testing.assert_allclose([lamp.position, lamp.direction], [expected, (0, 0, -1)], atol=1e-3)


def test_vehicle_lamps_are_pairs_that_face_the_view(load_entry):
    left, right = load_entry(type="headlights", view="CAM_FRONT", pixel=project_point(6, 0, 0))
    np.testing.assert_allclose([left.position, right.position], [(6, -0.7, 0.7), (6, 0.7, 0.7)], atol=1e-3)
    np.testing.assert_allclose(left.direction, (-1, 0, -0.1), atol=1e-3)
    left, right = load_entry(type="tail_lights", position=[6, 0, 1], direction=[0, 2, 0], spacing=2, power=3)
    assert (left.position, right.position, left.power) == ((5, 0, 1), (7, 0, 1), 3)
    assert left.color[0] > 20 * left.color[1]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"type": "street_lamp"}, "needs a position, or a view"),
        ({"type": "street_lamp", "position": [1, 2, 3], "height": 2}, "with a position has no height"),
        ({"type": "street_lamp", "position": [1, 2, 3], "spacing": 2}, "street_lamp has no spacing"),
        ({"type": "street_lamp", "view": "rear", "pixel": [1, 1]}, "no view named 'rear'"),
        ({"type": "street_lamp", "view": "CAM_FRONT", "pixel": [900, 1]}, "x must be a number in"),
        ({"type": "street_lamp", "view": "CAM_FRONT", "pixel": [80, 1]}, "not the sky"),
        ({"type": "headlights", "view": "CAM_FRONT", "head": [80, 1]}, "never reaches a height of 0.7 m"),
        ({"type": "headlights", "position": [1, 2, 3], "direction": [0, 0, 1]}, "must not be vertical"),
        ({"type": "point", "view": "CAM_FRONT", "pixel": [80, 99], "power": 1}, "needs a height"),
    ],
)
def test_invalid_placement_is_named(load_entry, entry, message):
    with pytest.raises(HeliosError, match=f"light 1: .*{message}"):
        load_entry(**entry)


def test_unquoted_color_is_refused(tmp_path):
    (tmp_path / "lights.yaml").write_text("lights:\n- type: street_lamp\n  position: [0, 0, 6]\n  color: #ffd9a8")
    with pytest.raises(HeliosError, match="quote a color"):
        load_lights(tmp_path / "lights.yaml")


def test_photo_has_a_ground_with_its_boxes_standing_on_it(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    photo = {"image": "a.png", "horizon": 40, "camera_height": 2, "field_of_view": 90, "boxes": [[120, 45, 140, 60]]}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"photo": photo}))
    scene = load_scene(tmp_path / "a.yaml")
    depth = LightingRenderer(scene.mesh).render_depth(scene.views[0].camera)
    expected = np.repeat(np.append(np.zeros(41), 200 / np.arange(1, 60))[:, None], 200, 1)
    np.testing.assert_allclose(depth[46:60, 121:140], 10, rtol=1e-3)
    expected[45:61, 120:141] = depth[45:61, 120:141]
    np.testing.assert_allclose(depth, expected, rtol=1e-3)
    with pytest.raises(HeliosError, match="end below the horizon"):
        load_scene(tmp_path / "a.yaml", horizon=70)
    with pytest.raises(HeliosError, match="not a fraction"):
        load_scene(tmp_path / "a.png", horizon=0.45)
    assert load_scene(tmp_path / "a.png", camera_height=3).views[0].camera.position.tolist() == [0, 0, 3]


def test_vehicles_light_the_road_in_every_view_only_after_sunset(scene):
    vehicle = Vehicle(np.array([13, 3, 0]), np.array([-1, 0, 0]), 4, 1.8)
    relighter = SceneRelighter(replace(scene, vehicles=(vehicle,)), "physical", SAME_ALBEDO)
    assert not any(relighter.render_lighting_maps([], sun)["CAM_FRONT"].any() for sun in (None, 5))
    maps = relighter.render_lighting_maps([], -12)
    road, wall = (
        np.array(
            [maps[name][tuple(x.project(np.array(point))[0].round().astype(int)[::-1])] for name, x in RIG.items()]
        )
        for point in ((7, 3, 0), (WALL_X, 3.6, 0.9))
    )
    assert road.min() > 0.2
    np.testing.assert_allclose(road[0], road[1], rtol=0.2)
    assert (wall[:, 0] > 10 * wall[:, 1] + 0.1).all()


def test_kitti_labels_give_vehicles_in_the_lidar_frame(tmp_path):
    rectified_to_world = FRONT.camera_to_world @ make_pose(0, (0.06, 0, 0))
    (write_kitti_scene(tmp_path) / "label_2").mkdir()
    rows = [f"{name} 0 0 0 0 0 9 9 1.5 1.8 4.2 2 1.6 12 {-np.pi / 2}\n" for name in ("Car", "Pedestrian")]
    (tmp_path / "label_2" / "000008.txt").write_text("".join(rows))
    ((position, forward, length, width),) = load_scene(tmp_path).vehicles
    np.testing.assert_allclose(position + LIDAR_POSITION, rectified_to_world[:3] @ (2, 1.6, 12, 1))
    np.testing.assert_allclose([*forward, length, width], [1, 0, 0, 4.2, 1.8], atol=0.07)


def test_nuscenes_annotations_give_the_vehicles_that_are_not_parked(tmp_path):
    pose = make_pose(2, (400, 1200, 0)) @ make_pose(np.pi / 2, (10, 3, 0.75))
    rotation = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True).tolist()
    box = {"token": "b", "sample_token": "s", "translation": pose[:3, 3].tolist(), "rotation": rotation}
    names = ["vehicle.car", "vehicle.bicycle", "vehicle.moving", "vehicle.parked"]
    tables = {table: [{"token": name, "name": name} for name in names] for table in ("category", "attribute")}
    tables["instance"] = [{"token": name, "category_token": name} for name in names]
    tables["sample_annotation"] = [
        box | {"size": [1.8, 4.2, 1.5], "instance_token": names[category], "attribute_tokens": [names[attribute]]}
        for category, attribute in ((0, 2), (0, 3), (1, 2))
    ]
    write_nuscenes_scene(tmp_path)
    for name, rows in tables.items():
        (tmp_path / "v1.0-mini" / f"{name}.json").write_text(json.dumps(rows))
    ((position, forward, length, width),) = load_scene(tmp_path).vehicles
    np.testing.assert_allclose([*position, *forward, length, width], [10, 3, 0, 0, 1, 0, 4.2, 1.8], atol=1e-9)
