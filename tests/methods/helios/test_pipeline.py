import json
import shutil

import numpy as np
import pytest
import torch
from conftest import make_street_image, make_tiny_model
from diffusers import AutoencoderKL

from helios import Relighter
from helios.methods.helios.lighting import build_inference_condition, interpolate_rows, tabulate_knots
from helios.methods.helios.pipeline import HeliosPipeline, InferenceOptions
from helios.methods.helios.postprocessing import add_traffic_light_glow, make_border_mask


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    torch.manual_seed(1)
    with torch.no_grad():
        yield


def test_render_depends_on_albedo_and_altitude():
    pipeline, albedo, source = HeliosPipeline(make_tiny_model()), torch.rand(1, 3, 16, 32), torch.zeros(1, 3, 32, 64)

    def render(albedo, altitude):
        return pipeline.render(albedo, source, torch.tensor([altitude]))

    assert (render(albedo, 30.0) - render(albedo, -20.0)).abs().mean() > 1e-3
    assert (render(albedo, 30.0) - render(albedo.flip(3), 30.0)).abs().mean() > 1e-3


def test_render_ignores_source_brightness():
    pipeline, albedo, source = HeliosPipeline(make_tiny_model()), torch.rand(1, 3, 16, 32), torch.rand(1, 3, 32, 64)
    bright, dark = (pipeline.render(albedo, source + shift, torch.zeros(1)) for shift in (0, -0.6))
    torch.testing.assert_close(bright, dark, atol=1e-4, rtol=0)


def test_descriptor_table_fits_the_data():
    embedding = make_tiny_model().denoiser.lighting_embedding
    embedding.fit_descriptor_table(torch.tensor([-20.0, -25, 30]), torch.tensor([[-0.4], [-0.6], [0.5]]).expand(-1, 9))
    descriptors = interpolate_rows(embedding.descriptor_table, 90 + torch.tensor([-90, -20, 30, 90.0]))[:, 0]
    assert descriptors.tolist() == pytest.approx([-0.5, -0.5, 0.5, 0.5], abs=0.01)


def test_pipeline_accepts_a_vae_config(tmp_path):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    AutoencoderKL(block_out_channels=[8] * 3, norm_num_groups=4, **blocks).save_pretrained(tmp_path)
    model = make_tiny_model(f"model.vae={tmp_path}", "model.denoiser.control_widths=[8, 8, 8]")
    assert model.denoiser.unet.config.in_channels == 4
    assert HeliosPipeline(model)(torch.rand(1, 3, 37, 101), torch.zeros(1), InferenceOptions()).shape == (1, 3, 37, 101)


def test_traffic_light_glow_affects_only_small_saturated_spots_at_night():
    source, dark = torch.full((1, 3, 72, 128), 0.4), torch.zeros(1, 3, 36, 64)
    for color, rows, columns in (
        ((0.1, 0.9, 0.7), slice(20, 22), slice(20, 22)),  # a traffic light
        ((0.3, 0.6, 1.0), slice(20, 22), slice(60, 62)),  # sky between leaves
        ((0.9, 0.1, 0.1), slice(30, 72), slice(80, 128)),  # a bus
    ):
        source[0, :, rows, columns] = torch.tensor(color).view(3, 1, 1)
    night, day = (add_traffic_light_glow(dark, source, torch.tensor([sun]), 1)[0] for sun in (-20.0, 30.0))
    assert night[1, 10, 10] > 0.8 and not night[:, :, 20:38].any() and not night[:, 20:32, 45:60].any()
    assert not day.any()


def test_inference_condition_follows_dial_and_keeps_own_light_on_own_side():
    knots = f"{{20: {[0.5] * 9}, -20: {[-0.4] * 9}}}"
    settings = make_tiny_model(f"model.sun={{own_light: true, dial: {knots}}}").config.sun
    frames = torch.tensor([0.7, -0.5]).view(2, 1, 1, 1).expand(-1, 3, 32, 64)
    for altitude, expected in ((30.0, [0.7, 0.5]), (0.0, [0.15, 0]), (-30.0, [-0.4, -0.5])):
        condition = build_inference_condition(
            settings, tabulate_knots(settings.dial), torch.full((2,), altitude), frames
        )
        assert condition[:, 1].tolist() == pytest.approx(expected, abs=1e-5)


def test_pipeline_applies_a_dial_edited_in_config_json(model_directory, tmp_path):
    path, pixels = (
        shutil.copytree(model_directory, tmp_path / "model") / "config.json",
        np.asarray(make_street_image(0)[0]),
    )

    def relight_with_dial(night_value):
        record = json.loads(path.read_text())
        record["model"]["sun"]["dial"] = {"20": [0.5] * 9, "-20": [night_value] * 9}
        path.write_text(json.dumps(record))
        return np.float32(Relighter(path.parent, "cpu")([pixels, pixels], [30, -20]))

    day_change, night_change = np.abs(relight_with_dial(-0.6) - relight_with_dial(0.6)).mean((1, 2, 3))
    assert day_change == 0 and night_change > 0.5


@pytest.mark.parametrize("shape", ["letterbox", "pillarbox", "fisheye", "black sky"])
def test_border_mask_covers_symmetric_black_borders_only(shape):
    row, column = torch.meshgrid(torch.linspace(-1, 1, 48), torch.linspace(-1, 1, 80), indexing="ij")
    regions = {"letterbox": row.abs() > 0.7, "pillarbox": column.abs() > 0.7, "fisheye": row.hypot(column) > 1.05}
    black = regions.get(shape, row < 0)
    image = (0.05 * ~black).expand(1, 3, -1, -1).clone()
    image[..., 20:28, 30:50] = 0  # a black vehicle in the center
    assert torch.equal(make_border_mask(image)[0, 0] > 0, black & (shape in regions))
