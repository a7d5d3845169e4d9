"""Each dataset format, through helios-relight and helios-data."""

import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import assert_single_line_error, invoke_cli, make_street_image, read_file_tree, read_table_rows
from PIL import Image
from PIL.ExifTags import Base as Tag
from sample_datasets import (
    BOX_DATASETS,
    CARS,
    FRAMES,
    YOLO_CARS,
    load_cars,
    load_json,
    make_class_mask,
    make_coco_content,
    make_scalabel_frame,
    read_outputs,
    save_frame,
    save_image,
    write_cityscapes,
    write_coco,
    write_cvat,
    write_darknet,
    write_fiftyone_labels,
    write_fiftyone_samples,
    write_kitti,
    write_labelme,
    write_nuscenes,
    write_scalabel,
    write_text,
    write_voc,
    write_yolo,
)

from helios.batch.options import BatchOptions
from helios.batch.plan import make_plan
from helios.cli.data import app as data_app
from helios.data.boxes import load_boxes, load_objects
from helios.data.manifest import read_manifest

ROOT = Path("in")


@pytest.mark.parametrize("write_dataset", BOX_DATASETS)
def test_output_has_whole_labels_and_no_trace_of_the_source(relight, write_dataset):
    write_dataset(ROOT)
    sources = read_file_tree(ROOT)
    result = relight("in -o out --only day")
    assert result.exit_code == 0 and f"{len(sources)} input files" in result.stdout
    assert load_cars("out/manifest.csv") == [CARS]
    for name, content in read_outputs("out").items():
        assert "000002" not in name and not name.endswith(".npy")
        assert b"000002" not in content and f"{ROOT.absolute()}".encode() not in content and b"/9j/" not in content
    assert read_file_tree(ROOT) == sources


@pytest.mark.parametrize("write_dataset", BOX_DATASETS)
def test_combine_keeps_every_source_beside_its_results(relight, write_dataset):
    write_dataset(ROOT)
    assert relight("in -o out --only day --combine --sun -20,-9..-5").exit_code == 0
    rows = read_table_rows("out/manifest.csv")
    assert [row["altitude_source"] for row in rows] == ["model-labelled"] * 2 + ["relit"] * 2
    assert float(rows[0]["altitude"]) > 0 > float(rows[1]["altitude"])
    assert [re.search("sun[^_]+", row["image"])[0] for row in rows[2:]] == ["sun-20", "sun-9to-5"]
    assert all(Path("out", row["image"]).read_bytes() == Path("out", row["source"]).read_bytes() for row in rows[:2])
    assert load_cars("out/manifest.csv") == [CARS] * 4
    outputs = read_outputs("out")
    assert "0 written to out, 0 failed, 2 done" in relight("in -o out --only day --combine --sun -20,-9..-5").stdout
    assert read_outputs("out") == outputs


@pytest.mark.parametrize("write_dataset", BOX_DATASETS)
def test_import_recognizes_the_format(relight, write_dataset):
    write_dataset(ROOT)
    assert "took 2 frames" in invoke_cli(data_app, "import", "dataset", "in").stdout
    assert load_cars("manifest.csv") == [CARS] * 2
    assert relight("manifest.csv -o out --only day").exit_code == 0
    assert load_cars("out/manifest.csv") == [CARS]


@pytest.mark.parametrize("write_dataset", BOX_DATASETS)
def test_label_edits_decide_whether_an_invisible_box_is_hidden(relight, blacken_left_half, write_dataset):
    write_dataset(ROOT)
    for label_edits in ("none", "flag", "ignore"):
        assert "1 boxes hold" in relight(f"in -o {label_edits} --only day --label-edits {label_edits}").stdout
    untouched, flagged, ignored = (
        load_objects(read_manifest(Path(name, "manifest.csv")))[0] for name in ("none", "flag", "ignore")
    )
    assert [(item.is_ignored, item.is_invisible) for item in untouched] == [(False, False)] * 2
    assert [item.is_ignored for item in flagged] == [False] * 2
    has_flags = write_dataset in (write_coco, write_scalabel, write_voc, write_labelme, write_cvat)
    has_flags |= write_dataset in (write_fiftyone_labels, write_fiftyone_samples)
    assert [item.is_invisible for item in flagged] == [has_flags, False]
    can_hide = write_dataset not in (write_cityscapes, write_labelme)
    assert sum(not item.is_ignored for item in ignored) == (1 if can_hide else 2)


def test_label_edits_none_copies_labels_byte_for_byte(relight, blacken_left_half):
    save_frame("in/a.jpg")
    write_text("in/labels.json", f" {json.dumps([make_scalabel_frame('a.jpg')], indent=3)}\n")
    relight("in -o out --label-edits none")
    assert Path("out/labels.json").read_bytes() == Path("in/labels.json").read_bytes()


def test_coco_never_gets_the_ignore_key(relight, blacken_left_half):
    write_coco(ROOT)
    relight("in -o out --label-edits ignore")
    assert not any("ignore" in annotation for annotation in load_json("out/instances.json")["annotations"])


