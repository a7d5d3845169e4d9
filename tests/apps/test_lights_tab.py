import base64
import io

import numpy as np
import pytest
from conftest import has_horizontal_overflow, run_server
from PIL import Image
from playwright.sync_api import expect

import helios

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with run_server("helios.cli.demo", "--view=front", "--view=above") as server:
        yield server


@pytest.fixture
def tab(server, page):
    page.goto(server.url)
    page.get_by_role("link", name="Lights in 3D").click()
    expect(page.locator("main[aria-busy=false] img[src]")).to_have_count(2)
    return page


def run_and_wait(page, action, endpoint="render"):
    with page.expect_response(f"**/lights/{endpoint}", timeout=60_000):
        action()
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def click_pixel(page, x, y, endpoint="render"):
    image = page.get_by_alt_text("front")
    scale = image.bounding_box()["width"] / 800
    run_and_wait(page, lambda: image.click(position={"x": x * scale, "y": y * scale}), endpoint)


def read_view(page, name):
    encoded = page.get_by_alt_text(name).get_attribute("src").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))), float)


def test_click_places_moves_and_removes_a_light_in_every_view(tab, tmp_path):
    front, above = (view.camera for view in helios.load_scene("example", ["front", "above"]).views)
    points, unlit = np.array([[9, 3, 0], [9, -3, 0]]), read_view(tab, "above")
    columns, rows = above.project(points)[0].astype(int).T
    tab.get_by_label("Height in meters").fill("2")
    click_pixel(tab, *front.project(points[0])[0])
    first, second = (read_view(tab, "above") - unlit)[rows, columns].mean(1)
    assert first > 30 > 5 > second

    tab.get_by_label("moves light 1").check()
    tab.get_by_label("Type").select_option("point")
    click_pixel(tab, *front.project(points[1])[0])
    first, second = (read_view(tab, "above") - unlit)[rows, columns].mean(1)
    assert second > 30 > first
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download").click()
    download.value.save_as(tmp_path / "lights.yaml")
    (light,) = helios.load_lights(tmp_path / "lights.yaml")
    assert isinstance(light, helios.PointLight)
    np.testing.assert_allclose(light.position, (9, -3, 2), atol=0.6)

    run_and_wait(tab, tab.get_by_role("button", name="Remove").click)
    np.testing.assert_array_equal(read_view(tab, "above"), unlit)


def test_click_on_the_sky_shows_the_cause_on_a_narrow_screen(tab):
    tab.set_viewport_size({"width": 390, "height": 800})
    click_pixel(tab, 390, 20, "place")
    expect(tab.get_by_role("alert")).to_contain_text("not the sky")
    assert not has_horizontal_overflow(tab)
