from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sample_scenes import MESH, ORBIT, RIG, get_true_renderer, make_scene

from helios import AreaLight, HeliosError, PointLight, SceneRelighter, SpotLight
from helios.media.color import decode_srgb, encode_srgb
from helios.scenes.mitsuba_objects import mi
from helios.scenes.scene import Mesh

LAMP = SpotLight(position=(8, 2.5, 4), direction=(0, -0.3, -1), power=60, angle=100)
SAME_ALBEDO = SimpleNamespace(albedo=lambda image: image, device_name="cpu")


@pytest.fixture(scope="module")
def scene():
    return make_scene()


@pytest.fixture(scope="module")
def scene_relighter(scene):
    return SceneRelighter(scene, "physical", SAME_ALBEDO)


def sample_image(image, camera, point):
    column, row = camera.project(np.array(point, float))[0].round().astype(int)
    return decode_srgb(image)[row, column]


def test_srgb_round_trip_is_exact():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    np.testing.assert_array_equal(encode_srgb(decode_srgb(levels)), levels)


@pytest.mark.parametrize("model", ["physical", "lume-compact"])
def test_no_lights_return_the_source(scene, model):
    for view, image in zip(scene.views, SceneRelighter(scene, model, SAME_ALBEDO)([]).values(), strict=True):
        np.testing.assert_array_equal(image, view.image)


@pytest.mark.parametrize("ambient", [0, 0.5, 1])
def test_result_is_ambient_plus_albedo_times_map_in_linear_light(scene, ambient):
    darker_albedo = SimpleNamespace(albedo=lambda image: encode_srgb(decode_srgb(image) / 2))
    image = SceneRelighter(scene, "physical", darker_albedo)([LAMP], ambient=ambient)["frame-000003"]
    view = scene.views[3]
    source, lighting_map = decode_srgb(view.image), get_true_renderer().render_lighting_map(view.camera, [LAMP])
    is_lit = lighting_map > 0.1
    added = (decode_srgb(image) - ambient * source)[is_lit]
    assert np.median(added / (source / 2 * lighting_map)[is_lit]) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    ("model", "max_shadow_ratio"), [("physical", 0.1), ("lume-compact", 0.5)]
)  # it adds bounce light
def test_views_agree_on_pool_and_shadow_which_move_with_the_light(scene, model, max_shadow_ratio):
    scene_relighter = SceneRelighter(scene, model, SAME_ALBEDO)
    for side in (1, -1):
        light = PointLight(position=(9.5, 2 * side, 2.5), power=150)
        images = scene_relighter([light], ambient=0)
        lit, shadowed = (
            np.array([sample_image(images[name], camera, point) for name, camera in ORBIT.items()])
            for point in ((6.5, 2 * side, 0), (6.2, -1.5 * side, 0))
        )
        assert lit.std() / lit.mean() < 0.05
        assert shadowed.max() < max_shadow_ratio * lit.min()


def test_result_keeps_size_and_detail_of_a_large_source(scene):
    camera = ORBIT["frame-000002"].resize(1203, 901)
    stripes = np.broadcast_to(np.uint8([90, 130])[np.arange(1203) % 2, None], (901, 1203, 3)).copy()
    large_scene = replace(scene, views=(replace(scene.views[2], image=stripes, camera=camera),))
    (image,) = SceneRelighter(large_scene, "physical", SAME_ALBEDO)([LAMP], ambient=0).values()
    light = decode_srgb(image)
    assert image.shape == stripes.shape
    assert light[:, 1::2].mean() / light[:, ::2].mean() == pytest.approx(0.223 / 0.102, rel=0.05)


def test_sun_relights_the_base_without_invented_lamps(scene, relighter):
    image = SceneRelighter(replace(scene, views=scene.views[:1]), "physical", relighter)([], sun=-12)["frame-000000"]
    np.testing.assert_array_equal(image, relighter(scene.views[0].image, -12, lights=0, headlamps=False))


@pytest.mark.parametrize(
    ("light", "is_visible"),
    [
        (PointLight(position=(12, 3, 4), power=300), True),
        (PointLight(position=(10, 0.8, 0.4), power=300), False),
        (SpotLight(position=(12, 3, 4), direction=(-1, 0, 0), power=50), True),
        (AreaLight(position=(12, 3, 4), direction=(0.5, 0, 1), power=50, size=0.2), False),
    ],
)
def test_glow_appears_only_where_the_light_is_visible(light, is_visible):
    images = SceneRelighter(make_scene(RIG), "physical", SAME_ALBEDO)([light], ambient=0)
    for name, camera in RIG.items():
        assert (sample_image(images[name], camera, light.position).min() > 0.9) == is_visible


