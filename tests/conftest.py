import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from helios import Relighter
from helios.cli.relight import app as relight_app
from helios.data.importing import import_dataset
from helios.data.table import read_table
from helios.methods.helios.model import HeliosModel
from helios.methods.helios.training.config import load_config
from helios.models.checkpoint import save_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=60_000)

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its latest version
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import onnxruntime themselves

BIN_DIRECTORY = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[1]
FIXTURES = REPOSITORY / "tests" / "fixtures"
EXAMPLE_IMAGE = REPOSITORY / "examples" / "street.jpg"


def make_street_image(seed, lighting="day", size=(96, 54)):
    """Return an image of a sky, a road, a few buildings and one car, and the car's box."""
    rng = np.random.default_rng(seed)
    width, height = size
    image = Image.new("RGB", size, (110, 110, 115))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, width, height // 2), (150, 190, 240))
    for left in rng.uniform(0, width, 4):
        draw.rectangle((left, rng.uniform(0.1, 0.4) * height, left + width / 8, height / 2), (150, 110, 90))
    left = int(rng.uniform(0.1, 0.6) * width)
    box = (left, height // 2, left + width // 4, 3 * height // 4)
    draw.rectangle(box, tuple(rng.integers(0, 255, 3).tolist()))
    pixels = np.asarray(image) * {"day": 1, "dusk": 0.35, "night": 0.15}[lighting] + rng.normal(
        0, 2, (height, width, 3)
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), box


def make_dataset(root, count=6, first_seed=0):
    """Write day/, night/ and dusk/, with labels.json in BDD100K's format."""
    records = []
    for lighting, time_of_day, frame_count in (
        ("day", "daytime", count),
        ("night", "night", count),
        ("dusk", "dawn/dusk", 2),
    ):
        (root / lighting).mkdir(parents=True)
        for _ in range(frame_count):
            seed = first_seed + len(records)
            image, box = make_street_image(seed, lighting)
            name = f"{seed:08x}-00000000.jpg"
            image.save(root / lighting / name, quality=95)
            car = {"category": "car", "box2d": dict(zip(("x1", "y1", "x2", "y2"), box, strict=True))}
            records.append({"name": name, "attributes": {"timeofday": time_of_day}, "labels": [car]})
    (root / "labels.json").write_text(json.dumps(records))
    return root


def make_manifest(root, split, **options):
    import_dataset("bdd100k", make_dataset(root / "frames", **options), root / "manifest.csv", split)
    return root / "manifest.csv"


def make_tiny_model(*overrides):
    """Return a model with random weights throughout, including the layers that start at zero."""
    torch.manual_seed(0)
    model = HeliosModel(load_config("smoke", overrides).model).eval()
    model.decoder.tail.reset_parameters()
    return model


def invoke_cli(app, *arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_server(module, *arguments, port=None):
    """Run the command in `module` until the block ends, then kill it. Yield its `url`, `port` and `pid`."""
    port = port or find_free_port()
    argv = [sys.executable, "-c", f"from {module} import app; app()", *map(str, arguments), f"--port={port}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().removeprefix("serving on ").strip()
            assert url == f"http://127.0.0.1:{port}/"
            yield SimpleNamespace(url=url, port=port, pid=process.pid)
        finally:
            process.kill()


def launch_distributed(command, *arguments):
    """Start two CPU processes on the loopback address, with the variables that torchrun would set."""
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    environment |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    argv = [str(part) for part in (command, *arguments)]
    return [subprocess.Popen(argv, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]


def read_file_tree(directory="."):
    return {file.as_posix(): file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def read_table_rows(table):
    return [row for _, row in read_table(Path(table), ["image"])]


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def assert_single_line_error(result):
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return make_manifest(tmp_path_factory.mktemp("train"), "train")


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("model"), make_tiny_model("model.steps=[1, 4]")
    save_model(directory, model.config, model.state_dict())
    return directory


@pytest.fixture(scope="session")
def relighter(model_directory):
    return Relighter(model_directory, "cpu")


@pytest.fixture
def page():
    """A page in headless Chromium. The test fails on a script error, a dialog or a request to another host."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser, events = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        page = browser.new_context(viewport={"width": 1280, "height": 720}).new_page()
        page.on("pageerror", events.append)
        page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.dismiss())
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: events.append(route) or route.abort())
        yield page
    assert not events


@pytest.fixture(scope="session")
def real_data():
    if "HELIOS_TEST_DATA" not in os.environ:
        pytest.skip("HELIOS_TEST_DATA is not set")
    return Path(os.environ["HELIOS_TEST_DATA"])


@pytest.fixture
def relight(model_directory, tmp_path, monkeypatch):
    """Run `helios-relight --sun -20` with a tiny model, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda line, *more: invoke_cli(relight_app, "--model", model_directory, "--sun", "-20", *line.split(), *more)


@pytest.fixture
def blacken_left_half(monkeypatch):
    def relight_images(self, images, sun, **options):
        return images * (np.arange(images.shape[2]) >= images.shape[2] // 2)[:, None].astype(np.uint8)

    monkeypatch.setattr(Relighter, "__call__", relight_images)


@pytest.fixture(scope="session")
def rendered_scenes(tmp_path_factory):
    """A directory from `helios-data render`, with two training scenes and one held-out scene at 48×32."""
    from helios.cli.data import app

    directory = tmp_path_factory.mktemp("scenes")
    for split, count in (("train", 2), ("val", 1)):
        assert invoke_cli(app, "render", directory, "--split", split, "--count", count, "--size", 48, 32).exit_code == 0
    return directory
