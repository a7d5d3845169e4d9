import shutil

import numpy as np
import pytest
import torch
from conftest import EXAMPLE_IMAGE, make_street_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helios import HeliosError, LowLightCamera, Relighter
from helios.methods.helios.config import LightingConfig
from helios.methods.helios.lighting import build_inference_condition, tabulate_knots
from helios.methods.helios.variation import (
    ReferenceLight,
    build_variation,
    read_descriptor_offsets,
    write_descriptors,
)
from helios.models.directory import BUNDLED, DESCRIPTORS_NAME, resolve_model_directory

TABLE = tabulate_knots({20: (0.5,) * 9, -20: (-0.3,) * 9})
BUNDLED_OFFSETS = read_descriptor_offsets(resolve_model_directory("bundled"))


@pytest.fixture(scope="module")
def bundled():
    return Relighter(device="cpu")


@pytest.fixture(scope="module")
def day():
    return np.asarray(Image.open(EXAMPLE_IMAGE).resize((320, 180)))


def build_descriptors(altitudes, source_value, variation):
    source = torch.full((len(altitudes), 3, 32, 64), source_value)
    arguments = TABLE, torch.tensor(altitudes).float(), source, torch.from_numpy(variation)
    return build_inference_condition(LightingConfig(own_light=True), *arguments)[:, 1:]


def test_stored_descriptors_exclude_twilight_outliers_and_unread_frames(tmp_path):
    values = [0.4, 0.6, *[-0.2, -0.4] * 10, 0.9, 0.1, np.nan]
    write_descriptors(tmp_path, [30, 30, *[-20] * 21, 0, 30], np.repeat(values, 9).reshape(-1, 9))
    offsets = read_descriptor_offsets(tmp_path)
    assert sorted(offsets["day"][:, 0]) == pytest.approx([-0.1, 0.1], abs=1e-3)
    assert sorted(offsets["night"][:, 0]) == pytest.approx([-0.1] * 10 + [0.1] * 10, abs=1e-3)


def test_reference_outranks_own_light_which_outranks_variety():
    offsets = {"day": np.full((1, 9), 0.2), "night": np.full((1, 9), 0.1)}
    for source_value, reference, expected in (
        (0.6, None, [0.6, -0.25]),
        (-0.5, None, [0.6, -0.5]),
        (-0.5, ReferenceLight((0.0,) * 9, "night"), [0.6, 0]),
        (0.6, ReferenceLight((0.3,) * 9, "day"), [0.3, -0.25]),
    ):
        descriptors = build_descriptors([30, -30], source_value, build_variation(offsets, 0.5, 0, [""], reference))
        assert descriptors[:, 0].tolist() == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 2**63 - 1), st.text(), st.floats(-0.7, 1))
def test_descriptor_brightness_is_monotonic_for_every_draw(seed, sequence, source_value):
    variation = build_variation(BUNDLED_OFFSETS, 1, seed, [sequence], None)
    assert build_descriptors(range(-30, 31, 2), source_value, variation).mean(1).diff().min() >= -1e-6


def test_variety_is_off_by_default_and_depends_on_seed_and_sequence(bundled, day):
    assert np.array_equal(bundled(day, -20, seed=1), bundled(day, -20, seed=2, sequence="a"))
    nights = bundled(np.stack([day] * 8), -20, variety=1, sequence=list("aabcdefg"))
    assert np.array_equal(nights[0], nights[1]) and len({night.tobytes() for night in nights}) == 7
    assert nights.mean((1, 2, 3)).std() > 3
    assert np.array_equal(bundled([day, day], -20, variety=1, sequence=["b", "a"]), nights[[2, 0]])
    assert not np.array_equal(bundled(day, -20, seed=1, variety=1, sequence="a"), nights[0])


@pytest.mark.parametrize("seed", range(4))
def test_sweep_with_variety_darkens_monotonically(bundled, day, seed):
    means = [
        image.mean() / 255 for image in bundled.sweep(day, range(20, -26, -3), seed=seed, variety=1, camera=seed < 2)
    ]
    assert np.diff(means).max() <= 0.005


def test_reference_sets_exposure_and_color(bundled, day):
    typical = bundled(day, -20)
    dark, bright, warm = (
        bundled(day, -20, reference=(typical * np.array(gain)).clip(0, 255).astype(np.uint8)).mean((0, 1))
        for gain in (0.5, 1.8, (1.5, 1, 0.6))
    )
    assert 1.2 * dark.mean() < typical.mean() < bright.mean() / 1.2
    assert warm[0] / warm[2] > 1.3 * typical[..., 0].mean() / typical[..., 2].mean()


