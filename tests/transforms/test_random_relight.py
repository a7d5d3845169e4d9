import pickle
import zlib

import albumentations
import numpy as np
import pytest
import torch
from conftest import make_street_image
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from helios import HeliosError
from helios.transforms import RandomRelightConfig
from helios.transforms import albumentations as for_albumentations
from helios.transforms import torchvision as for_torchvision

PIXELS = np.asarray(make_street_image(0)[0])


def test_transform_torchvision_relights_only_images(relighter, model_directory):
    transform = pickle.loads(pickle.dumps(for_torchvision.RandomRelight(-12, p=1, model=model_directory)))
    image = tv_tensors.Image(torch.tensor(PIXELS).permute(2, 0, 1))
    boxes = tv_tensors.BoundingBoxes([[1, 2, 30, 40]], format="XYXY", canvas_size=(54, 96))
    target = {
        "boxes": boxes,
        "mask": tv_tensors.Mask(image.clone()),
        "labels": torch.tensor([3]),
        "gray": Image.new("L", (96, 54)),
    }
    relit, same = transform(image, target)
    assert isinstance(relit, tv_tensors.Image) and np.array_equal(relit.permute(1, 2, 0), relighter(PIXELS, -12))
    assert all(same[key] is target[key] for key in target)
    assert np.array_equal(transform(make_street_image(0)[0]), relighter(PIXELS, -12))


def test_transform_albumentations_relights_only_images(relighter, model_directory):
    steps = [for_albumentations.RandomRelight(-12, p=1, model=model_directory)]
    transform = pickle.loads(pickle.dumps(albumentations.Compose(steps, {"format": "yolo", "clip": False})))
    result = transform(image=PIXELS, mask=PIXELS, bboxes=[[0.5, 0.5, 0.25, 0.25, 1]])
    assert np.array_equal(result["image"], relighter(PIXELS, -12)) and np.array_equal(result["mask"], PIXELS)
    assert np.allclose(result["bboxes"], [[0.5, 0.5, 0.25, 0.25, 1]])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("library", ["torchvision", "albumentations"])
def test_transform_draws_differ_across_workers_and_epochs_and_repeat_with_seed(model_directory, library):
    module = {"torchvision": for_torchvision, "albumentations": for_albumentations}[library]
    transform = module.RandomRelight((-8, 8), p=0.5, model=model_directory)
    pipeline = v2.Compose([transform]) if library == "torchvision" else albumentations.Compose([transform])

    def compute_checksum(_):
        return zlib.crc32(
            pipeline(make_street_image(0)[0]).tobytes()
            if module is for_torchvision
            else pipeline(image=PIXELS)["image"]
        )

    def run_epoch(seed):
        torch.manual_seed(seed)
        return list(DataLoader(range(16), num_workers=2, multiprocessing_context="fork", collate_fn=compute_checksum))

    compute_checksum(None)  # the parent has used the model before it forks
    first, second = run_epoch(0), run_epoch(1)
    relit = [value for value in first + second if value != zlib.crc32(PIXELS)]
    assert 8 < len(relit) < 24 and len(set(relit)) == len(relit) and run_epoch(0) == first


@pytest.mark.parametrize(
    "options",
    [
        {"p": 2},
        {"sun": (0, 91)},
        {"sun": (1, 2, 3)},
        {"lights": -1},
        {"lights": (0, 2)},
        {"variety": 2},
        {"camera": "on"},
    ],
)
def test_transform_rejects_invalid_options_on_construction(options):
    with pytest.raises(HeliosError):
        for_torchvision.RandomRelight(**options)


def test_bgr_transforms_reverse_the_rgb_result(relighter, model_directory):
    bgr, expected = PIXELS[..., ::-1].copy(), relighter(PIXELS, -12)[..., ::-1]
    options = {"sun": -12, "p": 1, "model": model_directory, "bgr": True}
    assert np.array_equal(for_albumentations.RandomRelight(**options)(image=bgr)["image"], expected)
    relit = for_torchvision.RandomRelight(**options)(torch.tensor(bgr).permute(2, 0, 1))
    assert np.array_equal(relit.permute(1, 2, 0), expected)


