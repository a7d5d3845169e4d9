import base64
import io
import zipfile

import numpy as np
import pytest
import yaml
from conftest import has_horizontal_overflow, invoke_cli, run_server
from PIL import Image
from playwright.sync_api import expect
from sample_scenes import RIG, write_textured_mesh_scene

import helios
from helios.cli import cast

pytestmark = pytest.mark.slow

LEFT, RIGHT = np.array([6, 2.5, 0]), np.array([6, -2.5, 0])
SKY_PIXEL = (80, 5)


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    return write_textured_mesh_scene(tmp_path_factory.mktemp("scene"), RIG)


@pytest.fixture(scope="module")
def server(scene_directory):
    with run_server("helios.cli.demo", "--scene", scene_directory) as server:
        yield server


@pytest.fixture
def tab(server, page):
    page.goto(f"{server.url}lights")
    wait_until_idle(page)
    return page


def wait_until_idle(page):
    expect(page.locator("main[aria-busy=false] img[src]")).to_have_count(2)


def to_screen(page, target):
    """Return the page coordinates of a pixel, or of a world point, in the front view."""
    pixel = RIG["CAM_FRONT"].project(target)[0] if len(target) == 3 else np.array(target)
    box = page.get_by_alt_text("CAM_FRONT").bounding_box()
    return ((box["x"], box["y"]) + (pixel + 0.5) * box["width"] / 160).tolist()


def add_light(page, target, **options):
    page.mouse.click(*to_screen(page, target), **options)
    wait_until_idle(page)


def drag_marker(page, number, target):
    page.get_by_label(f"Light {number} in CAM_FRONT").hover()
    page.mouse.down()
    page.mouse.move(*to_screen(page, target), steps=3)
    page.mouse.up()
    wait_until_idle(page)


def measure_brightness(page, name, point):
    encoded = page.get_by_alt_text(name).get_attribute("src").partition(",")[2]
    column, row = RIG[name].project(point)[0].astype(int)
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))[row, column].mean()


def download_file(page, button_name):
    with page.expect_download(timeout=60_000) as download:
        page.get_by_role("button", name=button_name).click()
    return download.value.path()


def download_lights(page):
    return yaml.safe_load(download_file(page, "lights.yaml").read_text())["lights"]


def test_lights_are_added_edited_selected_dragged_and_removed(tab):
    unlit = measure_brightness(tab, "CAM_LEFT", LEFT)
    tab.get_by_label("Type").select_option("spot")
    tab.get_by_label("Height in meters").fill("2")
    add_light(tab, LEFT, click_count=2)
    assert measure_brightness(tab, "CAM_LEFT", LEFT) > unlit + 30
    expect(tab.get_by_label("Light 1 in CAM_LEFT")).to_be_visible()
    tab.get_by_label("Color").fill("#00ff00")
    tab.get_by_label("Power").fill("33")
    add_light(tab, np.array([12, 4, 0]))
    tab.get_by_label("Type").select_option("tail_lights")
    wait_until_idle(tab)
    tab.get_by_label("Light 1 in CAM_LEFT").click()
    values = [tab.get_by_label(name).input_value() for name in ("Type", "Height in meters", "Power", "Color")]
    assert values == ["spot", "2", "33", "#00ff00"]

    tab.get_by_label("Selected light").select_option(index=2)
    drag_marker(tab, 1, RIGHT)
    first, second = download_lights(tab)
    np.testing.assert_allclose(first["position"], (6, -2.5, 2), atol=0.15)
    assert (first["type"], first["power"], first["color"], second["type"]) == ("spot", 33, "#00ff00", "tail_lights")
    tab.get_by_role("button", name="Remove").dblclick()
    assert download_lights(tab) == [second]


def test_saved_file_reproduces_the_views_and_survives_a_reload(tab, scene_directory, tmp_path):
    add_light(tab, LEFT)
    tab.get_by_label("Ambient").fill("0.5")
    saved, archive = download_file(tab, "lights.yaml"), zipfile.ZipFile(download_file(tab, "relit views"))
    assert invoke_cli(cast.app, scene_directory, "--lights", saved, "-o", tmp_path).exit_code == 0
    for name in RIG:
        np.testing.assert_array_equal(Image.open(archive.open(f"{name}.png")), Image.open(tmp_path / f"{name}.png"))
    tab.reload()
    wait_until_idle(tab)
    assert download_file(tab, "lights.yaml").read_text() == saved.read_text()


def test_loaded_file_replaces_the_lights_and_can_be_edited(tab, tmp_path):
    (path := tmp_path / "<b>.yaml").write_text("lights: []\nlights: []")
    tab.get_by_label("Load a lights file").set_input_files(path)
    expect(tab.get_by_role("alert")).to_have_text("<b>.yaml: line 2: the key lights is repeated")
    path.write_text("sun: -5\nlights: [{type: point, position: [6, 2.5, 3], power: 50, size: 0.1}]")
    tab.get_by_label("Load a lights file").set_input_files(path)
    tab.get_by_label("Light 1 in CAM_FRONT").click()
    expect(tab.get_by_label("Sun's altitude")).to_have_value("-5")
    expect(tab.get_by_label("Height in meters")).to_have_value("3")
    tab.get_by_label("Height in meters").fill("1.5")
    assert helios.load_lights(download_file(tab, "lights.yaml")) == [
        helios.PointLight(position=(6, 2.5, 1.5), power=50, size=0.1)
    ]


def test_actions_during_a_render_keep_their_settings_and_share_one_render(tab):
    held = []
    tab.route("**/lights/render?*", lambda route: held.append(route) if not held else held.append(route.continue_()))
    with tab.expect_request("**/lights/render?*"):
        tab.mouse.click(*to_screen(tab, LEFT))
    for _ in range(10):
        tab.get_by_label("Power").press("ArrowUp")
    with tab.expect_download() as download:
        tab.get_by_role("button", name="lights.yaml").click()
        tab.get_by_label("Power").fill("5")
        held[0].continue_()
    wait_until_idle(tab)
    assert [light.power for light in helios.load_lights(download.value.path())] == [810]
    assert len(held) == 2


def test_sky_is_refused_in_view_on_a_narrow_screen_unless_it_is_a_lamp_head(tab):
    tab.set_viewport_size({"width": 390, "height": 700})
    add_light(tab, SKY_PIXEL)
    expect(tab.get_by_role("alert")).to_contain_text("not the sky")
    expect(tab.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert not has_horizontal_overflow(tab)
    add_light(tab, LEFT)
    drag_marker(tab, 1, SKY_PIXEL)
    tab.get_by_label("Selected light").select_option("New light")
    tab.get_by_label("The marker is at").select_option("head")
    add_light(tab, SKY_PIXEL)
    first, second = (np.array(light["position"]) for light in download_lights(tab))
    np.testing.assert_allclose(first, (6, 2.5, 6), atol=0.15)
    np.testing.assert_allclose([*RIG["CAM_FRONT"].project(second)[0], second[2]], [*SKY_PIXEL, 6], atol=0.6)
