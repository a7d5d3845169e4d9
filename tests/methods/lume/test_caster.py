"""The bundled compact model, through `load_caster`."""

import numpy as np
import pytest
import torch
from conftest import make_street_image

from helios import HeliosError, Relighter
from helios.evaluation.casting import compute_warped_error
from helios.methods.lume import load_caster
from helios.methods.lume.compact import CompactModel
from helios.methods.lume.config import CompactConfig
from helios.methods.lume.directory import BUNDLED_DIRECTORY
from helios.methods.lume.training.rendered_scenes import RenderedScene, list_scene_files, make_casting_sample
from helios.models.ops import decode_srgb

VIEW = np.array(make_street_image(0, size=(320, 180))[0])
MAP = np.full((180, 320, 3), 0.5, np.float32)


@pytest.fixture(scope="module")
def caster():
    return load_caster("lume-compact", "cpu")


def test_bundled_model_is_at_most_5_mb():
    assert 0 < sum(path.stat().st_size for path in BUNDLED_DIRECTORY.iterdir()) <= 5e6


def test_bundled_model_beats_the_input_by_3_db_and_the_source_times_the_map(caster, rendered_scenes):
    scene, errors = RenderedScene.load(list_scene_files(rendered_scenes, "val")[0]), []
    for seed in range(4):
        sample = make_casting_sample(scene, np.random.default_rng(seed), augment=False)
        source, lighting_map, target = (x.permute(0, 2, 3, 1) for x in (*sample[:2], sample.target))
        result = np.stack(caster((255 * source).round().byte().numpy(), lighting_map.numpy())) / 255
        product = (2 * decode_srgb(source) * lighting_map).clamp(max=1) ** (1 / 2.2)
        errors.append([np.square(x - target.numpy()).mean() for x in (result, source.numpy(), product.numpy())])
    model_psnr, input_psnr, product_psnr = -10 * np.log10(errors).mean(0)
    assert model_psnr > max(input_psnr + 3, product_psnr)


def test_result_is_linear_in_the_power_of_the_lights(caster):
    dark, dim, bright = (decode_srgb(torch.tensor(caster([VIEW], [x * MAP])[0] / 255)) for x in (0, 0.5, 1))
    assert not dark.any()
    assert dim.mean() > 0.01
    torch.testing.assert_close(bright, 2 * dim, atol=0.01, rtol=0)


def test_reflected_light_is_neither_clipped_nor_quantized(caster):
    dark, bright = (caster.reflect_light([VIEW], [power * MAP])[0] for power in (0.001, 100))
    assert bright.max() > 2
    assert len(np.unique(dark)) > 256


def test_result_keeps_the_detail_of_the_source_and_the_edges_of_the_map(caster):
    view, lighting_map = np.full((720, 1280, 3), 100, np.uint8), np.zeros((720, 1280, 3), np.float32)
    view[::2], lighting_map[:, 645:] = 160, 1
    (result,) = caster([view], [lighting_map])
    assert result[::2, 700:].mean() > 1.3 * result[1::2, 700:].mean()
    assert result[:, 645].mean() > 1.5 * result[:, 644].mean()


@pytest.mark.parametrize("shapes", [[(1, 1)], [(3, 500)], [(37, 91), (200, 50)], [(48, 64)] * 7])
def test_each_result_has_its_views_size_and_the_inputs_are_unchanged(caster, shapes):
    rng = np.random.default_rng(0)
    views, lighting_map = [rng.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes], MAP.copy()
    copies = [view.copy() for view in views]
    results = caster(views, [lighting_map] * len(views))
    assert [(x.shape, x.dtype) for x in results] == [(view.shape, np.uint8) for view in views]
    assert all(map(np.array_equal, [*views, lighting_map], [*copies, MAP]))


@pytest.mark.parametrize("multi_view", [True, False])
def test_only_the_multi_view_model_depends_on_other_views(multi_view):
    torch.manual_seed(0)
    model, (source, lighting_map) = CompactModel(CompactConfig(multi_view=multi_view)), torch.rand(2, 2, 2, 3, 32, 32)
    model.casting.head.reset_parameters()
    before = model(source, lighting_map)
    source[0, 1] *= 0.1
    after = model(source, lighting_map)
    assert after[0, 0].equal(before[0, 0]) != multi_view
    assert after[1].equal(before[1])


@pytest.mark.parametrize(
    ("views", "maps", "cause"),
    [
        ([], [], "needs 1 or more views, got 0"),
        ([VIEW, VIEW], [MAP], "each of 2 views, got 1"),
        ([VIEW[..., 0]], [MAP], r"views\[0\] must be uint8"),
        ([VIEW], [VIEW], "must be float"),
        ([VIEW], [-MAP], "not negative"),
        ([VIEW], [MAP * np.nan], "finite"),
    ],
)
def test_bad_input_names_its_cause(caster, views, maps, cause):
    with pytest.raises(HeliosError, match=cause):
        caster(views, maps)


def test_each_method_refuses_the_others_model(model_directory):
    with pytest.raises(HeliosError, match="no Lume-Palette model"):
        load_caster(model_directory)
    with pytest.raises(HeliosError, match="no model at lume-compact"):
        Relighter("lume-compact")


def test_warped_error_measures_a_planted_offset_between_views(rendered_scenes):
    scene = RenderedScene.load(list_scene_files(rendered_scenes, "val")[0])
    consistent = scene.positions / scene.depth.mean()
    assert compute_warped_error(consistent, scene) < 0.002
    offsets = torch.tensor([0, 0.5, 0, 0.5]).view(4, 1, 1, 1)
    assert compute_warped_error(consistent + offsets, scene) == pytest.approx(0.25, rel=0.05)
