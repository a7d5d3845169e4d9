import pytest
import torch
import torch.nn.functional as F

from helios.methods.helios.upsampling import guided_upsample


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(1)


def make_texture(channel_count):
    blocks = F.interpolate(torch.rand(1, channel_count, 16, 16), scale_factor=4)
    return (0.8 * blocks + 0.2 * torch.rand(1, channel_count, 64, 64)).expand(-1, 3, -1, -1)


@pytest.mark.parametrize(("channel_count", "color_detail"), [(1, False), (1, True), (3, True)])
def test_detail_is_restored_at_new_contrast(channel_count, color_detail):
    source = make_texture(channel_count)
    resized = F.avg_pool2d(source, 4)
    assert (guided_upsample(0.3 * resized, resized, source, color_detail) - 0.3 * source).abs().mean() < 0.002


def test_brightening_amplifies_edges_but_not_sensor_noise():
    clean = torch.full((1, 3, 64, 64), 0.05)
    clean[..., 49] = 0.25  # a line thinner than a pixel of the processing resolution
    noise = 1.5 / 255 * torch.randn(1, 1, 64, 64)
    resized = F.avg_pool2d(clean, 4)
    relit = guided_upsample(3.5 * resized, resized, clean + noise, True)
    assert relit[..., :32].std() < 1.15 * noise.std()
    assert (relit[..., 49] - relit[..., 51]).mean() > 2.5 * (0.25 - 0.05)


@pytest.mark.parametrize("center", [(60, 60), (63, 66), (66.5, 61)])
def test_lamp_gets_a_round_core_at_its_center_and_a_lit_wall_does_not(center):
    row, column = torch.meshgrid(torch.arange(256.0), torch.arange(256.0), indexing="ij")
    distance = (row - center[0]).hypot(column - center[1])
    lit = 0.03 + 0.6 * (-distance.square() / 150).exp() + 0.4 * (row > 160)
    source, relit = torch.full((1, 3, 256, 256), 0.5), F.avg_pool2d(lit.expand(1, 3, -1, -1), 8)
    sharp, soft = (
        guided_upsample(relit, F.avg_pool2d(source, 8), source, True, torch.tensor(strength))[0, 0]
        for strength in (1.0, 0.0)
    )
    assert soft.max() < 0.65 and sharp[distance < 3].min() == 1
    assert torch.allclose(sharp[distance > 7], soft[distance > 7], atol=1e-5)


@pytest.mark.parametrize(("color", "has_core"), [((0.6, 0.55, 0.45), True), ((0.4, 0.6, 0.55), False)])
def test_warm_lamp_gets_a_core_and_pale_green_signal_keeps_its_hue(color, has_core):
    source, relit = torch.full((1, 3, 128, 128), 0.5), torch.full((1, 3, 16, 16), 0.03)
    relit[0, :, 8, 8] = torch.tensor(color)
    result = guided_upsample(relit, F.avg_pool2d(source, 8), source, True, torch.tensor(1.0))
    assert (result.max() > 0.6) == has_core
