import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import REPOSITORY, make_street_image
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import helios
from helios import HeliosError, Relighter

PIXELS = np.asarray(make_street_image(0)[0])


@given(st.integers(1, 300), st.integers(1, 300))
@example(1, 1)
@example(1, 5000)
@example(5000, 2)
def test_relighter_preserves_image_size(relighter, width, height):
    image = Image.new("RGB", (width, height), "teal")
    assert relighter(image, sun=-12).size == relighter.albedo(image).size == (width, height)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Image.fromarray, np.asarray),
        (lambda p: p / 255, lambda r: 255 * r),
        (lambda p: p.astype(np.uint16) * 257, lambda r: r / 257),
        (lambda p: p[None], lambda r: r[0]),
        (lambda p: p[..., ::-1].copy()[..., ::-1], lambda r: r),
        (lambda p: torch.tensor(p).permute(2, 0, 1), lambda r: r.permute(1, 2, 0).numpy()),
        (lambda p: torch.tensor(p).permute(2, 0, 1)[None] / 255, lambda r: 255 * r[0].permute(1, 2, 0).numpy()),
        (lambda p: [p, p], lambda r: r[1]),
    ],
)
def test_relighter_returns_same_pixels_in_input_type(relighter, wrap, unwrap):
    image = wrap(PIXELS)
    result = relighter(image, sun=-12)
    assert type(result) is type(image) and getattr(result, "dtype", None) == getattr(image, "dtype", None)
    assert np.abs(unwrap(result) - relighter(PIXELS, sun=-12).astype(float)).mean() < 1


def test_relighter_does_not_modify_input(relighter):
    tensor = torch.rand(2, 3, 32, 64, generator=torch.Generator().manual_seed(0))
    before = tensor.clone()
    relighter(tensor, 0)
    assert torch.equal(tensor, before)


@pytest.mark.parametrize("steps", [1, 4])
def test_relighter_batch_equals_single_images(relighter, steps):
    batch = np.stack([np.asarray(make_street_image(seed)[0]) / 255 for seed in range(18)])
    altitudes = np.linspace(-30, 30, 18)
    batched = relighter(batch, altitudes, steps, seed=5)
    for index in (0, 9, 17):
        np.testing.assert_allclose(batched[index], relighter(batch[index], altitudes[index], steps, seed=5), atol=2e-3)


def test_relighter_seed_affects_only_multi_step_sampling(relighter):
    assert np.array_equal(relighter(PIXELS, 0, seed=1), relighter(PIXELS, 0, seed=2))
    assert np.array_equal(relighter(PIXELS, 0, 4, seed=1), relighter(PIXELS, 0, 4, seed=1))
    assert not np.array_equal(relighter(PIXELS, 0, 4, seed=1), relighter(PIXELS, 0, 4, seed=2))


def test_relighter_preserves_global_rng_state(model_directory):
    state = torch.get_rng_state()
    Relighter.from_pretrained(model_directory)(PIXELS, 0, steps=4)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (PIXELS, {"sun": float("nan")}, "between -90 and 90"),
        (PIXELS, {"sun": 91}, "between -90 and 90"),
        (PIXELS, {"sun": "night"}, "number of degrees"),
        (PIXELS, {"sun": [1, 2]}, "2 altitudes for 1 images"),
        (PIXELS, {"steps": 2}, "trained for 1, 4"),
        (PIXELS.astype(float), {}, "0..1"),
        (PIXELS / 127.5 - 1, {}, "0..1"),
        (PIXELS * np.nan, {}, "0..1"),
        (PIXELS.astype(int), {}, "int64"),
        (PIXELS[..., 0], {}, r"\(H, W, 3\)"),
        (PIXELS[:0], {}, "1×1"),
        (torch.tensor(PIXELS), {}, r"\(3, H, W\)"),
        ("missing.jpg", {}, "missing.jpg: No such file"),
        (PIXELS, {"keep": np.ones((3, 4))}, "96×54, but the keep mask is 4×3"),
        (PIXELS, {"keep": PIXELS}, r"keep must have the shape \(H, W\)"),
    ],
)
def test_relighter_names_invalid_input(relighter, image, options, cause):
    with pytest.raises(HeliosError, match=cause):
        relighter(image, **{"sun": 0} | options)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_relighter_takes_paths_and_keep_as_the_command_does(relighter, model_directory, tmp_path, orientation):
    source, mask, exif = tmp_path / "source.png", tmp_path / "mask.png", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(source, exif=exif)
    upright_shape = (96, 54) if orientation == 6 else (54, 96)
    Image.fromarray(np.indices(upright_shape).sum(0) < 30).save(mask)
    helios.relight_files(source, tmp_path / "night.png", sun=-12, keep=mask, model=model_directory, device="cpu")
    expected = Image.open(tmp_path / "night.png")
    for result in (
        relighter(source, -12, keep=mask),
        relighter([str(source)], -12, keep=str(mask))[0],
        next(relighter.sweep(source, [-12], keep=Image.open(mask))),
    ):
        assert np.array_equal(result, expected) and result.getexif()[0x0112] == orientation
    assert np.array_equal(relighter.albedo(source), relighter.albedo(Image.open(source)))


