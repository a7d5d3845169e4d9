import numpy as np
import pytest
import torch
from conftest import make_street_image

from helios import HeliosError, LowLightCamera

IDEAL = {"motion_blur": 0, "bloom": 0, "exposure": 0, "exposure_jitter": 0, "shot_noise": 0, "read_noise": 0}
IDEAL |= {"highlight_gain": 0, "noise_reduction": 0}
GRAY = np.full((720, 720, 3), 0.5, np.float32)


def record(image, sun=-20, seed=0, **parameters):
    """Apply a camera that has only the given effects."""
    return LowLightCamera(**(IDEAL | {"jpeg_quality": 100} | parameters))(image, sun, seed)


def test_camera_is_identity_by_day_and_grows_toward_night():
    image, camera = np.asarray(make_street_image(0, "dusk", (160, 90))[0]), LowLightCamera()
    errors = [np.abs(camera(image, sun).astype(int) - image).mean() for sun in (30, 4, 0, -5, -10, -30)]
    assert errors[0] == errors[1] == 0 < errors[2] < errors[3] < errors[4] == errors[5]


def test_camera_is_seeded_and_preserves_the_input_type():
    image, camera = make_street_image(0, "dusk")[0], LowLightCamera()
    expected = np.asarray(camera(image, -20, seed=1))
    batch = torch.tensor(np.stack([image] * 2)).permute(0, 3, 1, 2)
    first, second = camera(batch, -20, seed=1).permute(0, 2, 3, 1)
    assert np.array_equal(first, expected) and np.array_equal(second, camera(image, -20, seed=1, frame_index=1))
    assert np.array_equal(camera([image, image], [-20, 30], seed=1), [expected, image])
    assert not np.array_equal(camera(image, -20, seed=2), expected)


def test_sequence_shares_its_exposure_but_not_its_noise():
    camera = LowLightCamera(**IDEAL | {"exposure_jitter": 1, "read_noise": 0.01, "jpeg_quality": 100})
    first, second, other = camera(np.stack([GRAY] * 3), -20, sequence=["a", "a", "b"])
    assert abs(first.mean() - second.mean()) < 0.001 < 0.01 < abs(first.mean() - other.mean())
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("size", [(160, 90), (960, 720)])
def test_camera_treats_uint8_and_float_images_alike(size):
    image, camera = np.asarray(make_street_image(0, "dusk", size)[0]), LowLightCamera(jpeg_quality=100)
    assert np.abs(camera(image, -20) - 255 * camera(image / 255, -20)).mean() < 0.5


def test_exposure_scales_linear_intensity():
    assert np.mean(record(GRAY, exposure=-1) ** 2.2) == pytest.approx(0.5**2.2 / 2, rel=0.02)


def test_shot_noise_grows_with_the_exposed_signal_and_read_noise_does_not():
    def compute_variance_ratio(**noise):
        bright, dark = (np.var(record(GRAY, exposure=stops, **noise) ** 2.2) for stops in (0, -2))
        return bright / dark

    assert compute_variance_ratio(shot_noise=0.03) == pytest.approx(4, rel=0.15)
    assert compute_variance_ratio(read_noise=0.01) == pytest.approx(1, rel=0.15)


def test_noise_follows_motion_blur_and_precedes_compression():
    deviation = record(GRAY, read_noise=0.01).std()
    assert record(GRAY, read_noise=0.01, motion_blur=0.02).std() == pytest.approx(deviation, rel=0.05)
    assert record(GRAY, read_noise=0.01, jpeg_quality=10).std() < 0.5 * deviation


def test_downscaled_frames_get_averaged_noise():
    full, half = (record(image, read_noise=0.01)[..., 1].std() for image in (GRAY, GRAY[::2, ::2]))
    assert 0.45 < half / full < 0.7


def test_motion_blur_conserves_light_and_does_not_move_objects():
    image = np.zeros_like(GRAY)
    image[300:306, 400:406] = 1
    light = record(image, motion_blur=0.04)[..., 1] ** 2.2
    assert light.max() < 0.6 and light.sum() == pytest.approx(36, rel=0.05)
    assert (np.indices(light.shape) * light).sum((1, 2)) / light.sum() == pytest.approx([302.5, 402.5], abs=0.1)


def test_noise_reduction_removes_weak_texture_and_keeps_edges():
    image = np.full((720, 720, 3), 60, np.uint8)
    image[100:104], image[500:504] = 62, 200
    weak, strong = (record(image, noise_reduction=4)[row, 360, 1] - 60 for row in (101, 501))
    assert weak <= 1 and strong == pytest.approx(140, abs=3)


def test_highlight_gain_leaves_midtones_alone():
    image = np.full_like(GRAY, 0.4)
    image[:360] = 0.6
    output = record(image, highlight_gain=2)[..., 1] ** 2.2
    assert [output[100, 0], output[600, 0]] == pytest.approx([3 * 0.6**2.2 - 0.5, 0.4**2.2], rel=0.02)


def test_bloom_surrounds_only_highlights():
    image = np.zeros_like(GRAY)
    image[100:120, 100:120], image[500:520, 500:520] = 1, 0.4
    output = record(image, bloom=1)
    assert output[110, 128].min() > 0.1 and output[510, 528].max() < 0.01


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 4000, 3), (0, 8, 8, 3)])
def test_camera_accepts_extreme_shapes(shape):
    assert LowLightCamera()(np.zeros(shape, np.uint16), -20).shape == shape


def test_camera_rejects_invalid_values():
    with pytest.raises(ValueError, match="jpeg_quality"):
        LowLightCamera(jpeg_quality=0)
    with pytest.raises(HeliosError, match="altitude must be"):
        LowLightCamera()(GRAY, float("nan"))
