import numpy as np
import pytest
import torch
from conftest import make_street_image
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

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
        ("street.jpg", {}, "not str"),
    ],
)
def test_relighter_names_invalid_input(relighter, image, options, cause):
    with pytest.raises(HeliosError, match=cause):
        relighter(image, **{"sun": 0} | options)