def test_combined_coco_has_unique_ids(relight):
    write_coco(ROOT)
    relight("in -o out --combine")
    content = load_json("out/instances.json")
    assert len({image["id"] for image in content["images"]}) == 4
    assert len({annotation["id"] for annotation in content["annotations"]}) == 8
    assert all(Path(image["file_name"]).is_relative_to(Path("out").absolute()) for image in content["images"])


@pytest.mark.parametrize("root", ["path: {}", "path: in", "path: /moved/since/in", "path: ../datasets/x", ""])
def test_ultralytics_config_names_the_output(relight, root):
    write_yolo(ROOT)
    splits = f"train: ../images/train\nval: [{ROOT.absolute()}/val.txt]\ntest: absent\n"
    write_text("in/data.yaml", f"{root.format(ROOT.absolute())}\n{splits}names: [bus, car]\ndownload: day.zip\n")
    with Path("in/labels/train.cache").open("wb") as cache:
        np.save(cache, {"labels": []})
    relight("in -o out")
    config = yaml.safe_load(Path("out/data.yaml").read_text())
    assert config == {"train": "images/train", "val": ["val.txt"], "test": "absent", "names": ["bus", "car"]}
    assert Path("out/val.txt").read_text().split() == [f"{Path.cwd()}/out/images/train/{stem}.jpg" for stem in FRAMES]
    assert not Path("out/labels/train.cache").exists()


def test_darknet_lists_follow_dropped_and_renamed_frames(relight):
    write_darknet(ROOT)
    relight("in -o out --only day")
    assert Path("out/train.txt").read_text().split() == [f"{Path.cwd()}/out/obj_train_data/000001.png"]
    assert Path("out/obj.data").read_text() == f"classes = 2\ntrain = {Path.cwd()}/out/train.txt\nnames = obj.names\n"


@pytest.mark.parametrize(("name", "content"), [("data.yaml", "train: {}\nnames: [car]"), ("train.txt", "{}/b.jpg")])
def test_reference_outside_the_input_is_an_error(relight, name, content):
    save_frame("in/a.jpg")
    save_frame("other/b.jpg")
    write_text(ROOT / name, content.format(Path("other").absolute()))
    assert "outside" in assert_single_line_error(relight("in -o out"))
    assert not Path("out", name).exists()


def test_yolo_boxes_refer_to_the_upright_image(relight, blacken_left_half):
    exif = Image.Exif()
    exif[Tag.Orientation] = 6
    save_image("in/images/a.jpg", make_street_image(0)[0].transpose(Image.Transpose.ROTATE_90), exif=exif)
    write_text("in/labels/a.txt", YOLO_CARS)
    relight("in -o out --label-edits ignore")
    assert Path("out/labels/a.txt").read_text() == YOLO_CARS.splitlines(keepends=True)[1]
    ((box,),) = load_boxes(read_manifest(Path("out/manifest.csv")))
    assert box[1:] == pytest.approx((20, 96 - 90, 40, 96 - 70))


@pytest.mark.parametrize(
    ("config", "line"),
    [("", "0 0.25 0.5 0.75 0.5 0.75 1"), ("kpt_shape: [2, 3]", "0 0.5 0.75 0.5 0.5 0.3 0.6 2 0.6 0.9 1")],
)
def test_yolo_segments_and_poses_give_their_box(relight, config, line):
    save_frame("in/images/a.jpg")
    write_text("in/labels/a.txt", line)
    write_text("in/data.yaml", f"train: images\nval: images\nnames: {{0: person}}\n{config}")
    relight("in -o out")
    assert load_boxes(read_manifest(Path("out/manifest.csv"))) == [[("person", 24, 27, 72, 54)]]
    assert Path("out/labels/a.txt").read_text() == line


def test_invalid_box_is_named_and_its_file_is_still_updated(relight):
    frames = [make_scalabel_frame(name) for name in ("a.jpg", "b.jpg")]
    frames[1]["labels"][0]["box2d"]["x1"] = None
    for frame in frames:
        save_frame(ROOT / frame["name"])
    write_text("in/labels.json", frames)
    assert "box 1 of b.jpg is invalid" in relight("in -o out").stdout
    assert load_json("out/labels.json") == [frame | {"attributes": {"timeofday": "night"}} for frame in frames]


def test_json_lines_are_carried_and_follow_their_frames(relight):
    lines = [f'{{"lanes": [[-2, 60]], "raw_file": "clips/{name}/20.jpg"}}\n' for name in ("60", "120")]
    save_frame("in/clips/60/20.jpg")
    save_frame("in/clips/120/20.jpg", "night")
    write_text("in/label_data.json", "".join(lines))
    relight("in -o all")
    relight("in -o some --only day")
    assert [Path(name, "label_data.json").read_text() for name in ("all", "some")] == ["".join(lines), lines[0]]


