"""Which files, frames and labels a relit or a combined set holds."""

import io
import re
from pathlib import Path
from xml.etree.ElementTree import parse

import numpy as np
import pytest
from conftest import assert_single_line_error, read_table_rows
from sample_datasets import (
    CARS,
    load_cars,
    load_json,
    make_coco_content,
    make_cvat_image,
    make_fiftyone_detections,
    make_scalabel_frame,
    read_outputs,
    save_frame,
    write_cvat,
    write_fiftyone_labels,
    write_fiftyone_samples,
    write_mot,
    write_text,
)

from helios.data.boxes import load_objects
from helios.data.manifest import read_manifest

ROOT = Path("in")


def encode_arrays(save, array):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def list_results(directory="out"):
    return [row["image"] for row in read_table_rows(f"{directory}/manifest.csv") if row["altitude_source"] == "relit"]


def test_only_text_and_sensor_data_are_copied(relight):
    save_frame("in/a.jpg")
    jpeg, points = Path("in/a.jpg").read_bytes(), np.ones((99, 4), np.float32)
    copied = {"route.gpx": "<gpx>é</gpx>".encode("latin-1"), "LICENSE": b"MIT\r\n"}
    copied |= dict.fromkeys(("velodyne/1.bin", "1.pcd.bin", "map.ply", "lidar/00.pkl.gz"), points.tobytes())
    copied |= {"depth.npy": encode_arrays(np.save, points), "poses.npz": encode_arrays(np.savez, np.ones((99, 3, 4)))}
    names = ("train.parquet", "data.arrow", "ride_0.db3", "DJI.LRF", "x.h5", "x.pkl", "x.bin", "x.npz", "blob")
    excluded = dict.fromkeys(names, b"HEAD" + jpeg)
    excluded["frames.npy"] = encode_arrays(np.save, np.ones((2, 3, 54, 96), np.float32))
    excluded["frames.npz"] = encode_arrays(np.savez, np.ones((54, 96, 3), np.uint8))
    for name, content in (copied | excluded).items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_bytes(content)
    assert f"{len(excluded)} left out as binary files" in relight("in -o out").stdout
    assert read_outputs("out").keys() == {*copied, "a.jpg", "manifest.csv"}
    relight("in -o out --labels *.h5")
    assert Path("out/x.h5").read_bytes() == excluded["x.h5"]


def test_cvat_gets_an_image_with_its_own_id_for_each_result(relight):
    write_cvat(ROOT)
    relight("in -o out --combine")
    images = parse("out/annotations.xml").findall("image")
    assert len({image.get("id") for image in images}) == 4
    assert all(Path("out/images/Train", image.get("name")).exists() and len(image) == 2 for image in images)


def test_cvat_shapes_and_attributes_give_their_boxes(relight):
    shapes = (
        '<box label="bus" xtl="10" ytl="20" xbr="50" ybr="30" rotation="90"/>'
        '<polygon label="person" points="1,2;9,4;5,8"><attribute name="iscrowd">true</attribute></polygon>'
        '<ellipse label="sign" cx="20" cy="20" rx="4" ry="2"><attribute name="iscrowd">false</attribute></ellipse>'
        '<mask label="van" rle="0, 12" left="3" top="4" width="4" height="3"/>'
        '<polyline label="lane" points="1,2;9,4"/>'
        '<tag label="scene"><attribute name="timeofday">daytime</attribute></tag>'
    )
    save_frame("in/a.jpg", "night")
    write_text("in/annotations.xml", f"<annotations>{make_cvat_image(0, 'a.jpg', extra=shapes)}</annotations>")
    relight("in -o out --only day")
    (objects,) = load_objects(read_manifest(Path("out/manifest.csv")))
    assert [(item.box.category, *map(round, item.box[1:]), item.is_ignored) for item in objects[2:]] == [
        ("bus", 25, 5, 35, 45, False),
        ("person", 1, 2, 9, 8, True),
        ("sign", 16, 18, 24, 22, False),
        ("van", 3, 4, 7, 7, False),
    ]
    assert parse("out/annotations.xml").findtext("image/tag/attribute") == "night"


