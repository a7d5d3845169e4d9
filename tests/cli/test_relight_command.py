import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_single_line_error, invoke_cli, make_street_image, read_file_tree
from PIL import Image, JpegImagePlugin

from helios.cli.relight import app


@pytest.fixture
def relight(model_directory, tmp_path, monkeypatch):
    """Runs the command in a directory that holds street.jpg, in/a.jpg and in/deep/b.PNG."""
    monkeypatch.chdir(tmp_path)
    Path("in/deep").mkdir(parents=True)
    for seed, name in enumerate(("street.jpg", "in/a.jpg", "in/deep/b.PNG")):
        make_street_image(seed)[0].save(name)
    return lambda *arguments: invoke_cli(app, "--model", model_directory, "--sun", "-12", *arguments)


def test_relight_writes_beside_source_at_quality_95(relight):
    assert relight("street.jpg").stdout == "street_sun-12.jpg\n"
    output = Image.open("street_sun-12.jpg")
    make_street_image(0)[0].save("reference.jpg", quality=95)
    assert output.quantization == Image.open("reference.jpg").quantization
    assert JpegImagePlugin.get_sampling(output) == 0


def test_relight_matches_library(relight, relighter):
    relight("street.jpg", "-o", "new/night.png", "--steps", 4, "--seed", 7)
    assert np.array_equal(Image.open("new/night.png"), relighter(Image.open("street.jpg"), -12, 4, 7))


def test_relight_continues_after_corrupt_file(relight):
    Path("in/0.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:900])
    Path("in/notes.doc").write_text("not an image")
    for output in ("2 written to out, 1 failed", "0 written to out, 1 failed, 2 done earlier"):
        result = relight("in", "-o", "out")
        assert "0.jpg" in assert_single_line_error(result) and "truncated" in result.stderr
        assert output in result.stdout
    assert {name for name in read_file_tree("out") if ".helios" not in name} == {
        "out/a.jpg",
        "out/deep/b.PNG",
        "out/manifest.csv",
        "out/notes.doc",
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.jpg", "missing.jpg: No such file"),
        ("text.jpg", "text.jpg: not a JPEG"),
        ("street.jpg --sun nan", "between -90 and 90"),
        ("street.jpg --sun 90.5", "between -90 and 90"),
        ("street.jpg --steps 3", "trained for 1, 4"),
        ("street.jpg --model nowhere", "no model at nowhere"),
        ("street.jpg --device abacus", "device abacus"),
        ("street.jpg -o night.gif", "suffix"),
        ("street.jpg -o in/../street.jpg", "is a source"),
        ("street.jpg -o link.jpg", "is a source"),
        ("street.jpg -o .", "is a source"),
        ("street.jpg in/a.jpg -o night.png", "need a directory"),
        ("street.jpg --sun dusk", "--sun takes degrees"),
        ("street.jpg --sun -20..-5..0", "--sun takes degrees"),
        ("street.jpg --time 2024-06-21T12:00Z --at 0,0", "either --sun, or --time"),
        ("street.jpg --sun -20..0 --ramp", "is for videos"),
        ("street.jpg --sweep", "one range"),
        ("street.jpg --sweep --sun -9..9 -o street.jpg", "is a source"),
        ("in", "with -o"),
        ("in -o in/night", "outside"),
        ("in -o other", "helios did not write it"),
        ("in other -o out", "would both be written"),
    ],
)
def test_relight_rejects_bad_input_without_writing(relight, arguments, cause):
    Path("text.jpg").write_text("not an image")
    Path("link.jpg").symlink_to("street.jpg")
    Path("other").mkdir()
    make_street_image(9)[0].save("other/a.jpg")
    before = read_file_tree()
    assert cause in assert_single_line_error(relight(*arguments.split()))
    assert read_file_tree() == before


def test_commands_import_without_torch():
    code = "import sys, helios.cli.demo, helios.cli.export, helios.cli.data, helios.cli.evaluate"
    code += ", helios.cli.relight, helios.cli.train; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in loaded and "torch" not in loaded


def test_time_option_requires_zone(model_directory, relight):
    def at(time):
        return invoke_cli(app, "street.jpg", "--model", model_directory, "--time", time, "--at", "1.2882,103.7848")

    assert at("2018-11-14T19:10+08:00").stdout == "street_sun-5.34.jpg\n"
    assert "no time zone" in assert_single_line_error(at("2018-11-14T19:10"))


def test_keep_mask_preserves_pixels(relight):
    mask = Image.new("L", (96, 54))
    mask.paste(255, (0, 40, 30, 54))
    mask.save("mask.png")
    relight("street.jpg", "--keep", "mask.png", "-o", "night.png")
    same = (np.asarray(Image.open("night.png")) == np.asarray(Image.open("street.jpg"))).all(2)
    assert same[40:, :30].all() and same.mean() < 0.1
    mask.resize((48, 27)).save("mask.png")
    assert "the --keep mask is 48×27" in assert_single_line_error(relight("street.jpg", "--keep", "mask.png"))