def test_moving_one_light_renders_only_it_on_the_same_geometry(scene, monkeypatch):
    albedo_calls, loaded_types, load_dict = [], [], mi.load_dict
    relighter = SceneRelighter(scene, "physical", SimpleNamespace(albedo=lambda x: albedo_calls.append(x) or x))
    other, moved = PointLight(position=(5, 0, 3), power=40), replace(LAMP, position=[7, 2, 4])
    expected = SceneRelighter(scene, "physical", SAME_ALBEDO)([moved, other])
    relighter([LAMP, other])
    monkeypatch.setattr(mi, "load_dict", lambda entry: loaded_types.append(entry["type"]) or load_dict(entry))
    np.testing.assert_equal(relighter([moved, other]), expected)
    assert sorted(loaded_types) == ["direct"] * len(ORBIT) + ["perspective"] * len(ORBIT)
    assert len(albedo_calls) == len(ORBIT)


def test_holes_are_filled_only_without_a_sky(scene):
    light = PointLight(position=(8, 0, 6), power=900)
    for has_sky in (True, False):
        relighter = SceneRelighter(replace(make_scene(RIG), has_sky=has_sky), "physical", SAME_ALBEDO)
        assert (relighter.render_lighting_maps([light])["CAM_FRONT"][0].min() > 0.01) != has_sky
    assert relighter.locate_pixel("CAM_FRONT", 82, 20)[0] == pytest.approx(16, abs=2)  # just above the wall


@pytest.mark.parametrize("winding", [1, -1])
@pytest.mark.parametrize(
    ("position", "message"),
    [((8, 0, 0.5), "inside the geometry"), ((3, 3, -0.5), "inside the geometry"), ((8000, 0, 4000), "m outside")],
)
def test_misplaced_light_is_refused_with_either_winding(scene, winding, position, message):
    relighter = SceneRelighter(
        replace(scene, mesh=Mesh(MESH.vertices, MESH.faces[:, ::winding])), "physical", SAME_ALBEDO
    )
    with pytest.raises(HeliosError, match=f"light 2 at .* {message}"):
        relighter([LAMP, PointLight(position=position, power=1)])


def test_locate_pixel_inverts_the_projection(scene_relighter):
    pixel = ORBIT["frame-000001"].project(np.array([7.5, 0.2, 1.2]))[0]
    np.testing.assert_allclose(scene_relighter.locate_pixel("frame-000001", *pixel), (7.5, 0.2, 1.2), atol=1e-3)
    with pytest.raises(HeliosError, match="sky"):
        SceneRelighter(make_scene(RIG), "physical", SAME_ALBEDO).locate_pixel("CAM_FRONT", 159.5, -0.5)


def test_learned_model_replaces_only_the_reflected_light(scene, scene_relighter, monkeypatch):
    def cast_maps(views, lighting_maps, seed):
        return [values / seed for values in lighting_maps]

    monkeypatch.setattr(
        "helios.methods.lume.load_caster", lambda name, device, base: SimpleNamespace(reflect_light=cast_maps)
    )
    images = SceneRelighter(scene, "any", SAME_ALBEDO)([LAMP], ambient=0.2, seed=4)
    for view, lighting_map in zip(scene.views, scene_relighter.render_lighting_maps([LAMP]).values(), strict=True):
        expected = 0.2 * decode_srgb(view.image) + lighting_map / 4
        assert np.quantile(np.abs(decode_srgb(images[view.name]) - expected), 0.95) < 0.01


def test_exposure_is_equalized_before_the_learned_light_is_clipped(scene, monkeypatch):
    def cast_maps(views, lighting_maps, seed):
        return [gain * values for gain, values in zip((1 / 16, 16), lighting_maps, strict=True)]

    monkeypatch.setattr("helios.methods.lume.load_caster", lambda *_: SimpleNamespace(reflect_light=cast_maps))
    relighter = SceneRelighter(replace(scene, views=scene.views[2:4]), "any", SAME_ALBEDO)
    images = relighter([replace(LAMP, power=100)], ambient=0)
    dim, bright = (sample_image(images[view.name], view.camera, (7, 2, 0)) for view in scene.views[2:4])
    assert bright == pytest.approx(dim, rel=0.15)
    assert dim.min() > 0.4


def test_views_with_different_exposures_agree_on_the_added_light(scene):
    exposures = zip(scene.views, (0.6, 1, 1.5, 0.8, 1.2), strict=True)
    views = tuple(replace(view, image=encode_srgb(gain * decode_srgb(view.image))) for view, gain in exposures)
    images = SceneRelighter(replace(scene, views=views), "physical", SAME_ALBEDO)([LAMP], ambient=0)
    lit = np.array([sample_image(images[name], camera, (7, 2, 0)) for name, camera in ORBIT.items()])
    assert lit.std() / lit.mean() < 0.05