@pytest.mark.parametrize("to_mask", [np.asarray, torch.tensor, lambda mask: 255 * mask.astype(np.uint8)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_keep_restores_only_the_masked_pixels_after_the_camera(relighter, to_mask, dtype):
    mask, batch = np.indices((54, 96)).sum(0) < 30, (np.stack([PIXELS] * 2) / (255 if dtype is np.float32 else 1))
    batch, options = batch.astype(dtype), {"sun": -20, "camera": True}
    expected = np.where(mask[..., None], batch, relighter(batch, **options))
    assert np.array_equal(relighter(batch, keep=to_mask(mask), **options), expected)
    tensor = relighter(torch.tensor(batch).movedim(3, 1), keep=to_mask(mask), **options)
    assert np.array_equal(tensor.movedim(1, 3).numpy(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r(PIXELS, 0, light=1), "Relighter.__call__(): unknown keyword light (did you mean lights?)"),
        (lambda r: r(PIXELS), "Relighter.__call__(): missing a required argument: 'sun'"),
        (lambda r: r(None, 0), "Relighter.__call__(): image must be a path"),
        (lambda r: r(PIXELS, 0, lights="1"), "Relighter.__call__(): lights must be a number, not str '1'"),
        (lambda r: r(PIXELS, 0, headlamps="no"), "Relighter.__call__(): headlamps must be True or False"),
        (lambda r: r(PIXELS, 0, seed=0.5), "Relighter.__call__(): seed must be an integer"),
        (lambda r: r(PIXELS, 0, "4"), "Relighter.__call__(): steps must be an integer"),
        (lambda r: r(PIXELS, 0, keep=True), "Relighter.__call__(): keep must be"),
        (lambda r: r.sweep(PIXELS, -12), "Relighter.sweep(): altitudes must be"),
        (lambda r: r.sweep(PIXELS, ["night"]), "Relighter.sweep(): altitudes must be"),
        (lambda r: r.sweep(PIXELS, [0], sun=0), "Relighter.sweep(): unknown keyword sun"),
        (lambda r: r.albedo(3), "Relighter.albedo(): image must be"),
        (lambda r: r.measure_light(None), "Relighter.measure_light(): reference must be"),
        (lambda r: Relighter(None), "Relighter(): model must be"),
        (lambda r: Relighter.from_pretrained("bundled", devices="cpu"), "Relighter.from_pretrained(): unknown keyword"),
    ],
)
def test_wrong_keyword_or_type_names_the_call(relighter, call, message):
    with pytest.raises(HeliosError, match=f"^{re.escape(message)}"):
        call(relighter)


def test_relighter_accepts_numpy_and_tensor_scalars(relighter):
    options = {"seed": np.int64(1), "lights": np.float32(0.5), "headlamps": np.False_, "variety": torch.tensor(0.0)}
    expected = relighter(PIXELS, -12, seed=1, lights=0.5, headlamps=False)
    assert np.array_equal(relighter(PIXELS, torch.tensor(-12), **options), expected)


def test_all_lists_every_public_name():
    text = "".join(path.read_text() for path in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")])
    assert set(re.findall(r"\bhelios\.(\w+)\(", text)) <= set(helios.__all__) == {"HeliosError", *helios._MODULES}


def test_name_of_a_missing_extra_imports_and_fails_when_called():
    script = "import sys; sys.modules['mitsuba'] = None; from helios import SceneRelighter; SceneRelighter(None)"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stderr
    assert "SceneRelighter(): this needs mitsuba: install helios-relight[lights]" in stderr
