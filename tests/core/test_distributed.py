"""Two CPU processes on the loopback address."""

import json
import os
import subprocess
import sys
import time

import pytest
import torch
from conftest import (
    BIN_DIRECTORY,
    find_free_port,
    invoke_cli,
    launch_distributed,
    make_manifest,
    read_file_tree,
    read_table_rows,
)

from helios.cli.evaluate import app as evaluate
from helios.cli.relight import app as relight
from helios.methods.helios.training.stage import train_stage
from helios.models.checkpoint import read_tensors

pytestmark = pytest.mark.slow

SETTINGS = ["albedo.warm-start.steps=6", "albedo.distil.steps=24", "save_every=4"]
INSTRUMENTED_TRAINING = """import os, sys
from pathlib import Path
from helios.models.checkpoint import write_tensors
from helios.methods.helios.training import labeling, phases, stage

manifest, out, *settings = sys.argv[1:]
rank, write, run_phases = os.environ["RANK"], labeling.write_image, phases.PhaseRunner.run_phases

def write_and_log(path, image):
    with open(f"{out}-labels-{rank}", "a") as log:
        print(path, file=log)
    write(path, image)

def run_and_save_weights(self, *arguments):
    run_phases(self, *arguments)
    write_tensors(Path(f"{out}-weights-{rank}"), self.model.state_dict() | self.discriminator.heads.state_dict())

labeling.write_image, phases.PhaseRunner.run_phases = write_and_log, run_and_save_weights
stage.train_stage("albedo", manifest, out, "smoke", settings)
"""


def wait_for_success(processes):
    return [process.wait(300) for process in processes] == [0, 0]


def test_training_ranks_agree_shard_labels_and_resume_after_kill(manifest, tmp_path):
    def start_training(name):
        return launch_distributed(sys.executable, "-c", INSTRUMENTED_TRAINING, manifest, tmp_path / name, *SETTINGS)

    assert wait_for_success(start_training("uninterrupted"))
    assert (tmp_path / "uninterrupted-weights-0").read_bytes() == (tmp_path / "uninterrupted-weights-1").read_bytes()
    first, second = ((tmp_path / f"uninterrupted-labels-{rank}").read_text().split() for rank in "01")
    assert first and second and len(first + second) == len({*first, *second}) == 2 * 14

    processes = start_training("killed")
    while not list(tmp_path.glob("killed/albedo/distil/sheet-*")) and processes[0].poll() is None:
        time.sleep(0.02)
    for process in processes:
        process.kill()
    assert not wait_for_success(processes) and wait_for_success(start_training("killed"))
    uninterrupted, resumed = (read_tensors(tmp_path / f"{name}-weights-1") for name in ("uninterrupted", "killed"))
    assert all(torch.equal(uninterrupted[name], resumed[name]) for name in uninterrupted)


def test_two_training_processes_equal_gradient_accumulation(manifest, tmp_path):
    settings = ["albedo.warm-start.steps=3", "albedo.distil=false"]
    assert wait_for_success(
        launch_distributed(sys.executable, "-c", INSTRUMENTED_TRAINING, manifest, tmp_path / "two", *settings)
    )
    train_stage("albedo", manifest, tmp_path / "one", "smoke", [*settings, "albedo.warm-start.accumulate=2"])
    one, two = (read_tensors(tmp_path / name / "model.safetensors")["decoder.tail.weight"] for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-5, rtol=0)


def test_torchrun_relights_each_frame_once(manifest, model_directory, tmp_path):
    options = [manifest, "--sun", "-25..-5", "--model", model_directory, "-o"]
    launcher = [
        BIN_DIRECTORY / "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={find_free_port()}",
    ]
    argv = [*launcher, "--no-python", BIN_DIRECTORY / "helios-relight", *options, tmp_path / "two"]
    subprocess.run(argv, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""})
    logs = [
        [json.loads(entry)[0] for entry in log.read_text().splitlines()[1:]] for log in tmp_path.glob("two/*/done-*")
    ]
    logs = [[name for name in log if name.endswith(".jpg")] for log in logs]
    assert list(map(len, logs)) == [7, 7] and len({*logs[0], *logs[1]}) == 14
    invoke_cli(relight, *options, tmp_path / "one")
    assert read_table_rows(tmp_path / "two/manifest.csv") == read_table_rows(tmp_path / "one/manifest.csv")
    assert len(read_file_tree(tmp_path / "two/frames")) == 15


def test_two_evaluation_processes_match_one(model_directory, tmp_path):
    held_out = make_manifest(tmp_path, "val", count=5, first_seed=100)
    for name in ("one", "two"):
        options = ["--data", held_out, "--model", model_directory, "--judges", "light", "--out", tmp_path / name]
        options += ["--cache", tmp_path / "cache"]
        assert (
            invoke_cli(evaluate, *options).exit_code == 0
            if name == "one"
            else wait_for_success(launch_distributed(BIN_DIRECTORY / "helios-eval", *options))
        )
    one, two = (json.loads((tmp_path / name / "results.json").read_text())["to_day"]["rows"] for name in ("one", "two"))
    for key in ("gap_closed", "dinov2_struct", "brightness"):
        assert two[str(model_directory)][key] == pytest.approx(one[str(model_directory)][key], abs=1e-2)
