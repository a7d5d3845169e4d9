"""Telling frames from labels in a tree of no known format."""

from pathlib import Path

import numpy as np
import pytest
from conftest import EXAMPLE_IMAGE, assert_single_line_error, make_street_image, read_table_rows
from PIL import Image
from sample_datasets import make_class_mask, read_outputs, save_image

from helios.data.dataset import scan_dataset
from helios.media.listing import list_tree

PHOTO = Image.open(EXAMPLE_IMAGE).resize((96, 54))
GRADIENT = Image.linear_gradient("L").resize((96, 54))
DEPTH = Image.fromarray(np.random.default_rng(0).integers(0, 65535, (54, 96), np.uint16))
ANGLES = np.random.default_rng(0).uniform(0, np.pi, (54, 96))
NORMALS = Image.fromarray((127.5 + 127.5 * np.dstack([np.cos(ANGLES), 0 * ANGLES, np.sin(ANGLES)])).astype(np.uint8))
COLOR_MASK = Image.fromarray(np.uint8([[70, 130, 180], [128, 64, 128], [70, 70, 70], [0, 0, 142]])[make_class_mask()])


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("trainannot/0001.png", make_class_mask()),
        ("other/x.png", make_class_mask("P")),
        ("other/0001_b.png", COLOR_MASK),
        ("ground_truth/0001.jpg", COLOR_MASK.resize((960, 540), Image.Resampling.NEAREST)),
        ("masks/0001_mask.jpg", GRADIENT.point(lambda value: 255 * (value > 150))),
        ("depth/0001_depth.jpg", GRADIENT),
        ("d_7.png", DEPTH),
        ("depth/image_02/0001.png", DEPTH),
        ("other/0001.png", NORMALS),
    ],
)
def test_label_image_is_copied(relight, name, image):
    save_image("in/train/0001.jpg")
    save_image(f"in/{name}", image)
    assert "2 input files: 1 relit, 1 copied" in relight("in -o out").stdout
    assert Path("out", name).read_bytes() == Path("in", name).read_bytes()


@pytest.mark.parametrize(
    ("names", "image"),
    [
        (["Event/0001.jpg", "Normal/0001.jpg"], PHOTO),
        (["00/image_0/000000.png", "00/image_1/000000.png"], PHOTO.convert("L")),
        (["left/1.png", "right/1.png"], make_street_image(0)[0].convert("L")),
        (["a.jpg", "green_thumb.jpg"], PHOTO),
        (["semantic_drive/1.jpg", "semantic_drive/2.jpg"], PHOTO),
    ],
)
def test_photo_is_relit_whatever_its_name(relight, names, image):
    for name in names:
        save_image(f"in/{name}", image)
    relight("in -o out")
    assert [row["image"] for row in read_table_rows("out/manifest.csv")] == names


@pytest.mark.parametrize(("name", "image"), [("depth/0001.jpg", PHOTO), ("x.png", COLOR_MASK), ("x.jpg", GRADIENT)])
def test_ambiguous_image_stops_the_job_until_a_flag_settles_it(relight, name, image):
    save_image("in/rgb/0001.jpg")
    save_image(f"in/{name}", image)
    error = assert_single_line_error(relight("in -o out"))
    assert name in error and "--labels" in error and "--frames" in error and not Path("out").exists()
    assert "1 written" in relight(f"in -o out --labels {name}").stdout
    assert Path("out", name).read_bytes() == Path("in", name).read_bytes()
    assert "1 written to out, 0 failed, 1 done earlier" in relight(f"in -o out --frames {name}").stdout
    assert Path("out", name).read_bytes() != Path("in", name).read_bytes()


@pytest.mark.parametrize("glob", ["odd", "odd/*", "**/odd/*.png", "*_x.PNG"])
def test_labels_glob_marks_label_images(relight, glob):
    save_image("in/a.jpg")
    save_image("in/deep/odd/b_x.png")
    assert "1 written" in relight("in -o out --labels", glob).stdout
    assert read_outputs("out")["deep/odd/b_x.png"] == Path("in/deep/odd/b_x.png").read_bytes()


@pytest.mark.parametrize("flag", ["--labels", "--frames"])
def test_glob_without_match_is_an_error(relight, flag):
    save_image("in/a.jpg")
    assert f"{flag} maks matches no file" in assert_single_line_error(relight(f"in -o out {flag} maks"))


@pytest.mark.parametrize(("name", "count"), [("camvid", 445), ("7scenes", 25), ("bdd100k-val", 672), ("nuimages", 78)])
def test_real_frames_are_told_from_their_labels(real_data, name, count):
    dataset = scan_dataset(list_tree((real_data / name).absolute()), {})
    assert len(dataset.frames) == count and not dataset.ambiguous
    assert {path.suffix for path in dataset.frames} == {".jpg"}
