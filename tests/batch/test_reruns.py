"""A rerun only adds to an output directory, and replaces only unedited results of the same source."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import assert_single_line_error, read_file_tree, read_table_rows
from PIL import Image
from sample_datasets import (
    BOX_DATASETS,
    CARS,
    load_cars,
    load_json,
    make_coco_content,
    read_outputs,
    save_frame,
    write_text,
    write_yolo,
)

from helios.batch.journal import Journal


def write_card(names, seed, category="car"):
    """Replace the directory `card`, as mounting another card does."""
    shutil.rmtree("card", ignore_errors=True)
    for name in names:
        save_frame(f"card/{name}", seed=seed)
    write_text("card/labels.json", make_coco_content(names) | {"categories": [{"id": 3, "name": category}]})


def read_images(directory):
    return {name: content for name, content in read_outputs(directory).items() if name.endswith(".jpg")}


@pytest.mark.parametrize("write_dataset", BOX_DATASETS)
def test_results_and_labels_outlive_their_sources(relight, write_dataset):
    write_dataset(Path("in"))
    relight("in -o out --combine")
    names = read_outputs("out").keys()
    for path in list(Path("in").rglob("*000002*")):
        path.unlink()
    result = relight("in -o out --combine")
    assert result.exit_code == 0 and "stale outputs (--prune deletes them)" in result.stdout
    outputs = read_outputs("out")
    assert outputs.keys() == names and load_cars("out/manifest.csv") == [CARS] * 4
    assert relight("in -o out --combine").exit_code == 0 and read_outputs("out") == outputs
    assert relight("in -o out --combine --prune").exit_code == 0
    assert not any(b"000002" in name.encode() + content for name, content in read_outputs("out").items())
    assert load_cars("out/manifest.csv") == [CARS] * 2


def test_list_keeps_the_lines_of_stale_results(relight):
    write_yolo(Path("in"))
    relight("in -o out")
    expected = Path("out/val.txt").read_text()
    Path("in/images/train/000002.jpg").unlink()
    assert relight("in -o out").exit_code == 0 and Path("out/val.txt").read_text() == expected


@pytest.mark.parametrize(("option", "image_count"), [("", 3), ("--combine", 6)])
def test_manifest_that_lists_the_next_batch_adds_to_the_output(relight, option, image_count):
    write_card(names := ["a.jpg", "b.jpg", "c.jpg"], 0)
    for name in names:
        write_text("card/batch.csv", f"image,labels\n{name},labels.json\n")
        assert relight(f"card/batch.csv -o out {option}").exit_code == 0
    assert load_cars("out/manifest.csv") == [CARS] * image_count
    assert len({item["id"] for item in load_json("out/labels.json")["annotations"]}) == 2 * image_count


def test_unmounted_drive_keeps_its_rows_and_labels_even_with_prune(relight):
    write_card(["a.jpg", "drive/b.jpg"], 0)
    write_text("card/all.csv", "image,labels\na.jpg,labels.json\ndrive/b.jpg,labels.json\n")
    relight("card/all.csv -o out --combine")
    shutil.rmtree("card/drive")
    assert "No such file" in relight("card/all.csv -o out --combine --prune").stderr
    assert load_cars("out/manifest.csv") == [CARS] * 4


@pytest.mark.parametrize(("option", "version_count"), [("", 1), ("--combine", 2)])
def test_another_card_at_the_same_path_replaces_nothing(relight, option, version_count):
    write_card(["1.jpg", "2.jpg"], 0)
    write_text("card/route.gpx", "Monday")
    relight(f"card -o out {option}")
    images = read_images("out")
    write_card(["2.jpg", "3.jpg"], 1)
    write_text("card/route.gpx", "Tuesday")
    result = relight(f"card -o out {option}")
    assert result.exit_code == 1 and result.stderr.count("--prune") == 2
    assert read_images("out").items() > images.items() and Path("out/route.gpx").read_text() == "Monday"
    assert load_cars("out/manifest.csv") == [CARS] * 3 * version_count
    assert relight(f"card -o out {option} --prune").exit_code == 0
    relight(f"card -o expected {option}")
    assert read_outputs("out") == read_outputs("expected")


def test_labels_that_cannot_be_merged_are_kept(relight):
    write_card(["1.jpg"], 0)
    relight("card -o out")
    expected = Path("out/labels.json").read_bytes()
    write_card(["2.jpg"], 1, category="bus")
    assert "id 3 of its categories" in assert_single_line_error(relight("card -o out"))
    assert Path("out/labels.json").read_bytes() == expected


def test_corrected_labels_and_touched_sources_need_no_prune(relight):
    write_card(["1.jpg"], 0)
    relight("card -o out --combine")
    write_card(["1.jpg"], 0, category="bus")
    os.utime("card/1.jpg", (1, 1))
    assert relight("card -o out --combine").exit_code == 0
    assert load_json("out/labels.json")["categories"] == [{"id": 3, "name": "bus"}]


@pytest.mark.parametrize("second_source", ["tue/1.jpg", "mon/1.jpg"])
def test_result_of_another_photo_is_not_replaced(relight, second_source):
    save_frame("mon/1.jpg")
    relight("mon/1.jpg -o out/")
    before = read_file_tree("out")
    save_frame(second_source, seed=1)
    assert f"unedited result of {second_source}" in assert_single_line_error(relight(f"{second_source} -o out/"))
    assert read_file_tree("out") == before
    assert relight(f"{second_source} -o out/1.jpg").exit_code == 0 and read_file_tree("out") != before


@pytest.mark.parametrize(("option", "name"), [("", "1_sun-20.jpg"), ("--sweep --sun -9..9", "1_sweep.jpg")])
def test_result_is_replaced_until_it_is_retouched(relight, option, name):
    save_frame("1.jpg")
    assert relight(f"1.jpg {option}").exit_code == relight(f"1.jpg {option} --steps 4").exit_code == 0
    with Image.open(name) as result:
        result.point(lambda value: value + 9).save(name, exif=result.getexif())
    expected = Path(name).read_bytes()
    assert "unedited result" in assert_single_line_error(relight(f"1.jpg {option}"))
    assert Path(name).read_bytes() == expected


def test_input_and_output_on_different_drives(relight, monkeypatch):
    relpath = os.path.relpath

    def relpath_within_drive(path, start):
        if ("D" in Path(path).absolute().parts) != ("D" in Path(start).absolute().parts):
            raise ValueError("path is on mount 'C:', start on mount 'D:'")
        return relpath(path, start)

    write_card(["1.jpg"], 0)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", relpath_within_drive)
        assert relight("card -o D/out").exit_code == 0 and "1 done earlier" in relight("card -o D/out").stdout
    assert read_table_rows("D/out/manifest.csv")[0]["source"] == Path("card/1.jpg").resolve().as_posix()


def test_threads_lose_no_journal_entry_where_appending_is_not_atomic(tmp_path, monkeypatch):
    journal, open_file = Journal(tmp_path), Path.open
    journal.save({})
    journal.log_path.touch()

    def open_and_seek(path, mode="r", *arguments, **options):
        file = open_file(path, mode.replace("a", "r+"), *arguments, **options)
        if "a" in mode:
            file.seek(0, os.SEEK_END)
            time.sleep(0.02)
        return file

    def write_entry(name):
        with journal.reserve(tmp_path / name, tmp_path, tmp_path, "") as path:
            path.write_text(name)

    monkeypatch.setattr(Path, "open", open_and_seek)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_entry, "abcd"))
    journal.load({})
    assert sorted(journal.entries) == list("abcd")


@pytest.mark.parametrize("inputs", ["in", "in/A.jpg in/a.jpg"])
def test_names_that_differ_in_case_collide_only_where_the_file_system_ignores_it(relight, monkeypatch, inputs):
    save_frame("in/A.jpg")
    save_frame("in/a.jpg", seed=1)
    if len(read_file_tree("in")) == 1:
        pytest.skip("needs a case-sensitive file system for the sources")
    assert "2 written" in relight(f"{inputs} -o sensitive").stdout

    def exists_ignoring_case(path):
        return path.parent.is_dir() and path.name.lower() in (other.name.lower() for other in path.parent.iterdir())

    monkeypatch.setattr(Path, "exists", exists_ignoring_case)
    assert "are one file" in assert_single_line_error(relight(f"{inputs} -o out"))
    assert sorted(map(str, Path().iterdir())) == ["in", "sensitive"]
