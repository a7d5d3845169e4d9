import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import assert_single_line_error, invoke_cli, make_dataset, make_street_image, read_table_rows
from hypothesis import given
from hypothesis import strategies as st
from sample_datasets import save_frame, write_cityscapes, write_text

from helios import HeliosError
from helios.cli.data import app
from helios.data.boxes import load_boxes
from helios.data.importing import import_dataset
from helios.data.manifest import ManifestRow, read_manifest, write_manifest

CLEAN = "image,altitude,sequence,split\nday/a b.jpg,30.5,one,train\nnight/é.jpg,-12.25,two,val\n"


def import_frames(format, source, **options):
    import_dataset(format, source, source.parent / "manifest.csv", **options)
    return read_manifest(source.parent / "manifest.csv")


def test_bdd100k_import_reports_skipped_frames(tmp_path):
    root = make_dataset(tmp_path / "bdd")
    records = json.loads((root / "labels.json").read_text())
    records[0]["attributes"]["timeofday"] = "undefined"
    (root / "labels.json").write_text(json.dumps(records))
    (root / "day" / records[1]["name"]).unlink()
    (root / "day" / records[2]["name"]).write_text("not an image")
    output = invoke_cli(app, "import", "bdd100k", root, "-o", tmp_path / "out" / "m.csv").stdout
    for line in ("took 11 frames", "1: time of day is undefined", "image is missing", "1: unreadable image", "#"):
        assert line in output
    frames = read_manifest(tmp_path / "out" / "m.csv")
    ranges = {"day": (10, 50), "dusk": (-10, 4), "night": (-30, -12)}
    for frame in frames:
        low, high = ranges[frame.image.parent.name]
        assert low <= frame.altitude <= high and frame.altitude_source == "model-labelled"
    assert load_boxes(frames)[0] == [("car", *make_street_image(3)[1])]


def test_bdd100k_import_reads_per_frame_files(tmp_path):
    root = make_dataset(tmp_path / "bdd")
    expected = load_boxes(import_frames("bdd100k", root))
    for record in json.loads((root / "labels.json").read_text()):
        own = {
            "name": record["name"][:-4],
            "attributes": record["attributes"],
            "frames": [{"objects": record["labels"]}],
        }
        (root / f"{own['name']}.json").write_text(json.dumps(own))
    (root / "labels.json").unlink()
    assert load_boxes(import_frames("bdd100k", root)) == expected


def test_split_is_stable_per_sequence(tmp_path):
    def add(rides):
        for ride in rides:
            (tmp_path / "set" / "day" / f"ride{ride}").mkdir(parents=True)
            for name in "ab":
                make_street_image(0, size=(16, 9))[0].save(tmp_path / "set" / "day" / f"ride{ride}" / f"{name}.png")
        return set(import_frames("folders", tmp_path / "set"))

    before, after = add(range(30)), add(range(30, 60))
    assert before < after and {frame.split for frame in before} == {"train", "val"}
    assert len({(frame.sequence, frame.split) for frame in after}) == 60
    assert {frame.split for frame in import_frames("folders", tmp_path / "set", split="val")} == {"val"}


def test_labels_option_attaches_matching_boxes(tmp_path):
    root = make_dataset(tmp_path / "set")
    assert not any(load_boxes(import_frames("folders", root)))
    assert all(load_boxes(import_frames("folders", root, labels=root / "labels.json")))
    for content, cause in (
        ('[{"name": "other.jpg"}]', "names none"),
        ('{"frames": 3}', "in a known format: .*CVAT.*YOLO"),
    ):
        (root / "labels.json").write_text(content)
        with pytest.raises(HeliosError, match=cause):
            import_frames("folders", root, labels=root / "labels.json")


def test_masks_option_attaches_by_stem(tmp_path):
    root = make_dataset(tmp_path / "set")
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks" / "00000001-00000000.png").touch()
    invoke_cli(app, "import", "folders", root, "-o", tmp_path / "m.csv", "--masks", "camvid", tmp_path / "masks")
    masked = [(f.image.stem, f.mask.stem, f.mask_classes) for f in read_manifest(tmp_path / "m.csv") if f.mask]
    assert masked == [("00000001-00000000", "00000001-00000000", "camvid")]


def test_csv_import_computes_altitude_and_requires_zone(tmp_path):
    for name in "ab":
        make_street_image(0)[0].save(tmp_path / f"{name}.jpg")
    table = tmp_path / "frames.csv"
    table.write_text(
        "image,time,latitude,longitude\na.jpg,2018-08-01T23:55Z,42.3368,-71.0579\nb.jpg,2018-08-01 12:00,0,0"
    )
    assert (
        "line 3: the time 2018-08-01 12:00:00 has no time zone"
        in import_dataset("csv", table, tmp_path / "m.csv").format_summary()
    )
    assert [(f.altitude, f.altitude_source) for f in read_manifest(tmp_path / "m.csv")] == [(0.61, "time-and-place")]
    assert "is the source" in assert_single_line_error(invoke_cli(app, "import", "csv", table, "-o", table))


