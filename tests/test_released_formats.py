"""What each release stored still opens and resumes. The scripts in fixtures/ describe the archives."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from conftest import FIXTURES, assert_single_line_error, invoke_cli, read_table_rows
from PIL import Image

from helios import Relighter
from helios.cli import relight, train
from helios.data.boxes import load_boxes
from helios.data.manifest import read_manifest

RELIGHT_ARGUMENTS = ["data/frames", "--only", "day", "--sun", "-25..-5", "--model", "model", "-o", "output"]


@pytest.fixture(autouse=True)
def extract_release(tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / "release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    create_model = timm.create_model

    def create_seeded_model(*args, **kwargs):
        """Give the frozen networks, which a run does not store, the weights that they had in 0.2.0."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return create_model(*args, **kwargs)

    monkeypatch.setattr(timm, "create_model", create_seeded_model)


def run_stage(stage, run_directory, *arguments):
    return invoke_cli(train.app, "--stage", stage, "--data", "data/manifest.csv", "--out", run_directory, *arguments)


def get_mtimes(directory, *patterns):
    return {path: path.stat().st_mtime_ns for pattern in patterns for path in Path(directory).glob(pattern)}


def assert_unmodified(mtimes, expected_count):
    assert len(mtimes) == expected_count
    assert {path: path.stat().st_mtime_ns for path in mtimes} == mtimes


def compute_pixel_error(image, expected_path):
    return np.abs(np.asarray(image, int) - np.asarray(Image.open(expected_path), int))


def compute_model_distance(first, second):
    """Return the mean absolute difference between two models' outputs, which is independent of state-dict keys."""
    images, altitudes = [np.asarray(Image.open("pictures/source.png")) / 255] * 2, [30, -20]
    return np.abs(np.subtract(*(Relighter(model, "cpu")(images, altitudes) for model in (first, second)))).mean()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("noon", {"sun": 30}),
        ("dusk", {"sun": -3}),
        ("night", {"sun": -20}),
        ("unlit", {"sun": -20, "lights": 0.3, "headlamps": False}),
        ("four-steps", {"sun": -12, "steps": 4, "seed": 7}),
    ],
)
def test_model_reproduces_its_outputs(name, options):
    output = Relighter("model", "cpu")(Image.open("pictures/source.png"), **options)
    error = compute_pixel_error(output, f"pictures/{name}.png")
    assert error.max() <= 1 and error.mean() < 0.02


def test_model_reproduces_its_albedo():
    albedo = Relighter("model", "cpu").albedo(Image.open("pictures/source.png"))
    assert compute_pixel_error(albedo, "pictures/albedo.png").max() <= 1


@pytest.mark.parametrize("stage", ["albedo", "relight"])
def test_finished_run_is_not_trained_again(stage):
    mtimes = get_mtimes("finished", "model.safetensors", "*/state.safetensors")
    assert "already finished" in run_stage(stage, "finished").stdout
    assert_unmodified(mtimes, 3)


def test_finished_run_initializes_a_new_run():
    Path("config.yaml").write_text(Path("config.yaml").read_text().replace("{steps: 2}", "{steps: 1}"))
    assert run_stage("relight", "new", "--init", "finished", "--config", "config.yaml").exit_code == 0
    assert 0 < compute_model_distance("new", "finished") < 0.1 * compute_model_distance("model", "finished")


def test_interrupted_training_resumes_to_the_uninterrupted_weights():
    mtimes = get_mtimes("stopped-training/albedo", "teacher/*.png", "warm-start/*.png", "distil/*.png")
    initial_distance = compute_model_distance("stopped-training", "albedo-stage")
    assert "resuming" in run_stage("albedo", "stopped-training").stdout
    assert_unmodified(mtimes, 14 + 2)
    assert compute_model_distance("stopped-training", "albedo-stage") < 0.02 * initial_distance


def test_interrupted_labeling_keeps_its_labels_and_continues_to_the_relight_stage():
    mtimes = get_mtimes("stopped-labeling/albedo", "relabel/*.png")
    assert run_stage("albedo", "stopped-labeling").exit_code == 0
    assert_unmodified(mtimes, 8)
    for expected_path in Path("finished/albedo/relabel").glob("*.png"):
        label = Image.open(Path("stopped-labeling/albedo/relabel", expected_path.name))
        assert compute_pixel_error(label, expected_path).max() <= 1
    initial_distance = compute_model_distance("stopped-labeling", "finished")
    assert run_stage("relight", "stopped-labeling").exit_code == 0
    assert compute_model_distance("stopped-labeling", "finished") < 0.1 * initial_distance


