"""configs/paper.yaml, on a tiny random Stable Diffusion and Marigold."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import (
    assert_single_line_error,
    invoke_cli,
    make_manifest,
    make_street_image,
    make_tiny_model,
    read_file_tree,
)
from diffusers import DDIMScheduler
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_hub import BETAS, save_marigold, save_stable_diffusion

from helios import HeliosError, Relighter
from helios.cli.evaluate import app as evaluate
from helios.cli.relight import app as relight
from helios.cli.train import app
from helios.data.manifest import read_manifest
from helios.methods.helios.lighting import interpolate_rows
from helios.methods.helios.model import HeliosModel, load_model
from helios.methods.helios.training import labeling
from helios.methods.helios.training.config import AuxiliaryLossWeights, TrainPhaseConfig, load_config
from helios.methods.helios.training.latent_cache import CachedAutoencoder
from helios.methods.helios.training.samples import Sample
from helios.methods.helios.training.stage import train_stage
from helios.methods.helios.training.teacher import ClassicalTeacher, build_teacher
from helios.models.autoencoder import VaeAutoencoder
from helios.models.checkpoint import read_tensors
from helios.models.scheduler import NoiseScheduler

PHASES = ("albedo.prior", "albedo.bootstrap", "albedo.distil", "relight.relight")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_stable_diffusion(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def marigold(tmp_path_factory):
    return save_marigold(tmp_path_factory.mktemp("teacher") / "marigold")


def make_tiny_overrides(base, teacher, steps=2):
    sizes = ["model.size=[64, 32]", "model.steps=[2, 1]", "model.denoiser.control_widths=[8, 8, 8, 8]"]
    runtime = ["workers=0", "precision=fp32", "albedo.variants.sources=1", "model.estimator.steps=2"]
    changes = [f"{phase}.{change}" for phase in PHASES for change in (f"steps={steps}", "accumulate=1")]
    return [f"model.base={base}", f"teacher={teacher}", *sizes, *runtime, *changes]


@pytest.fixture(scope="module")
def albedo_run(manifest, base, marigold, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    train_stage("albedo", manifest, run, "paper", make_tiny_overrides(base, f"marigold:{marigold}"))
    return run


def get_part_names(weights):
    return {".".join(name.split(".")[: 2 if name.startswith("denoiser") else 1]) for name in weights}


def test_paper_preset_has_no_auxiliary_terms_and_requires_base_and_teacher(manifest, tmp_path):
    output = assert_single_line_error(
        invoke_cli(app, "--stage", "albedo", "--config", "paper", "--data", manifest, "--out", tmp_path)
    )
    assert "--set teacher=" in output and "--set model.base=" in output
    config = load_config("paper", ["model.base=a/b", "teacher=folder:maps"])
    assert all(
        p.additions == AuxiliaryLossWeights()
        for p in (config.albedo | config.relight).values()
        if isinstance(p, TrainPhaseConfig)
    )


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_scheduler_reads_base_prediction_as_diffusers_does(prediction):
    scheduler = DDIMScheduler(prediction_type=prediction, clip_sample=False, **BETAS)
    scheduler.set_timesteps(1000)
    noise_scheduler, (noisy, output) = NoiseScheduler(scheduler), torch.randn(2, 1, 4, 8, 8)
    for t in (999, 400, 3):
        expected = scheduler.step(output, t, noisy).pred_original_sample
        torch.testing.assert_close(noise_scheduler.predict_original_sample(noisy, torch.tensor([t]), output), expected)
    assert torch.equal(noise_scheduler.add_noise(100 + output, torch.tensor([999]), noisy), noisy)


def test_model_follows_base_model_config(tmp_path):
    base = save_stable_diffusion(tmp_path, "epsilon", width=40)
    model = HeliosModel(load_config("paper", make_tiny_overrides(base, "classical")).model)
    assert model.scheduler.prediction_type == "epsilon" and model.denoiser.lighting_embedding(
        torch.zeros(1, 10)
    ).shape == (1, 4, 40)
    unscaled = model.autoencoder.vae.encode(torch.ones(1, 3, 8, 8)).latent_dist.mode()
    torch.testing.assert_close(model.autoencoder.encode(torch.full((1, 3, 8, 8), 2.0)), 2.5 * unscaled)
    shutil.rmtree(base / "unet")
    with pytest.raises(HeliosError, match="cannot load the base model"):
        HeliosModel(model.config)


def test_relight_stage_trains_only_controlnet_and_never_saves_vae(albedo_run, manifest, tmp_path):
    run = shutil.copytree(albedo_run, tmp_path / "run")
    train_stage("relight", manifest, run)
    before, after = (read_tensors(directory / "model.safetensors") for directory in (albedo_run, run))
    assert get_part_names(after) == {"estimator", "denoiser.lighting_embedding", "denoiser.unet", "denoiser.controlnet"}
    assert get_part_names(name for name in after if not torch.equal(before[name], after[name])) == {
        "denoiser.controlnet"
    }
    assert [len(list(run.glob(f"albedo/{phase}/0*.png"))) for phase in ("teacher", "variants", "relabel")] == [6, 5, 14]


def test_untrained_unet_is_loaded_from_base_model(base, manifest, tmp_path):
    train_stage(
        "albedo", manifest, tmp_path, "paper", [*make_tiny_overrides(base, "classical"), "albedo.prior.parts=[sun]"]
    )
    assert "denoiser.unet" not in get_part_names(read_tensors(tmp_path / "model.safetensors"))
    stored = read_tensors(base / "unet" / "diffusion_pytorch_model.safetensors")
    assert torch.equal(load_model(tmp_path).denoiser.unet.conv_in.weight, stored["conv_in.weight"])


def test_paper_run_relights_any_size_with_steps_and_seeds(albedo_run):
    relighter, image = Relighter(albedo_run, "cpu"), np.asarray(make_street_image(0, size=(75, 131))[0])
    first = relighter(image, -12, steps=2, seed=1)
    assert first.shape == relighter.albedo(image).shape == image.shape
    assert np.array_equal(first, relighter(image, -12, steps=2, seed=1))
    assert not any(np.array_equal(first, relighter(image, -12, *other)) for other in ((2, 2), (1, 1)))


def test_marigold_teacher_selects_albedo_by_name_and_converts_to_srgb(marigold, tmp_path):
    image = torch.rand(2, 3, 32, 64)
    srgb = build_teacher(f"marigold:{marigold}", [])
    linear = build_teacher(f"marigold:{save_marigold(tmp_path / 'linear', 'linear')}", [])
    expected = srgb.pipeline(image[1:], generator=torch.Generator().manual_seed(0), output_type="pt").prediction[1]
    torch.testing.assert_close(srgb([], image, (64, 32))[1], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(linear([], image, (64, 32)), srgb([], image, (64, 32)) ** (1 / 2.2))
    with pytest.raises(HeliosError, match="does not predict albedo"):
        build_teacher(f"marigold:{save_marigold(tmp_path / 'other', names=['shading'])}", [])([], image, (64, 32))


def test_directory_teacher_labels_frames_and_rejects_changed_maps(base, manifest, tmp_path):
    maps, days = tmp_path / "maps", [frame.image for frame in read_manifest(manifest) if frame.altitude > 4]
    maps.mkdir()
    for day in days[1:]:
        Image.new("RGB", (20, 20), (64, 128, 255)).save(maps / f"{day.stem}.png")
    settings = make_tiny_overrides(base, f"linear-folder:{maps}")
    with pytest.raises(HeliosError, match=f"no albedo of .*{days[0].name}"):
        train_stage("albedo", manifest, tmp_path / "run", "paper", settings)
    Image.new("RGB", (20, 20), (64, 128, 255)).save(maps / f"{days[0].stem}.png")
    train_stage("albedo", manifest, tmp_path / "run", "paper", settings)
    assert Image.open(tmp_path / "run/albedo/teacher/0000000.png").getpixel((5, 5)) == (136, 186, 255)
    Image.new("RGB", (20, 20)).save(maps / f"{days[0].stem}.png")
    with pytest.raises(HeliosError, match="or the teacher"):
        train_stage("relight", manifest, tmp_path / "run")


def test_write_labels_resumes_under_same_key_and_restarts_under_another(manifest, tmp_path, monkeypatch):
    samples = [Sample(frame.image, 30, True) for frame in read_manifest(manifest)]
    samples, labeled = [replace(s, label_directory=tmp_path, index=n) for n, s in enumerate(samples)], []
    monkeypatch.setattr(labeling, "BATCH_SIZE", 1)

    def count_written_labels(key):
        labeled.clear()
        labeling.write_labels(
            make_tiny_model(), lambda *a: labeled.extend(a[0]) or ClassicalTeacher()(*a), samples, tmp_path, key
        )
        return len(labeled)

    assert count_written_labels("one") == 14
    (tmp_path / "0000003.png").unlink()
    assert (count_written_labels("one"), count_written_labels("two")) == (1, 14)


def test_latent_cache_encodes_once_per_image_and_vae(base, tmp_path):
    autoencoder, normalized = VaeAutoencoder(str(base), "vae"), torch.rand(2, 3, 16, 16)
    expected = CachedAutoencoder(autoencoder, tmp_path, "one").encode(normalized)
    torch.testing.assert_close(expected, autoencoder.encode(normalized))
    assert torch.equal(CachedAutoencoder(autoencoder, tmp_path, "one").encode(normalized.flip(0)), expected.flip(0))
    assert len(read_file_tree(tmp_path)) == 2
    CachedAutoencoder(autoencoder, tmp_path, "two").encode(normalized)
    assert len(read_file_tree(tmp_path)) == 4


@pytest.mark.slow
def test_paper_pipeline_learns_end_to_end(base, marigold, tmp_path):
    manifest, run = make_manifest(tmp_path / "train", "train", count=2), tmp_path / "run"
    settings = [*make_tiny_overrides(base, f"marigold:{marigold}", 150), "data.twilight=0", "checkpointing=false"]
    settings += [f"{phase}.learning_rate=2e-3" for phase in PHASES]
    for stage in ("albedo", "relight"):
        options = [part for setting in settings for part in ("--set", setting)]
        assert (
            invoke_cli(app, "--stage", stage, "--config", "paper", "--data", manifest, "--out", run, *options).exit_code
            == 0
        )
    for phase, term in (("albedo/prior", "reconstruction"), ("albedo/distil", "albedo")):
        curve = [point.value for point in EventAccumulator(str(run / phase)).Reload().Scalars(f"loss/{term}")]
        assert np.mean(curve[-4:]) < 0.5 * curve[0]

    model, frames = load_model(run), read_manifest(manifest)
    pixels = torch.stack([torch.tensor(np.array(Image.open(frames[i].image).resize((64, 32)))) for i in (0, 2)])
    normalized = 2 * (pixels.permute(0, 3, 1, 2) / 255 + 0.02).sqrt() - 1
    with torch.no_grad():
        targets, albedo = model.autoencoder.encode(normalized), model.predict_albedo(normalized)

        def sample_latent(albedo, index):
            altitude, table = torch.tensor([frames[index].altitude]), model.denoiser.lighting_embedding.descriptor_table
            light = torch.cat([altitude[:, None], interpolate_rows(table, altitude + 90)], 1)
            return model.scheduler.sample(lambda z, t: model.denoise(z, t, light, albedo), targets[:1].shape, 2, 0)

        day, night = sample_latent(albedo[:1], 0), sample_latent(albedo[:1], 2)
        assert (day - targets[0]).abs().mean() < (day - targets[1]).abs().mean()
        assert (night - targets[1]).abs().mean() < (night - targets[0]).abs().mean()
        assert (day - sample_latent(1 - albedo[:1], 0)).abs().mean() > 1e-3

    assert invoke_cli(relight, frames[0].image, "--sun", -12, "--model", run, "--steps", 1, "--seed", 3).exit_code == 0
    held_out = make_manifest(tmp_path / "val", "val", count=4, first_seed=100)
    report = ["--judges", "light", "--out", tmp_path / "report", "--cache", tmp_path / "cache"]
    assert invoke_cli(evaluate, "--data", held_out, "--model", run, *report).exit_code == 0
    assert (
        json.loads((tmp_path / "report/results.json").read_text())["to_night"]["rows"][str(run)]["gap_closed"]["n"] == 4
    )
