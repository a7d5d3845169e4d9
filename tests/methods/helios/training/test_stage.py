import json
import re
import shutil

import pytest
import torch
from conftest import FIXTURES, assert_single_line_error, invoke_cli, make_manifest, make_street_image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helios import HeliosError, Relighter
from helios.cli.train import app
from helios.data.manifest import read_manifest
from helios.data.table import read_table
from helios.media.images import load_image
from helios.media.tensors import from_pil
from helios.methods.helios.model import load_model
from helios.methods.helios.training import samples
from helios.methods.helios.training.config import load_config
from helios.methods.helios.training.dataset import load_readable
from helios.methods.helios.training.objective import HeliosLoss
from helios.methods.helios.training.provenance import find_training_overlap
from helios.methods.helios.training.resident_dataset import load_resident_frames
from helios.methods.helios.training.samples import Sample, load_sample
from helios.methods.helios.training.stage import train_stage
from helios.models.checkpoint import read_tensors
from helios.models.ops import normalize_image
from helios.training.config import list_presets, read_config_values
from helios.training.optimizer import TrainingOptimizer
from helios.training.run import RunDirectory

SHORT_RUN = ["albedo.warm-start.steps=3", "albedo.distil.steps=5", "relight.relight.steps=3", "save_every=2"]


def read_weights(run):
    return read_tensors(run / "model.safetensors") | read_tensors(run / "critic.safetensors")


def find_changed_parts(before, after):
    """Return the parts whose weights differ."""
    names = (name.removeprefix("denoiser.") for name in before if not torch.equal(before[name], after[name]))
    return {name.split(".")[0] for name in names}


@pytest.fixture(scope="module")
def albedo_run(manifest, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    train_stage("albedo", manifest, run, "smoke", SHORT_RUN)
    return run


@pytest.fixture
def run(albedo_run, tmp_path):
    return shutil.copytree(albedo_run, tmp_path / "run")


def interrupt_at_step(monkeypatch, call):
    step, calls = TrainingOptimizer.step, iter(range(1, 10_000))

    def step_or_interrupt(self):
        if next(calls) == call:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(TrainingOptimizer, "step", step_or_interrupt)


@pytest.mark.parametrize("name", [name for name in list_presets() if not name.startswith(("lume-", "objects"))])
def test_preset_is_valid(name):
    required = {"paper": ["model.base=a/b", "teacher=marigold:c/d"], "distilled": ["albedo.start.distil_from=run"]}
    config = load_config(name, required.get(name, []))
    assert load_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("sede=1", "sede: unknown key"),
        ("albedo.distil.additions.critik=1", "critik: unknown key"),
        ("albedo.distill.steps=1", "albedo.distill: unknown key"),
        ("albedo.distil.steps=many", "integer"),
        ("model.size=[100, 50]", "multiple of 16"),
        ("relight.relight.parts=[estimator]", "frozen"),
        ("albedo.relabel.by=teacher", "must end by labeling"),
        ("albedo.distil=", "albedo.distil"),
        ("seed", "key=value"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_load_config_names_invalid_key(override, cause):
    with pytest.raises(HeliosError, match=cause):
        load_config("compact", [override])


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("sede", "seed"),
        ("darkest_day", "data.darkest_day"),
        ("model.sun.hastn", "model.sun.hasten"),
        ("albedo.distill.steps", "albedo.distil"),
        ("albedo.distil.step", "albedo.distil.steps"),
        ("albedo.distil.additions.critik", "albedo.distil.additions.critic"),
    ],
)
def test_load_config_suggests_the_nearest_key(key, suggestion):
    with pytest.raises(HeliosError, match=rf"unknown key.* \(did you mean {suggestion}\?\)") as error:
        load_config("compact", [f"{key}=1"])
    assert key.startswith(str(error.value).split(": ")[1])


