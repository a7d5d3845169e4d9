"""Real training libraries load a relit set, and find night pixels and every label."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sample_datasets import CARS, write_cityscapes, write_coco, write_kitti, write_nuscenes, write_voc, write_yolo
from torchvision import datasets

import helios
from helios.transforms.albumentations import RandomRelight

pytestmark = pytest.mark.slow

MAX_NIGHT_MEAN = 70  # the day frames' mean is above 130


@pytest.fixture(params=[False, True], ids=["relit", "combined"])
def relight_dataset(request, tmp_path, monkeypatch):
    """Return a function that writes `in` and relights it to `out`, and returns whether each output frame is dark."""
    monkeypatch.chdir(tmp_path)

    def run(write_dataset):
        write_dataset(Path("in"))
        assert not helios.relight_files("in", "out", sun=-20, only="day", combine=request.param).errors
        return [False, True, True] if request.param else [True]

    return run


@pytest.fixture
def load_yolo_dataset(tmp_path, monkeypatch):
    """Ultralytics is offline, with its settings in `tmp_path` and analytics off."""
    (tmp_path / "settings").mkdir()
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "settings"))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    from ultralytics import settings
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset, utils

    settings.update(sync=False)
    monkeypatch.setattr(utils, "check_font", lambda name: None)  # it would download one

    def load(path, split, augment=False, **overrides):
        data = utils.check_det_dataset(str(path), autodownload=False)
        return YOLODataset(data[split], data=data, imgsz=96, augment=augment, hyp=get_cfg(overrides=overrides))

    return load


def list_darkness(images):
    return sorted(bool(np.mean(image) < MAX_NIGHT_MEAN) for image in images)


@pytest.mark.parametrize("split", ["train", "val"])
def test_ultralytics_loads_the_output(relight_dataset, load_yolo_dataset, split):
    expected = relight_dataset(write_yolo)
    expected = expected[:2] if split == "val" else expected  # a combined set's `val` has only the sources
    dataset = load_yolo_dataset("out/data.yaml", split)
    assert list_darkness(dataset.load_image(index)[0] for index in range(len(dataset))) == expected
    assert [label["cls"].ravel().tolist() for label in dataset.labels] == [[1, 1]] * len(expected)


def test_ultralytics_recipe_gives_the_rgb_result(load_yolo_dataset, tmp_path):
    import albumentations

    write_yolo(tmp_path / "in")
    night = albumentations.to_dict(RandomRelight(-20, p=1, bgr=True, variety=0))  # as its trainer stores it
    fixed = dict.fromkeys(("mosaic", "hsv_h", "hsv_s", "hsv_v", "fliplr", "scale", "translate"), 0.0)
    plain, relit = (
        load_yolo_dataset(tmp_path / "in/data.yaml", "val", True, augmentations=steps, **fixed)[0]["img"]
        for steps in ([], [night])
    )
    assert np.array_equal(relit, helios.Relighter(device="cpu")(plain, -20))


def test_pycocotools_loads_the_output(relight_dataset):
    expected = relight_dataset(write_coco)
    images, targets = zip(*datasets.CocoDetection("out", "out/instances.json"), strict=True)
    assert list_darkness(images) == expected
    assert [[(item["bbox"][0], item["iscrowd"]) for item in target] for target in targets] == [[(6, 0), (70, 0)]] * len(
        expected
    )


def test_torchvision_loads_voc(relight_dataset):
    expected = relight_dataset(write_voc)
    images, targets = zip(*datasets.VOCDetection("out"), strict=True)
    assert list_darkness(images) == expected
    assert [len(target["annotation"]["object"]) for target in targets] == [2] * len(expected)
    source_mask = Image.open("in/VOCdevkit/VOC2012/SegmentationClass/000001.png")
    assert [np.array_equal(mask, source_mask) for _, mask in datasets.VOCSegmentation("out")] == [True] * len(expected)


def test_torchvision_loads_kitti(relight_dataset):
    expected = relight_dataset(write_kitti)
    images, targets = zip(*datasets.Kitti("out"), strict=True)
    assert list_darkness(images) == expected
    assert [[tuple(item["bbox"]) for item in target] for target in targets] == [CARS] * len(expected)


def test_torchvision_loads_cityscapes(relight_dataset):
    expected = relight_dataset(write_cityscapes)
    images, targets = zip(*datasets.Cityscapes("out", target_type=["semantic", "polygon"]), strict=True)
    assert list_darkness(images) == expected
    source_mask = Image.open("in/gtFine/train/town/town_000000_000001_gtFine_labelIds.png")
    assert all(np.array_equal(mask, source_mask) and len(polygons["objects"]) == 3 for mask, polygons in targets)


def test_nuscenes_devkit_loads_the_output(tmp_path):
    devkit = pytest.importorskip("nuscenes.nuscenes", reason="it requires NumPy 1: install it with --no-deps")
    write_nuscenes(tmp_path / "in")
    helios.relight_files(tmp_path / "in", tmp_path / "out", sun=-20, only="day")
    tables = devkit.NuScenes("v1.0-mini", str(tmp_path / "out"), verbose=False)
    sample = tables.get("sample", "day")
    paths = {channel: tables.get_sample_data_path(token) for channel, token in sample["data"].items()}
    assert list_darkness(Image.open(paths[channel]) for channel in ("CAM_FRONT", "CAM_BACK")) == [True, True]
    assert Path(paths["LIDAR_TOP"]).read_text() == "points" and sample["anns"] == ["box"]