def test_fiftyone_keys_and_object_ids_are_unique(relight):
    write_fiftyone_labels(Path("labels"))
    write_fiftyone_samples(Path("samples"))
    for name in ("labels", "samples"):
        relight(f"{name} -o {name}-out --combine")
    assert load_json("labels-out/labels.json")["labels"].keys() == {p.stem for p in Path("labels-out/data").iterdir()}
    ids = re.findall(r'"\$oid": "([0-9a-f]{24})"', Path("samples-out/samples.json").read_text())
    assert len(set(ids)) == len(ids) == 20


def test_fiftyone_class_index_may_be_a_float_but_not_null(relight):
    save_frame("in/data/a.jpg")
    write_text("in/labels.json", {"classes": ["bus", "car"], "labels": {"a": make_fiftyone_detections(1.0)}})
    relight("in -o out")
    assert load_cars("out/manifest.csv") == [CARS]
    write_text("in/labels.json", {"classes": None, "labels": {"a": make_fiftyone_detections(None)}})
    assert "its label is null" in relight("in -o out").stdout


@pytest.mark.parametrize("option", ["--combine", "--only day"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("via.json", {"a": {"filename": "0001.jpg", "regions": []}, "b": {"filename": "0002.jpg", "regions": []}}),
        ("dlib.xml", "<dataset><image file='0001.jpg'/><image file='0002.jpg'/></dataset>"),
        ("lights.yaml", "- path: 0001.jpg\n- path: 0002.jpg\n"),
        ("by_stem.json", {"0001": [], "0002": []}),
        ("by_stem.csv", "id,class\n0001,car\n0002,bus\n"),
    ],
)
def test_label_file_that_cannot_follow_its_frames_stops_the_job(relight, name, content, option):
    save_frame("in/0001.jpg")
    save_frame("in/0002.jpg", "night")
    write_text(ROOT / name, content)
    assert f"{name} names frames" in assert_single_line_error(relight(f"in -o out {option}"))
    assert not Path("out").exists()
    assert relight(f"in -o out {option} --labels {name}").exit_code == relight("in -o whole").exit_code == 0


def test_tracks_that_cannot_be_combined_stop_the_job(relight):
    save_frame("cvat/frame_000000.png")
    write_text("cvat/annotations.xml", '<annotations><track id="0"><box frame="0"/></track></annotations>')
    assert "CVAT for video" in assert_single_line_error(relight("cvat -o out --combine"))
    write_mot(ROOT)
    assert "pass the parent" in assert_single_line_error(relight("in/train/MOT17-02 -o out --combine"))
    assert not Path("out").exists()


CVAT_SPLITS = f"<annotations>{make_cvat_image(0, 'a.jpg')}{make_cvat_image(1, 'b.jpg', 'Validation')}</annotations>"
FIFTYONE_SPLITS = {"samples": [{"filepath": "a.jpg", "tags": ["train"]}, {"filepath": "b.jpg", "tags": ["test"]}]}
VOC_SPLITS = {"train": "a", "val": "b", "train_trainval": "a 1\nb 1", "train_val": "b 1"}


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["train/a", "test/b"], {}),
        (["road_test/train2017/a", "road_test/valid/b"], {}),
        (["x/a", "y/b"], {"data.yaml": "train: x\nval: y\nnames: [car]"}),
        (["training/a", "training/b"], {f"ImageSets/Main/{name}.txt": text for name, text in VOC_SPLITS.items()}),
        (
            ["a", "b"],
            {"instances_train.json": make_coco_content(["a.jpg"]), "val2017.json": make_coco_content(["b.jpg"])},
        ),
        (["a", "b"], {"annotations.xml": CVAT_SPLITS}),
        (["a", "b"], {"samples.json": FIFTYONE_SPLITS}),
        (["a", "b"], {"frames.csv": "a.jpg,train\nb.jpg,val\n"}),
        (["val/a", "b"], {"m.csv": "image,split\nval/a.jpg,train\nb.jpg,val\n"}),
    ],
)
def test_combine_adds_to_training_splits_only(relight, names, files):
    for name in names:
        save_frame(f"in/{name}.jpg")
    for name, content in files.items():
        write_text(ROOT / name, content)
    source = "in/m.csv" if "m.csv" in files else "in"
    assert "1 val and test frames are only copied" in relight(f"{source} -o out --combine").stdout
    assert [Path(name).name for name in list_results()] == ["sun-20_a.jpg"] and Path(f"out/{names[1]}.jpg").exists()
    assert not any(b"sun-20_b" in content for content in read_outputs("out").values())
    relight(f"{source} -o all --combine --all-splits")
    assert len(list_results("all")) == 2
    assert "all_splits was False" in assert_single_line_error(relight(f"{source} -o out --combine --all-splits"))


