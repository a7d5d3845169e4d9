"""The installed commands, as separate processes."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import BIN_DIRECTORY, EXAMPLE_IMAGE, REPOSITORY, make_dataset, make_street_image
from PIL import Image

pytestmark = pytest.mark.slow

OFFLINE_SITECUSTOMIZE = """import sys

def reject_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"used the network: {arguments}")

sys.addaudithook(reject_network_access)
"""


@pytest.fixture
def offline_environment(tmp_path):
    """An environment with no cached models, in which any use of the network ends the process."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(OFFLINE_SITECUSTOMIZE)
    return os.environ | {"PYTHONPATH": str(tmp_path / "site"), "HF_HOME": str(tmp_path / "hub")}


def test_commands_train_a_model_that_darkens_and_resume_identically_after_a_kill(tmp_path, offline_environment):
    def start_command(command_line):
        command, *arguments = command_line.split()
        return subprocess.Popen([BIN_DIRECTORY / command, *arguments], cwd=tmp_path, env=offline_environment)

    make_dataset(tmp_path / "frames")
    make_street_image(99)[0].save(tmp_path / "new.png")
    assert start_command("helios-data import folders frames").wait() == 0
    assert start_command("helios-train --stage albedo --config smoke").wait() == 0
    assert start_command("helios-train --stage relight").wait() == 0
    for sun in (30, -20):
        assert start_command(f"helios-relight new.png --sun {sun} --model runs/helios").wait() == 0
    day, night = (np.mean(Image.open(tmp_path / f"new_sun{sun:+}.png")) for sun in (30, -20))
    assert night < 0.5 * day

    process = start_command("helios-train --stage albedo --config smoke --out killed")
    while not list(tmp_path.glob("killed/albedo/distil/*.png")) and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    assert process.wait() != 0
    for stage in ("albedo", "relight"):
        assert start_command(f"helios-train --stage {stage} --out killed").wait() == 0
    assert (tmp_path / "killed/model.safetensors").read_bytes() == (
        tmp_path / "runs/helios/model.safetensors"
    ).read_bytes()


def test_wheel_of_the_working_tree_is_complete_and_relights_offline(tmp_path, offline_environment):
    source, target = tmp_path / "source", tmp_path / "site"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    names = subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0")
    for name in (name for name in names if (REPOSITORY / name).is_file()):  # a stale build/ would enter the wheel
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, source / name)
    install = [BIN_DIRECTORY / "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", target, source], check=True)

    def list_files(root):
        return {path.relative_to(root) for path in root.rglob("*") if path.is_file()}

    presets = {"configs" / path for path in list_files(source / "configs")}
    assert list_files(target / "helios") == list_files(source / "helios") | presets
    shutil.copy(EXAMPLE_IMAGE, tmp_path)
    options = {"cwd": tmp_path, "env": offline_environment, "text": True}
    package_path = subprocess.check_output([sys.executable, "-c", "import helios; print(helios.__file__)"], **options)
    assert Path(package_path.strip()).is_relative_to(target)
    subprocess.check_call([target / "bin" / "helios-relight", "street.jpg", "--sun", "-12"], **options)
    day, night = Image.open(EXAMPLE_IMAGE), Image.open(tmp_path / "street_sun-12.jpg")
    assert night.size == day.size and np.mean(night) < 0.5 * np.mean(day)