def test_import_rejects_empty_result(tmp_path):
    make_street_image(0)[0].save(tmp_path / "loose.jpg")
    assert "not in day/" in assert_single_line_error(
        invoke_cli(app, "import", "folders", tmp_path, "-o", tmp_path / "m.csv")
    )
    assert not (tmp_path / "m.csv").exists()


def test_manifest_paths_are_relative(manifest, tmp_path):
    moved = shutil.copytree(manifest.parent, tmp_path / "moved")
    assert all(
        frame.image.is_relative_to(moved) and frame.image.exists() for frame in read_manifest(moved / manifest.name)
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("30.5", "30,5").replace("-12.25", "−12,25"),
        "My frames,,,\n\n" + CLEAN.replace("image,altitude", "Image, ALTITUDE ") + ",,,\n\n",
        CLEAN.replace(",", "\t").replace("/", "\\").replace("train", "Train"),
    ],
)
def test_read_manifest_accepts_spreadsheet_exports(tmp_path, text):
    (tmp_path / "clean.csv").write_bytes(CLEAN.encode())
    (tmp_path / "saved.csv").write_bytes(text.encode())
    assert read_manifest(tmp_path / "saved.csv") == read_manifest(tmp_path / "clean.csv")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"altitude", b"sun", "no column named altitude"),
        (b"30.5", b"noon", "line 2: altitude is not a number"),
        (b"30.5", b"nan", "line 2: altitude must be between"),
        (b"30.5", b"30,5", "line 2: 5 cells under 4 columns"),
        (b"val", b"test", "line 3: split must be"),
        (b"two", b"one", "in both train and val"),
        ("é".encode(), b"\xe9", "not UTF-8"),
    ],
)
def test_read_manifest_names_invalid_input(tmp_path, old, new, cause):
    (tmp_path / "m.csv").write_bytes(CLEAN.encode().replace(old, new))
    with pytest.raises(HeliosError, match=cause):
        read_manifest(tmp_path / "m.csv")


@given(st.text("=+-@'\",;aé1", min_size=1, max_size=6), st.floats(-90, 90))
def test_manifest_round_trips_text_without_formulas(tmp_path_factory, text, altitude):
    directory = tmp_path_factory.mktemp("manifest")
    frame = ManifestRow(directory / f"{text}.jpg", altitude, text, text, "train")
    frames = [frame, replace(frame, labels=directory / text)]
    write_manifest(directory / "m.csv", frames)
    assert read_manifest(directory / "m.csv") == frames
    for row in csv.DictReader((directory / "m.csv").read_text("utf-8").splitlines()):
        texts = [
            cell
            for column, cell in row.items()
            if column != "altitude" and not re.fullmatch("[+-]1*,?1*(?<![+-])", cell)
        ]
        assert not any(cell.startswith(tuple("=+-@")) for cell in texts)


def test_import_accepts_correct_timestamps(real_data, tmp_path):
    frames = import_dataset("csv", real_data / "nuimages" / "frames.csv", tmp_path / "m.csv").frames
    assert (sum(frame.altitude > 0 for frame in frames), len(frames)) == (56, 78)


def test_cityscapes_masks_pair_with_train_ids(tmp_path):
    write_cityscapes(tmp_path)
    shutil.move(tmp_path / "leftImg8bit/train", tmp_path / "leftImg8bit/day")
    frames = import_frames("folders", tmp_path / "leftImg8bit", masks=("cityscapes", tmp_path / "gtFine"))
    assert [frame.mask.name for frame in frames] == [f"town_000000_00000{n}_gtFine_labelTrainIds.png" for n in (1, 2)]


def test_import_keeps_the_altitudes_of_a_relit_set(relight):
    make_dataset(Path("in"), count=1)
    relight("in -o out --sun -7,-20")
    for format in ("folders", "bdd100k", "dataset"):
        assert {
            (f.altitude, f.altitude_source) for f in import_dataset(format, Path("out/sun-7"), Path("m.csv")).frames
        } == {(-7, "relit")}
    assert "other columns" in assert_single_line_error(
        invoke_cli(app, "import", "dataset", "in", "-o", "out/manifest.csv")
    )


def test_merge_keeps_every_row_and_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_frame("a/depth.png")
    write_text("a/m.csv", "image,altitude,Depth,class\n1.jpg,30,depth.png,car\n1.jpg,30,depth.png,bus\n")
    write_text("b/m.csv", "image,altitude,steering\n2.jpg,-20,-0.25\n")
    for _ in range(2):
        assert invoke_cli(app, "merge", "a/m.csv", "b/m.csv", "a/m.csv").exit_code == 0
    assert [
        [row[key] for key in ("image", "depth", "class", "steering")] for row in read_table_rows("manifest.csv")
    ] == [
        ["a/1.jpg", "a/depth.png", "car", ""],
        ["a/1.jpg", "a/depth.png", "bus", ""],
        ["b/2.jpg", "", "", "-0.25"],
    ]