def test_reference_applies_to_the_requested_time_of_day_whatever_its_brightness(bundled, day):
    bright, dark = np.full((36, 64, 3), (130, 100, 70), np.uint8), np.full((36, 64, 3), 50, np.uint8)
    for sun in (-20, -8):
        assert bundled(day, sun, reference=bright).mean() > 1.3 * bundled(day, sun).mean()
    assert bundled(day, 40, reference=dark).mean() < bundled(day, 40).mean() / 1.3


def test_sweep_from_day_to_night_applies_a_night_reference_to_the_night_only(bundled, day):
    noon, night = bundled.sweep(day, [40, -20], reference=day // 8)
    assert np.abs(np.int16(noon) - bundled(day, 40)).max() <= 1
    assert np.array_equal(night, bundled(day, -20, reference=day // 8))


def test_reference_directory_gives_each_sequence_one_of_its_images(bundled, day, tmp_path):
    with pytest.raises(HeliosError, match="has no images"):
        bundled.measure_light(tmp_path)
    (tmp_path / "notes.txt").write_text("not an image")
    for level in (20, 120):
        Image.new("RGB", (64, 36), (level,) * 3).save(tmp_path / f"{level}.png")
    expected = {bundled(day, -20, reference=path).tobytes() for path in tmp_path.glob("*.png")}
    nights = [x.tobytes() for x in bundled([day] * 6, -20, reference=tmp_path, sequence=list("aabcde"))]
    assert nights[0] == nights[1] and set(nights) == expected and len(expected) == 2


def test_reference_takes_a_path_or_any_image_type(bundled):
    image, light = Image.open(EXAMPLE_IMAGE), bundled.measure_light(EXAMPLE_IMAGE)
    assert bundled.measure_light(light) is light
    for reference in (str(EXAMPLE_IMAGE), image, np.asarray(image) / 255):
        assert bundled.measure_light(reference).descriptor == pytest.approx(light.descriptor, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"variety": 2}, "variety must be between"),
        ({"sequence": ["a", "b"]}, "2 names for 1 images"),
        ({"reference": "missing.jpg"}, "missing.jpg"),
        ({"reference": np.zeros((2, 4, 4, 3), np.uint8)}, "one image"),
        ({"camera": "yes"}, "camera must be"),
    ],
)
def test_relighter_names_invalid_options(bundled, day, options, cause):
    with pytest.raises(HeliosError, match=cause):
        bundled(day, -20, **options)


def test_model_without_descriptors_has_no_variety(relighter, model_directory, tmp_path):
    image = make_street_image(0)[0]
    assert relighter(image, -20, variety=None) == relighter(image, -20)
    with pytest.raises(HeliosError, match=f"needs {DESCRIPTORS_NAME}"):
        relighter(image, -20, variety=1)
    (shutil.copytree(model_directory, tmp_path / "model") / DESCRIPTORS_NAME).write_bytes(b"truncated")
    with pytest.raises(HeliosError, match="is damaged"):
        Relighter(tmp_path / "model", "cpu")(image, -20, variety=1)


def test_torch_sweep_estimates_the_albedo_once_and_applies_the_camera(relighter, monkeypatch):
    image, altitudes, calls = torch.rand(2, 3, 40, 64), [30, [0, -5], -20], []
    expected = [LowLightCamera()(relighter(image, sun, seed=3), sun, 3, "a") for sun in altitudes]
    predict_albedo = relighter.model.predict_albedo
    monkeypatch.setattr(relighter.model, "predict_albedo", lambda x: calls.append(x) or predict_albedo(x))
    results = list(relighter.sweep(image, iter(altitudes), seed=3, sequence="a", camera=True))
    assert torch.equal(torch.stack(results), torch.stack(expected)) and len(calls) == 1


def test_model_from_the_hub_has_variety(monkeypatch, tmp_path):
    def download(name, allow_patterns):
        for path in (BUNDLED / "compact").iterdir():
            if path.name in allow_patterns:
                shutil.copy(path, tmp_path)
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert set(read_descriptor_offsets(resolve_model_directory("owner/model"))) == {"day", "night"}