def test_load_config_extends_preset_and_overrides_one_phase(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: compact\nalbedo: {distil: {learning_rate: 1e-4}}")
    config = load_config(str(tmp_path / "mine.yaml"), ["albedo.distil.additions.critic=0"])
    assert (config.albedo["distil"].learning_rate, config.albedo["distil"].additions.critic) == (1e-4, 0)
    assert "refine" in config.albedo and "refine" not in load_config("compact", ["albedo.refine=false"]).albedo
    assert config.relight == load_config("compact").relight


def test_albedo_stage_relabels_every_frame_with_final_estimator(albedo_run, manifest):
    model, index = load_model(albedo_run), albedo_run / "albedo" / "relabel" / "index.csv"
    for frame, (_, row) in zip(read_manifest(manifest), read_table(index, ["image"]), strict=True):
        assert frame.image.samefile(index.parent / row["image"])
        image, _ = load_sample(Sample(frame.image, 0, False), model.config.size)
        label = index.parent / row["albedo"]
        assert (
            model.predict_albedo(normalize_image(image[None])) - from_pil(load_image(label).oriented_rgb) / 255
        ).abs().max() < 0.003


def test_run_has_loss_curves_and_previews(albedo_run):
    phase = albedo_run / "albedo" / "distil"
    assert {"loss/cycle", "loss/critic_error"} < set(EventAccumulator(str(phase)).Reload().Tags()["scalars"])
    assert load_image(phase / "sheet-0000005.png").oriented_rgb.size == (8 * 64, 8 * 32)


def test_relight_stage_keeps_run_config_and_freezes_estimator(run, manifest):
    before = read_tensors(run / "model.safetensors")
    assert invoke_cli(app, "--stage", "relight", "--data", manifest, "--out", run).exit_code == 0
    assert find_changed_parts(before, read_weights(run)) == {"lighting_embedding", "unet", "controlnet", "decoder"}


def test_relight_stage_trains_on_stored_labels(run, manifest, tmp_path):
    other = shutil.copytree(run, tmp_path / "other")
    shutil.copytree(other / "albedo" / "teacher", other / "albedo" / "relabel", dirs_exist_ok=True)
    for directory in (run, other):
        train_stage("relight", manifest, directory)
    assert "controlnet" in find_changed_parts(read_weights(run), read_weights(other))


@pytest.mark.parametrize("call", [1, 3, 4, 7])
def test_interrupted_stage_resumes_to_same_weights(albedo_run, manifest, tmp_path, monkeypatch, call):
    interrupt_at_step(monkeypatch, call)
    with pytest.raises(KeyboardInterrupt):
        train_stage("albedo", manifest, tmp_path, "smoke", SHORT_RUN)
    train_stage("albedo", manifest, tmp_path, overrides=["save_every=3"])
    assert not find_changed_parts(read_weights(albedo_run), read_weights(tmp_path))


def test_finished_stage_reports_completion(run, manifest):
    assert "already finished" in invoke_cli(app, "--stage", "albedo", "--data", manifest, "--out", run).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--stage albedo --set albedo.distil.steps=6", "albedo.distil.steps was 5, now 6"),
        ("--stage relight --set model.decoder_width=4", "model.decoder_width was 8, now 4"),
        ("--stage albedo --init bundled", "did not start from bundled"),
        ("--stage relight --init bundled", "its own albedo stage"),
        ("--stage albedo --config nothing", "neither a config file nor a preset"),
        ("--stage albedo --data nothing.csv", "no manifest at"),
    ],
)
def test_stage_rejects_changed_arguments(run, manifest, arguments, cause):
    assert cause in assert_single_line_error(invoke_cli(app, "--data", manifest, "--out", run, *arguments.split()))


