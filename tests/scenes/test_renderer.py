"""Lighting maps against closed forms, on a floor at z = 0."""

import numpy as np
import pytest

from helios.scenes.lights import AreaLight, PointLight, SpotLight
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, Mesh, make_look_at_pose

SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], float)
FACES = np.array([[0, 1, 2], [0, 2, 3]])
CAMERA = Camera([[90, 0, 40], [0, 90, 37], [0, 0, 1]], make_look_at_pose((1, -4, 6), (0.2, 0, 0)), 96, 64)
DOWN = (0, 0, -1)


def intersect_floor(camera):
    return camera.unproject(-camera.position[2] / camera.compute_rays()[..., 2])


POINTS = intersect_floor(CAMERA)


@pytest.fixture(scope="module")
def renderer():
    return LightingRenderer(Mesh(50 * SQUARE, FACES))


@pytest.mark.parametrize("focal_y", [90, 45])
def test_depth_matches_plane_with_offset_principal_point(renderer, focal_y):
    camera = Camera([[90, 0, 40], [0, focal_y, 30], [0, 0, 1]], CAMERA.camera_to_world, 96, 64)
    expected = camera.project(intersect_floor(camera))[1]
    np.testing.assert_allclose(renderer.render_depth(camera), expected, rtol=1e-4 if focal_y == 90 else 0.01)


def test_depth_is_zero_without_geometry(renderer):
    assert not renderer.render_depth(Camera(CAMERA.intrinsics, make_look_at_pose((0, 0, 1), (0, 1, 9)), 8, 8)).any()


@pytest.mark.parametrize("seed", range(4))
def test_point_light_follows_inverse_square_and_cosine_laws(renderer, seed):
    rng = np.random.default_rng(seed)
    position, color = rng.uniform((-2, -2, 0.5), (2, 2, 4)), rng.uniform(0, 1, 3)
    distance = np.linalg.norm(POINTS - position, axis=2, keepdims=True)
    expected = color * 70 / (4 * np.pi * distance**2) * (position[2] / distance) / np.pi
    actual = renderer.render_lighting_map(CAMERA, [PointLight(position=tuple(position), power=70, color=tuple(color))])
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_spot_light_is_confined_to_its_cone(renderer):
    light = SpotLight(position=(0, 0, 2), direction=DOWN, power=10, angle=60, blend=0)
    actual = renderer.render_lighting_map(CAMERA, [light])[..., 0]
    distance = np.linalg.norm(POINTS - light.position, axis=2)
    angle = np.degrees(np.arccos(2 / distance))
    expected = 10 / (2 * np.pi * (1 - np.cos(np.pi / 6))) * 2 / distance**3 / np.pi
    np.testing.assert_allclose(actual[angle < 29.9], expected[angle < 29.9], rtol=3e-3)
    assert not actual[angle > 30.1].any()


@pytest.mark.parametrize("size", [0, 0.3])
@pytest.mark.parametrize("blend", [0.3, 1])
def test_spot_light_delivers_its_power(renderer, blend, size):
    camera = Camera([[64, 0, 31.5], [0, 64, 31.5], [0, 0, 1]], make_look_at_pose((0, 0, 5), DOWN, (0, 1, 0)), 64, 64)
    light = SpotLight(position=(0, 0, 2), direction=DOWN, power=10, angle=80, blend=blend, size=size)
    irradiance = np.pi * renderer.render_lighting_map(camera, [light])[..., 0]
    assert irradiance.sum() * (5 / 64) ** 2 == pytest.approx(10, rel=0.01)


def test_area_light_matches_form_factor_and_is_invisible(renderer):
    camera = Camera([[900, 0, 7.5], [0, 900, 7.5], [0, 0, 1]], make_look_at_pose((0, 0, 5), DOWN, (0, 1, 0)), 16, 16)
    light = AreaLight(position=(0, 0, 1), direction=DOWN, power=12, size=2)
    form_factor = 4 / np.pi * 0.5**0.5 * np.arctan(0.5**0.5)  # of a square whose half side equals its distance
    actual = renderer.render_lighting_map(camera, [light]).mean()
    assert actual == pytest.approx(12 / 2**2 * form_factor / np.pi, rel=0.02)


def test_occluder_casts_its_projected_shadow():
    vertices = np.vstack([50 * SQUARE, 0.25 * SQUARE + (0, 0, 3)])
    renderer = LightingRenderer(Mesh(vertices, np.vstack([FACES, FACES + 4])))
    is_floor = np.isclose(renderer.render_depth(CAMERA), CAMERA.project(POINTS)[1], rtol=1e-3)
    extent = np.abs(POINTS[..., :2]).max(2)  # the shadow's edge is at 0.25 * 4 / (4 - 3)
    hard, soft = (
        renderer.render_lighting_map(CAMERA, [PointLight(position=(0, 0, 4), power=50, size=size)])[..., 0]
        for size in (0, 0.2)
    )
    assert not hard[is_floor & (extent < 0.99)].any()
    assert hard[is_floor & (extent > 1.01)].all()
    assert not soft[is_floor & (extent < 0.5)].any()
    assert soft[is_floor & (extent > 0.9) & (extent < 0.99)].mean() > 0.01


def test_lights_add_linearly(renderer):
    lights = [PointLight(position=(1, 0, 1), power=9), SpotLight(position=(0, 1, 2), direction=DOWN, power=5)]
    expected = sum(renderer.render_lighting_map(CAMERA, [light]) for light in lights)
    np.testing.assert_allclose(renderer.render_lighting_map(CAMERA, lights), expected, rtol=1e-6)