def test_interrupted_run_rejects_a_changed_config():
    result = run_stage("albedo", "stopped-training", "--set", "albedo.distil.steps=9")
    assert "albedo.distil.steps" in assert_single_line_error(result)


def test_output_directory_resumes_without_rewriting_finished_frames():
    mtimes = get_mtimes("output", "day/*.jpg")
    assert "3 written to output, 0 failed, 3 done earlier" in invoke_cli(relight.app, *RELIGHT_ARGUMENTS).stdout
    assert_unmodified(mtimes, 3)
    rows, expected_rows = (read_table_rows(f"{name}/manifest.csv") for name in ("output", "output-complete"))
    assert len(rows) == 6
    for row, expected_row in zip(rows, expected_rows, strict=True):
        assert row.items() >= expected_row.items()
        error = compute_pixel_error(Image.open(Path("output", row["image"])), Path("output-complete", row["image"]))
        assert error.mean() < 0.5  # JPEG spreads a rounding difference over its block


def test_output_directory_of_the_former_default_model_is_finished_by_that_model():
    arguments = ["data/frames/day", "--sun", -20, "-o", "former"]
    invoke_cli(relight.app, *arguments, "--model", "compact-0.2.0")
    path = min(Path("former").glob("*.jpg"))
    expected = path.read_bytes()
    path.unlink()
    assert "1 written to former, 0 failed" in invoke_cli(relight.app, *arguments).stdout
    assert path.read_bytes() == expected
    assert "weights was" in assert_single_line_error(invoke_cli(relight.app, *arguments, "--model", "compact"))


def test_output_directory_rejects_changed_settings():
    assert "lights" in assert_single_line_error(invoke_cli(relight.app, *RELIGHT_ARGUMENTS, "--lights", 0.5))


def test_finished_output_directory_updates_its_labels_unless_they_were_edited():
    arguments = [*RELIGHT_ARGUMENTS[:-1], "output-complete"]
    shutil.copytree("output-complete", "edited")
    Path("edited/labels.json").write_text("[]")
    Path("data/frames/day/00000005-00000000.jpg").unlink()
    assert (
        "0 written to output-complete, 0 failed, 5 done earlier"
        in invoke_cli(relight.app, *arguments, "--prune").stdout
    )
    assert len(read_table_rows("output-complete/manifest.csv")) == len(list(Path("output-complete/day").iterdir())) == 5
    assert "00000005" not in Path("output-complete/labels.json").read_text()
    assert "labels.json was edited" in assert_single_line_error(
        invoke_cli(relight.app, *arguments[:-1], "edited", "--prune")
    )
    assert Path("edited/labels.json").read_text() == "[]"


def extract_outputs():
    """fixtures/write_release_outputs.py describes the archive."""
    with tarfile.open(FIXTURES / "release-outputs.tar.xz") as archive:
        archive.extractall(filter="data")


def relight_coco(output_directory, *arguments):
    return invoke_cli(relight.app, "coco", "--sun", "-20,-5", "--model", "model", "-o", output_directory, *arguments)


@pytest.mark.parametrize(
    ("output_directory", "arguments"), [("coco-0.2.0", []), ("coco-0.3.0", []), ("combined-0.3.0", ["--combine"])]
)
def test_finished_coco_directory_opens_and_learns_its_sources(output_directory, arguments):
    extract_outputs()
    mtimes = get_mtimes(output_directory, "**/*.jpg")
    for _ in range(2):
        result = relight_coco(output_directory, *arguments)
        assert "0 failed, 4 done earlier" in result.stdout and "stale" not in result.stdout
    assert_unmodified(mtimes, 6 if arguments else 4)
    assert all(len(boxes) == 1 for boxes in load_boxes(read_manifest(Path(output_directory, "manifest.csv"))))
    Path("coco/train/1.jpg").touch()
    assert "0 failed, 2 done earlier" in relight_coco(output_directory, *arguments).stdout


@pytest.mark.parametrize("output_directory", ["coco-0.2.0", "coco-0.3.0"])
def test_released_result_of_another_source_is_kept(output_directory):
    extract_outputs()
    mtimes = get_mtimes(output_directory, "**/*.jpg")
    Image.open("coco/train/1.jpg").rotate(180).save("coco/train/1.jpg")
    assert relight_coco(output_directory).stderr.count("--prune") == 2
    assert_unmodified(mtimes, 4)


def test_cvat_directory_from_before_its_boxes_were_read_gets_its_entries():
    extract_outputs()
    result = invoke_cli(relight.app, "cvat", "--sun", "-20", "--model", "model", "--combine", "-o", "cvat-0.3.0")
    assert result.exit_code == 0
    assert [len(boxes) for boxes in load_boxes(read_manifest(Path("cvat-0.3.0/manifest.csv")))] == [1, 1]