@pytest.mark.parametrize("stage", ["albedo", "relight"])
def test_stage_rejects_changed_manifest(run, manifest, tmp_path, stage):
    copy = shutil.copytree(manifest.parent, tmp_path / "data") / manifest.name
    copy.write_text("".join(manifest.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(HeliosError, match="manifest or its frames have changed"):
        train_stage(stage, copy, run)


def test_stage_rejects_second_process(run, manifest):
    with RunDirectory(run).acquire_lock(), pytest.raises(HeliosError, match="another process"):
        train_stage("relight", manifest, run)


def test_stage_never_overwrites_model_directory(model_directory, manifest):
    with pytest.raises(HeliosError, match="holds a model"):
        train_stage("albedo", manifest, model_directory, "smoke")


def test_relight_stage_requires_albedo_stage_or_init(albedo_run, manifest, tmp_path):
    with pytest.raises(HeliosError, match="run --stage albedo first"):
        train_stage("relight", manifest, tmp_path, "smoke")
    train_stage(
        "relight", manifest, tmp_path, "smoke", [*SHORT_RUN, "relight.relight.parts=[decoder]"], init=str(albedo_run)
    )
    assert find_changed_parts(read_tensors(albedo_run / "model.safetensors"), read_weights(tmp_path)) == {"decoder"}


def test_stage_names_skipped_frames_and_the_keys_that_admit_them(tmp_path):
    manifest, lines = make_manifest(tmp_path, "train"), []
    frames = read_manifest(manifest)
    frames[0].image.write_text("not an image")
    make_street_image(0, "night")[0].save(frames[1].image)
    make_street_image(0, "day")[0].save(frames[6].image)
    train_stage("albedo", manifest, tmp_path / "run", "smoke", SHORT_RUN, log=lines.append)
    reasons = {0: "unreadable", 1: "too dark for day", 6: "too bright for night"}
    assert lines[0] == "11 training frames"
    for line, (index, reason) in zip(lines[1:4], reasons.items(), strict=True):
        assert line.startswith(f"skipped 1 {reason}: {frames[index].image}")
    rows = (tmp_path / "run/albedo/skipped.tsv").read_text().splitlines()
    assert rows == [f"{frames[index].image}\t{reason}" for index, reason in reasons.items()]
    config = load_config("smoke", re.findall(r"--set (\S+)", " ".join(lines[1:4])))
    assert len(samples.scan_dataset(frames, config.model.size, config.data).samples) == 13


def test_frame_that_is_found_damaged_after_the_scan_is_named_once(tmp_path, caplog):
    first, second, config = tmp_path / "a.jpg", tmp_path / "b.jpg", load_config("smoke").model
    load_readable([Sample(first, 30, True)] * 2, config)
    load_resident_frames([Sample(second, 30, True)], config.size)
    assert [message.split(": ")[0] for message in caplog.messages] == [f"skipped {first}", f"skipped {second}"]


def test_stage_never_trains_on_held_out_frames(tmp_path):
    with pytest.raises(HeliosError, match="train split has no usable"):
        train_stage("albedo", make_manifest(tmp_path, "val"), tmp_path / "run", "smoke")


def test_nan_loss_stops_stage_and_keeps_last_weights(run, manifest, monkeypatch):
    before = read_weights(run)
    monkeypatch.setattr(HeliosLoss, "forward", lambda self, batch: (torch.tensor(torch.nan, requires_grad=True), {}))
    with pytest.raises(HeliosError, match="not finite"):
        train_stage("relight", manifest, run)
    assert not find_changed_parts(before, read_weights(run))


@pytest.mark.parametrize("preset", ["paper-order", "ablation-cyclenet"])
def test_other_phase_lists_run_on_same_trainer(manifest, tmp_path, preset):
    values = read_config_values(preset)
    overrides = [f"model.{key}={value}" for key, value in read_config_values("smoke")["model"].items()]
    for stage in ("albedo", "relight"):
        overrides += [f"{stage}.{name}.steps=2" for name, phase in values[stage].items() if "steps" in phase]
    for stage in ("albedo", "relight"):
        train_stage(stage, manifest, tmp_path, preset, [*overrides, "pretrained=false"])
    assert len(list(tmp_path.glob("albedo/variants/*.png"))) == (6 * 5 if preset == "paper-order" else 0)
    assert Relighter(tmp_path)(make_street_image(0)[0], -12, steps=4).size == (96, 54)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_stage_resumes_in_half_precision_with_accumulation(manifest, tmp_path, monkeypatch, precision):
    settings = [*SHORT_RUN, f"precision={precision}", "albedo.distil.accumulate=2", "checkpointing=true", "shown=0"]
    train_stage("albedo", manifest, tmp_path / "uninterrupted", "smoke", settings)
    interrupt_at_step(monkeypatch, 7)
    with pytest.raises(KeyboardInterrupt):
        train_stage("albedo", manifest, tmp_path / "stopped", "smoke", settings)
    assert ("scaler.scale" in read_tensors(tmp_path / "stopped/albedo/state.safetensors")) == (precision == "fp16")
    train_stage("albedo", manifest, tmp_path / "stopped")
    assert not find_changed_parts(read_weights(tmp_path / "uninterrupted"), read_weights(tmp_path / "stopped"))


def test_non_finite_gradient_never_reaches_saved_weights(run, manifest, monkeypatch):
    before = read_weights(run)
    monkeypatch.setattr(
        HeliosLoss, "forward", lambda self, batch: ((0 * self.model.decoder.head.bias).sqrt().sum(), {})
    )
    with pytest.raises(HeliosError, match="not finite at step 0"):
        train_stage("relight", manifest, run)
    assert not find_changed_parts(before, read_weights(run))


def test_out_of_memory_error_names_config_key(run, manifest, monkeypatch):
    monkeypatch.setattr(HeliosLoss, "forward", lambda self, batch: torch.empty(2**50))
    with pytest.raises(HeliosError, match=r"out of memory .* lower relight\.relight\.pairs"):
        train_stage("relight", manifest, run)


def test_sampled_scan_records_every_frame_as_trained_on(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_FULL_SCAN_FRAMES", 10)
    monkeypatch.setattr(samples, "SAMPLED_SCAN_FRAMES", 6)
    manifest = shutil.copytree(manifest.parent, tmp_path / "data") / manifest.name
    images = [frame.image for frame in read_manifest(manifest)]
    images[0].write_text("damaged, and not among those that are read")
    train_stage("albedo", manifest, tmp_path, "smoke", SHORT_RUN)
    assert 0 < read_tensors(tmp_path / "trained-on.safetensors")["codes"][:, 0].isnan().sum() < 14
    assert find_training_overlap(tmp_path, (64, 32), images) == images
    assert 0 < sum(map(len, Relighter(tmp_path, "cpu").descriptor_offsets.values())) < 12
    assert load_model(tmp_path).denoiser.lighting_embedding.descriptor_table.isfinite().all()


def test_config_of_release_0_1_0_equals_its_preset():
    stored = json.loads((FIXTURES / "stage-0.1.0.json").read_text())
    assert load_config(stored["config"]) == load_config("smoke")
