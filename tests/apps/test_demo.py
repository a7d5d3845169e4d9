import base64
import io
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pytest
from conftest import EXAMPLE_IMAGE, has_horizontal_overflow, invoke_cli, run_server
from PIL import Image
from playwright.sync_api import expect

from helios.cli import relight


@pytest.fixture(scope="module")
def server():
    with run_server("helios.cli.demo") as server:
        yield server


@pytest.fixture
def demo(server, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page.goto(server.url)
    expect(page.locator("#relit[src]")).to_be_visible()
    return page


def render_after(page, action):
    """Run `action`, and return the relit preview that follows it."""
    image = page.locator("#relit")
    previous_url = image.get_attribute("src")
    with page.expect_response("**/relight?*", timeout=60_000):
        action()
    expect(image).not_to_have_attribute("src", previous_url)
    script = "async image => (await (await fetch(image.src)).bytes()).toBase64()"
    return Image.open(io.BytesIO(base64.b64decode(image.evaluate(script))))


def upload(page, name, size, **options):
    Image.open(EXAMPLE_IMAGE).resize(size).save(name, **options)
    return render_after(page, lambda: page.locator("#file").set_input_files(name))


def test_demo_listens_on_loopback_only(server):
    listeners = [item.laddr.ip for item in psutil.Process(server.pid).net_connections() if item.status == "LISTEN"]
    assert listeners == ["127.0.0.1"]


def test_demo_starts_with_the_example_and_follows_its_controls(demo):
    expect(demo.get_by_role("heading")).to_contain_text("helios")
    expect(demo.locator("#albedo")).to_have_js_property("naturalWidth", 1280)
    noon, sunset, night = (
        np.mean(render_after(demo, demo.get_by_role("button", name=mark).click)) for mark in ("noon", "sunset", "night")
    )
    assert demo.get_by_label("Altitude slider").input_value() == "-20"
    no_headlamps = np.mean(render_after(demo, demo.get_by_label("Headlamps").uncheck))
    unlit = np.mean(render_after(demo, lambda: demo.get_by_label("Artificial light").fill("0")))
    assert unlit < no_headlamps < night < sunset < noon
    assert np.mean(render_after(demo, lambda: demo.get_by_label("Altitude slider").fill("50"))) > sunset


@pytest.mark.parametrize(("name", "size"), [("café <b>.jpg", (2400, 1800)), ("small.bmp", (96, 54))])
def test_demo_download_equals_the_command_line_output(demo, name, size):
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation
    assert max(upload(demo, name, size, exif=exif).size) == min(size[0], 1920)
    expect(demo.locator("#name")).to_have_text(f"Showing {name}")
    expected = Path(invoke_cli(relight.app, name, "--sun", -12).stdout.strip())
    with demo.expect_download(timeout=60_000) as download:
        demo.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == expected.name.replace("<b>", "_b_")  # Chromium replaces brackets
    actual, reference = Image.open(download.value.path()), Image.open(expected)
    assert (actual.size, actual.format, actual.getexif()) == (size, reference.format, reference.getexif())
    assert np.abs(np.asarray(actual, int) - reference).mean() < 0.1


@pytest.mark.slow
def test_demo_downloads_after_a_server_restart(page):
    with run_server("helios.cli.demo") as server:
        page.goto(server.url)
        expect(page.locator("#relit[src]")).to_be_visible()
    page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("alert")).to_contain_text("not responding")
    with run_server("helios.cli.demo", port=server.port), page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
        assert download.value.suggested_filename == "street_sun-12.jpg"


def test_demo_replaces_the_photo_with_a_dropped_one(demo):
    Image.new("RGB", (60, 40)).save(file := io.BytesIO(), "PNG")
    script = """bytes => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
        return transfer;
    }"""
    event = {"dataTransfer": demo.evaluate_handle(script, list(file.getvalue()))}
    assert render_after(demo, lambda: demo.dispatch_event("#source", "drop", event)).size == (60, 40)


def test_demo_explains_invalid_input_and_recovers(demo):
    demo.get_by_label("Sun's altitude").fill("")
    expect(demo.get_by_role("alert")).to_contain_text("Enter an altitude")
    Path("notes.jpg").write_text("text")
    demo.locator("#file").set_input_files("notes.jpg")
    expect(demo.get_by_role("alert")).to_have_text("not a JPEG, PNG, WebP, TIFF, BMP or HEIC image")
    assert render_after(demo, lambda: demo.get_by_label("Sun's altitude").fill("5")).size == (1280, 720)
    expect(demo.get_by_role("alert")).to_be_empty()


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 750)])
def test_demo_shows_a_portrait_photo_together_with_the_slider(demo, width, height):
    demo.set_viewport_size({"width": width, "height": height})
    upload(demo, "portrait.jpg", (600, 1600))
    for selector in ("#slider", "#relit", "#albedo"):
        expect(demo.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert not has_horizontal_overflow(demo)


def test_demo_variety_and_camera_equal_the_command_line_output(demo):
    previews = [upload(demo, "small.png", (160, 90))]
    previews.append(render_after(demo, lambda: demo.get_by_label("Variety").fill("1")))
    previews.append(render_after(demo, lambda: demo.get_by_label("Seed").fill("5")))
    previews.append(render_after(demo, demo.get_by_label("Night camera").check))
    assert len({preview.tobytes() for preview in previews}) == 4
    with demo.expect_download(timeout=60_000) as download:
        demo.get_by_role("button", name="Download").click()
    invoke_cli(relight.app, "small.png", "--sun", -12, "--variety", 1, "--seed", 5, "--camera", "-o", "expected.png")
    assert np.array_equal(Image.open(download.value.path()), Image.open("expected.png"))


@pytest.mark.slow
def test_demo_keeps_the_photo_and_downloads_with_the_settings_of_the_click(demo):
    upload(demo, "small.png", (96, 54))
    demo.reload()
    expect(demo.locator("#name")).to_have_text("Showing small.png")
    expect(demo.locator("main")).to_have_attribute("aria-busy", "false")
    held = []
    demo.route("**/relight?*", lambda route: held.append(route) if len(held) < 2 else route.continue_())
    with demo.expect_request("**/relight?*"):
        demo.get_by_label("Sun's altitude").fill("-7")
    demo.get_by_role("button", name="Download").dblclick()
    demo.get_by_label("Sun's altitude").fill("20")
    with demo.expect_request("**/relight?*"):
        held[0].continue_()
    expect(demo.get_by_role("status")).to_have_text("Preparing the download…")
    with demo.expect_download() as download:
        held[1].continue_()
    assert download.value.suggested_filename == "small_sun-7.png"


def test_demo_error_names_no_temporary_path(server):
    Image.new("RGB", (16400, 8)).save(file := io.BytesIO(), "PNG")  # wider than WebP allows
    parameters = {"sun": 0, "lights": 1, "headlamps": True, "name": "a.webp"}
    response = httpx2.post(
        f"{server.url}relight", params=parameters, content=file.getvalue(), timeout=60, trust_env=False
    )
    assert response.status_code == 400
    assert response.json()["detail"].startswith("cannot write the image: ")