def test_list_of_pairs_and_unknown_config_follow_the_output(relight):
    save_frame("in/rgb/a 1.png")
    save_image("in/annot/a 1.png", make_class_mask())
    write_text("in/pairs.txt", f"{ROOT.absolute()}/rgb/a 1.png annot/a 1.png")
    write_text("in/config.py", f"root = '{ROOT.absolute()}/'\nother = '{ROOT.absolute()}2'\n")
    relight("in -o out --combine")
    expected = [f"{Path.cwd()}/out/rgb/{name} annot/{name}" for name in ("a 1.png", "sun-20_a 1.png")]
    assert Path("out/pairs.txt").read_text().splitlines() == expected
    assert Path("out/annot/sun-20_a 1.png").read_bytes() == Path("in/annot/a 1.png").read_bytes()
    assert Path("out/config.py").read_text() == f"root = '{Path.cwd()}/out/'\nother = '{ROOT.absolute()}2'\n"


def test_sensor_files_are_independent_copies(relight):
    write_kitti(ROOT)
    relight("in -o out")
    source, copy = (Path(root, "Kitti/raw/training/velodyne/000001.bin") for root in ("in", "out"))
    assert copy.read_text() == "points of 000001"
    copy.write_text("edited")
    assert source.read_text() == "points of 000001"


def test_nuscenes_keeps_maps_and_relinks_its_tables(relight):
    write_nuscenes(ROOT)
    assert "2 written" in relight("in -o out --only day").stdout
    rows = {row["token"]: row for row in load_json("out/v1.0-mini/sample_data.json")}
    assert set(rows) == {"CAM_FRONT-day", "CAM_BACK-day", "LIDAR_TOP-day", "LIDAR_TOP-night"}
    assert all(Path("out", row["filename"]).exists() and row["next"] in ("", *rows) for row in rows.values())
    assert Path("out/maps/boston.png").read_bytes() == Path("in/maps/boston.png").read_bytes()
    assert "cannot merge nuScenes" in assert_single_line_error(relight("in -o both --combine"))


def test_labels_match_by_path(relight):
    content = make_coco_content(["a/0001.jpg", "b/0001.jpg", "c/0001.jpg"])
    content["annotations"] = [content["annotations"][index] for index in (0, 3, 4, 5)]
    for ride in "ab":
        save_frame(f"in/day/{ride}/0001.jpg")
    write_text("in/labels.json", content)
    invoke_cli(data_app, "import", "folders", "in", "--labels", "in/labels.json")
    assert "dropped 1 entries with no image, such as c/0001.jpg" in relight("in -o out").stdout
    assert load_cars("manifest.csv") == load_cars("out/manifest.csv") == [CARS[:1], CARS[1:]]


def test_ambiguous_name_is_an_error(relight):
    for ride in "ab":
        save_frame(f"in/{ride}/0001.jpg")
    write_text("in/labels.json", make_coco_content(["0001.jpg"]))
    assert "which could be" in assert_single_line_error(relight("in -o out"))


def test_bdd100k_download_matches_each_subset(relight):
    videos = {"b1c66a42-6f7d68ca": "daytime", "b1c81faa-3df17267": "night"}
    for video in videos:
        for name in (f"100k/val/{video}", f"10k/val/{video}", f"10k/train/{video}"):
            save_frame(f"in/images/{name}.jpg")
        save_image(f"in/labels/sem_seg/colormaps/train/{video}.png")
        frames = [make_scalabel_frame(f"{video}-000000{n}.jpg", videoName=video, attributes=None) for n in (1, 2)]
        write_text(f"in/labels/box_track_20/val/{video}.json", frames)
        for subset in ("track", "seg_track_20"):
            for frame in frames:
                save_frame(f"in/images/{subset}/val/{video}/{frame['name']}")
    write_text("in/labels/det_20/det_val.json", [make_scalabel_frame(f"{v}.jpg", time) for v, time in videos.items()])
    write_text("in/labels/sem_seg/polygons/sem_seg_train.json", [{"name": f"{v}.jpg", "labels": []} for v in videos])
    assert "7 written" in relight("in -o out --only day --sun -25..-8").stdout
    rows = read_table_rows("out/manifest.csv")
    assert {row["sequence"] for row in rows} == {"b1c66a42"}
    assert {(row["image"].split("/b1c")[0], Path(row["labels"]).name) for row in rows} == {
        ("images/100k/val", "det_val.json"),
        ("images/10k/train", "sem_seg_train.json"),
        ("images/10k/val", ""),
        ("images/track/val", "b1c66a42-6f7d68ca.json"),
        ("images/seg_track_20/val", ""),
    }
    assert [path.name for path in Path("out/labels").rglob("*.png")] == ["b1c66a42-6f7d68ca.png"]


def test_planning_time_is_linear_in_frame_count(tmp_path):
    def measure_planning(ride_count):
        names = [f"ride{ride}/{number}.jpg" for ride in range(ride_count) for number in range(4)]
        write_text(tmp_path / "labels.json", make_coco_content(names))
        write_text(tmp_path / "m.csv", "image,labels\n" + "".join(f"{name},labels.json\n" for name in names))
        start = time.process_time()
        plan = make_plan([tmp_path / "m.csv"], tmp_path / "out", BatchOptions(sun=-20))
        assert all(len(job.frame.labels) == 1 for job in plan.jobs)
        return time.process_time() - start

    small, large = (min(measure_planning(ride_count) for _ in range(3)) for ride_count in (100, 1000))
    assert large < 30 * small  # quadratic growth gives 100
