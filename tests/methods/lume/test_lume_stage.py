"""`helios-train --stage palette` and `--stage casting`, on a narrow compact model."""

import itertools
import shutil

import pytest
import torch
from conftest import assert_single_line_error, invoke_cli, read_file_tree
from safetensors.torch import load_file

from helios.cli.train import app
from helios.methods.lume import load_caster
from helios.training.optimizer import TrainingOptimizer

SETTINGS = ["model={size: [48, 32], width: 8}", "save_every=2", "palette={steps: 2, batch_size: 1}"]


@pytest.fixture(scope="module")
def train_stage(rendered_scenes):
    def invoke_stage(stage, run, *arguments, data=rendered_scenes):
        settings = (f"--set={value}" for value in [*SETTINGS, "casting={steps: 4, batch_size: 1}"])
        return invoke_cli(app, "--stage", stage, "--data", data, "--out", run, *settings, *arguments)

    return invoke_stage


@pytest.fixture(scope="module")
def palette_run(train_stage, tmp_path_factory):
    run = tmp_path_factory.mktemp("palette")
    assert train_stage("palette", run).exit_code == 0
    return run


def test_casting_keeps_the_palette_network_and_resumes_exactly(train_stage, palette_run, tmp_path, monkeypatch):
    whole, resumed = (shutil.copytree(palette_run, tmp_path / name) for name in ("whole", "resumed"))
    assert train_stage("casting", whole).exit_code == 0
    calls, step = itertools.count(1), TrainingOptimizer.step

    def step_or_interrupt(self):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(TrainingOptimizer, "step", step_or_interrupt)
    assert train_stage("casting", resumed).exit_code != 0
    assert "resuming" in train_stage("casting", resumed).stdout
    assert next(calls) == 4 + 2 + 1
    assert "already finished" in train_stage("casting", resumed).stdout
    before, expected, actual = (load_file(run / "model.safetensors") for run in (palette_run, whole, resumed))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert {key.split(".")[0] for key in before if not before[key].equal(expected[key])} == {"casting"}
    assert before["palette.head.weight"].any()


@pytest.mark.parametrize("ablation", ["palette", "multi_view"])
def test_ablation_trains_and_loads(train_stage, palette_run, tmp_path, ablation):
    init = ["--init", palette_run] if ablation == "multi_view" else []
    assert train_stage("casting", tmp_path, f"--set=model.{ablation}=false", *init).exit_code == 0
    assert not getattr(load_caster(tmp_path).model.config, ablation)


@pytest.mark.parametrize(
    ("stage", "arguments", "cause"),
    [
        ("casting", [], "no finished palette stage"),
        ("palette", ["--set=model.palette=false"], "no palette stage"),
        ("palette", ["--set=model.size=[96, 64]"], "rendered at 48×32"),
        ("palette", ["--set=palette.stpes=1"], "stpes: unknown key"),
        ("palette", ["--config=compact"], "is a config of HELIOS"),
        ("palette", ["--config=lume-paper"], "--set model.base="),
        ("palette", ["--data=absent"], "helios-data render absent"),
        ("palette", ["--init=absent"], "no Lume-Palette model at absent"),
        ("palette", ["--critic=file"], "only to albedo and relight"),
    ],
)
def test_bad_arguments_get_one_line_and_start_no_run(train_stage, tmp_path, stage, arguments, cause):
    assert cause in assert_single_line_error(train_stage(stage, tmp_path, *arguments))
    assert not list(tmp_path.iterdir())


def test_changed_settings_and_other_models_are_not_overwritten(train_stage, palette_run, model_directory):
    for stage, run, argument, cause in [
        ("palette", palette_run, "--set=seed=1", "seed was 0, now 1"),
        ("casting", palette_run, "--set=model.multi_view=false", "multi_view was True"),
        ("casting", palette_run, "--init=lume-compact", "its own palette stage"),
        ("palette", model_directory, "--set=seed=0", "holds another model"),
    ]:
        before = read_file_tree(run)
        assert cause in assert_single_line_error(train_stage(stage, run, argument))
        assert read_file_tree(run) == before
