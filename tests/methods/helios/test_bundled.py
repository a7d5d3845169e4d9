import shutil

import numpy as np
import pytest
import torch
from conftest import EXAMPLE_IMAGE
from PIL import Image

from helios import HeliosError, Relighter, recolour
from helios.methods.helios.config import SIGNALS_CHANNEL, SIGNS_CHANNEL
from helios.methods.helios.model import load_model
from helios.methods.helios.pipeline import HeliosPipeline, InferenceOptions
from helios.methods.helios.training.config import load_config
from helios.methods.helios.training.discriminator import Discriminator
from helios.models.checkpoint import load_weights
from helios.models.directory import BUNDLED, resolve_model_directory


@pytest.fixture(scope="module")
def bundled():
    return Relighter(device="cpu")


@pytest.fixture(scope="module")
def day():
    return np.asarray(Image.open(EXAMPLE_IMAGE).resize((480, 270))) / 255


def test_bundled_model_is_small_and_matches_its_preset(bundled):
    assert sum(file.stat().st_size for file in (BUNDLED / "compact").iterdir()) <= 20_000_000
    config = load_config("compact-paired")
    assert bundled.model.config == config.model
    heads = Discriminator(config.model_copy(update={"pretrained": False})).heads
    path = EXAMPLE_IMAGE.parents[1] / "checkpoints" / "critic.safetensors"
    load_weights(heads, path)
    assert heads.resnet.norms[0].mean.any()


def test_bundled_model_is_one_step_and_deterministic(bundled, day):
    assert np.array_equal(bundled(day, -12, seed=1), bundled(day, -12, seed=2))
    with pytest.raises(HeliosError, match="trained for 1"):
        bundled(day, -12, steps=4)


def test_bundled_model_darkens_street_and_sky_as_altitude_falls(bundled, day):
    sweep = bundled(np.stack([day] * 4), [30, 0, -6, -20])
    assert (np.diff(sweep.mean((1, 2, 3))) < -0.02).all()
    assert sweep[-1, :40, 200:280].mean() < 0.15 < 0.5 < sweep[0, :40, 200:280].mean()


def test_bundled_model_relights_night_to_day_with_similar_albedo(bundled, day):
    night = bundled(day, -20)
    assert np.abs(bundled(night, 30) - day).mean() < 0.5 * np.abs(night - day).mean()
    assert np.abs(bundled.albedo(night) - bundled.albedo(day)).mean() < 0.08


def test_bundled_sweep_falls_evenly_through_warm_sunset_and_blue_dusk(bundled, day):
    altitudes = np.arange(20, -26, -1)
    sweep = dict(zip(altitudes, bundled([day] * len(altitudes), altitudes), strict=True))
    steps = np.diff([image.mean() for image in sweep.values()])
    assert steps.max() <= 0.005 and steps.min() >= steps.sum() / 5
    (warm_red, _, warm_blue), (red, _, blue) = sweep[3].mean((0, 1)), sweep[-5][:40, 200:280].mean((0, 1))
    assert warm_red > 1.1 * warm_blue and blue > 1.5 * red


def test_bundled_model_reconstructs_frame_at_own_altitude(bundled, day):
    night = bundled(day, -20)
    for image, sun in ((day, 30), (night, -20)):
        assert -10 * np.log10(np.square(bundled(image, sun) - image).mean()) >= 22


def test_lights_and_headlamps_attenuate_only_at_night(bundled, day):
    full, half, none = (bundled(day, -20, lights=lights) for lights in (1, 0.5, 0))
    assert full.mean() > half.mean() > none.mean() and np.quantile(none, 0.999) < 0.6 * np.quantile(full, 0.999)
    difference = full - bundled(day, -20, headlamps=False)
    assert difference[170:240, 160:320].mean() > 0.005 > np.abs(difference[:110]).max()
    assert np.array_equal(bundled(day, 30, lights=0, headlamps=False), bundled(day, 30))
    with pytest.raises(HeliosError, match="lights must be"):
        bundled(day, -20, lights=float("nan"))


@pytest.mark.parametrize("sun", [30, -20])
@pytest.mark.parametrize(("color", "channel"), [("red", 0), ((30, 200, 30), 1), ("#2030ff", 2)])
def test_albedo_edit_reaches_full_resolution_and_stays_in_mask(bundled, sun, color, channel):
    street, mask = Image.open(EXAMPLE_IMAGE), np.zeros((720, 1280), bool)
    mask[420:540, 560:720] = True
    albedo = bundled.albedo(street)
    unedited, edited = (
        np.float32(bundled(street, sun, albedo=edit)) for edit in (albedo, recolour(albedo, mask, color))
    )
    mean_color = edited[mask].mean(0)
    assert mean_color[channel] > 1.3 * np.delete(mean_color, channel).max()
    assert np.abs(edited - unedited)[:, :500].max() <= 1 and np.abs(unedited - bundled(street, sun)).mean() < 1


@pytest.mark.parametrize("lamp", [(255, 40, 30), (255, 150, 20), (40, 230, 170)], ids=["red", "amber", "green"])
def test_signals_rule_makes_a_small_traffic_light_glow_in_its_color(lamp):
    street = Image.open(EXAMPLE_IMAGE)
    street.paste((30, 30, 30), (632, 80, 648, 120))
    street.paste(lamp, (637, 97, 643, 103))
    relit = np.float32(Relighter("compact-0.2.0", "cpu")(street, -20))[97:103, 637:643].mean((0, 1))
    assert relit.max() > 150 and np.abs(relit / relit.max() - np.divide(lamp, max(lamp))).max() < 0.25


def test_spots_on_signs_get_no_glow_and_no_lamp_core(monkeypatch):
    pipeline = HeliosPipeline(load_model("bundled")).requires_grad_(False)
    pipeline.config = pipeline.config.model_copy(update={"signals": True, "lamp_cores": True})
    image = torch.full((1, 3, 288, 512), 0.3)
    image[..., 100:104, 200:204] = torch.tensor([1, 0.1, 0.1]).view(3, 1, 1)

    def relight_as(channel):
        logits = torch.full((1, 4, 40, 68), -9.0).index_fill(1, torch.tensor(channel), 9)
        monkeypatch.setattr(pipeline.model.estimator, "predict_box_logits", lambda albedo: logits)
        resized = pipeline.resize_to_processing_resolution(image)
        relit, lamp_strength = pipeline.relight_resized(image, resized, torch.tensor([-20.0]), InferenceOptions())
        return relit[0, 0, 48:54, 98:104].sum(), lamp_strength.mean()

    (signal_red, signal_strength), (sign_red, sign_strength) = map(relight_as, (SIGNALS_CHANNEL, SIGNS_CHANNEL))
    assert signal_red > 1.5 * sign_red and (signal_strength, sign_strength) == (1, 0)


@pytest.mark.parametrize("sun", [30, -20])
def test_bundled_model_keeps_a_letterbox_black(bundled, sun):
    image = np.array(bundled(Image.open(EXAMPLE_IMAGE), -sun))
    image[:90] = image[-90:] = 0
    relit = bundled(image, sun)
    assert max(relit[:78].max(), relit[-78:].max()) <= 1 and relit[100:-100].mean() > 10


def test_bundled_model_is_found_by_name_unless_a_local_model_has_that_name(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_model_directory("compact") == resolve_model_directory("bundled") == BUNDLED / "compact"
    shutil.copytree(model_directory, "compact")
    assert resolve_model_directory("compact").resolve() == tmp_path / "compact"