def test_transform_clamps_overshoot_but_rejects_normalized_images(relighter, model_directory):
    transform = for_torchvision.RandomRelight(-12, p=1, model=model_directory)
    resized = v2.Resize((80, 120), v2.InterpolationMode.BICUBIC)((torch.tensor(PIXELS).permute(2, 0, 1) > 128).float())
    assert resized.max() > 1.05 and torch.equal(transform(resized), relighter(resized.clamp(0, 1), -12))
    with pytest.raises(HeliosError, match="must lie in"):
        transform(2 * resized - 1)


def test_torchvision_transform_relights_a_batch_of_videos(relighter, model_directory):
    frames = torch.tensor(np.stack([make_street_image(seed)[0] for seed in range(6)])).permute(0, 3, 1, 2)
    relit = for_torchvision.RandomRelight(-12, p=1, model=model_directory)(
        tv_tensors.Video(frames.unflatten(0, (2, 3)))
    )
    assert isinstance(relit, tv_tensors.Video) and torch.equal(relit, relighter(frames, -12).unflatten(0, (2, 3)))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_compose_seed_repeats_a_run_whose_epochs_differ(monkeypatch, persistent_workers):
    monkeypatch.setattr(RandomRelightConfig, "relight", lambda self, image, params: image * params["altitude"])

    def run_epochs(seed, torch_seed):
        torch.manual_seed(torch_seed)
        pipeline = pickle.loads(
            pickle.dumps(albumentations.Compose([for_albumentations.RandomRelight(p=1)], seed=seed))
        )
        loader = DataLoader(
            range(4),
            num_workers=2,
            collate_fn=lambda _: zlib.crc32(pipeline(image=PIXELS)["image"]),
            multiprocessing_context="fork",
            persistent_workers=persistent_workers,
        )
        return [*loader, *loader]

    first = run_epochs(1, torch_seed=0)
    assert len(set(first)) == 8 and run_epochs(1, torch_seed=1) == first != run_epochs(2, torch_seed=0)


@pytest.mark.parametrize("module", [for_torchvision, for_albumentations])
@pytest.mark.parametrize("options", [{"suns": -20}, {"p": "0.5"}, {"sun": "night"}, {"bgr": "no"}])
def test_transform_names_its_call_for_a_wrong_keyword_or_type(module, options):
    with pytest.raises(HeliosError, match=r"^RandomRelight\(\): "):
        module.RandomRelight(**options)


@pytest.mark.parametrize("module", [for_torchvision, for_albumentations])
def test_transform_draws_from_a_directory_of_bright_references(module, tmp_path):
    for level in (100, 140):
        Image.new("RGB", (64, 36), (level,) * 3).save(tmp_path / f"{level}.png")
    relight = make_array_function(module, reference=tmp_path)
    means = {relight().mean() for _ in range(6)}
    assert len(means) == 2 and min(means) > 1.3 * make_array_function(module, variety=0)().mean()


def make_array_function(module, **options):
    """Return a function that applies the transform of `module`, with the bundled model, to `PIXELS`."""
    transform = pickle.loads(pickle.dumps(module.RandomRelight(-20, p=1, **options)))
    if module is for_torchvision:
        torch.manual_seed(0)
        return lambda: np.asarray(transform(Image.fromarray(PIXELS)))
    transform.set_random_seed(0)
    return lambda: transform(image=PIXELS)["image"]


@pytest.mark.parametrize("module", [for_torchvision, for_albumentations])
@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ({}, 3),
        ({"variety": 0}, 1),
        ({"reference": PIXELS // 5}, 1),
        ({"variety": 0, "lights": (0, 1)}, 3),
        ({"variety": 0, "camera": True}, 3),
    ],
)
def test_transform_draws_variety_lights_and_camera_for_each_call(module, options, expected_count):
    first, second = ([f().tobytes() for f in [make_array_function(module, **options)] * 3] for _ in range(2))
    assert first == second and len(set(first)) == expected_count


def test_transform_draws_lights_across_its_range():
    transform = for_torchvision.RandomRelight(p=1, lights=(0.2, 0.6))
    torch.manual_seed(0)
    draws = [transform.make_params([])["lights"] for _ in range(200)]
    assert 0.2 <= min(draws) < 0.22 and 0.58 < max(draws) <= 0.6