def test_val_list_gains_no_result_of_a_frame_that_is_also_trained_on(relight):
    save_frame("in/a.jpg")
    for split in ("train", "val"):
        write_text(f"in/{split}.txt", "a.jpg\n")
    relight("in -o out --combine")
    assert [Path(f"out/{split}.txt").read_text() for split in ("train", "val")] == ["a.jpg\nsun-20_a.jpg\n", "a.jpg\n"]


def test_combine_names_the_option_if_every_frame_is_held_out(relight):
    save_frame("val/a.jpg")
    assert "--all-splits" in assert_single_line_error(relight("val -o out --combine"))


def test_relit_mot_sequence_is_a_sequence_of_its_own(relight):
    write_mot(ROOT)
    relight("in -o out --combine")
    source, relit = read_outputs("in/train/MOT17-02"), read_outputs("out/train/sun-20_MOT17-02")
    assert read_outputs("out/train/MOT17-02") == source and relit.keys() == source.keys()
    assert relit["seqinfo.ini"] == source["seqinfo.ini"].replace(b"name=", b"name=sun-20_")
    assert relit["gt/gt.txt"] == source["gt/gt.txt"]
    relight("in -o night --only day")
    night = read_outputs("night/train/MOT17-02")
    assert night["seqinfo.ini"] == source["seqinfo.ini"] and night["det/det.txt"] == b"1,-1,7,21,20,20,0.9\n"


def test_config_line_that_ends_in_an_image_suffix_is_no_missing_image(relight):
    save_frame("in/a.jpg")
    write_text("in/camera.ini", "extension=.jpg\n")
    relight("in -o out")
    assert Path("out/camera.ini").read_text() == "extension=.jpg\n"


@pytest.mark.parametrize("stem", ["ride-000000", ""])
def test_relit_scalabel_video_has_its_own_name_directory_and_ids(relight, stem):
    frames = [make_scalabel_frame(f"{stem}{index}.jpg", videoName="ride", frameIndex=index) for index in (0, 1)]
    for frame in frames:
        save_frame(f"in/images/ride/{frame['name']}")
        frame["labels"] = [label | {"id": str(index)} for index, label in enumerate(frame["labels"])]
    write_text("in/labels/ride.json", frames)
    relight("in -o out --combine")
    combined = load_json("out/labels/ride.json")
    assert combined[:2] == frames and [frame["videoName"] for frame in combined[2:]] == ["sun-20_ride"] * 2
    assert all(Path("out/images", frame["videoName"], frame["name"]).exists() for frame in combined)
    assert [[label["id"] for label in frame["labels"]] for frame in combined[2:]] == [["sun-20_0", "sun-20_1"]] * 2
    assert load_cars("out/manifest.csv") == [CARS] * 4


def test_relit_coco_video_has_its_own_ids_and_links(relight):
    content = make_coco_content(["ride/1.jpg", "ride/2.jpg"]) | {"videos": [{"id": 1, "name": "ride"}]}
    for index, image in enumerate(content["images"]):
        save_frame(ROOT / image["file_name"])
        image |= {"video_id": 1, "prev_image_id": index - 1}
    for index, annotation in enumerate(content["annotations"]):
        annotation |= {"instance_id": index % 2, "attributes": {"track_id": index % 2}}
    write_text("in/tracks.json", content)
    relight("in -o out --combine --sun -20,-5")
    combined = load_json("out/tracks.json")
    videos, track_ids = {video["name"]: video["id"] for video in combined["videos"]}, []
    assert videos.keys() == {"ride", "sun-20_ride", "sun-5_ride"}
    for name, video_id in videos.items():
        first, second = (image for image in combined["images"] if image["video_id"] == video_id)
        assert (first["file_name"], first["prev_image_id"], second["prev_image_id"]) == (
            f"{name}/1.jpg",
            -1,
            first["id"],
        )
        annotations = [item for item in combined["annotations"] if item["image_id"] in (first["id"], second["id"])]
        assert all(item["attributes"]["track_id"] == item["instance_id"] for item in annotations)
        track_ids += {item["instance_id"] for item in annotations}
    assert len(set(track_ids)) == len(track_ids) == 6
    assert load_cars("out/manifest.csv") == [CARS] * 6
