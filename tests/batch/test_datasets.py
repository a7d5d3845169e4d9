"""helios-relight on trees and manifests."""

import csv
import errno
import json
import shutil
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from conftest import (
    assert_single_line_error,
    make_dataset,
    make_manifest,
    make_street_image,
    read_file_tree,
    read_table_rows,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from sample_datasets import read_outputs, save_image, write_text

import helios
from helios.batch.altitudes import AltitudeRange
from helios.batch.journal import Journal
from helios.batch.plan import Job
from helios.batch.process_group import ProcessGroup
from helios.batch.tasks import add_warmup_frames
from helios.core.files import hash_file
from helios.data.boxes import load_boxes
from helios.data.manifest import read_manifest


def test_relight_writes_labels_and_provenance(relight, model_directory):
    make_dataset(Path("in"))
    assert "6 written" in relight("in -o out --only day").stdout
    rows, frames = read_table_rows("out/manifest.csv"), read_manifest(Path("out/manifest.csv"))
    assert {(r["altitude"], r["weights"]) for r in rows} == {
        ("-20.0", hash_file(model_directory / "model.safetensors"))
    }
    assert [Path("out", row["source"]).resolve() for row in rows] == sorted(Path("in/day").resolve().iterdir())
    assert load_boxes(frames) == [[("car", *make_street_image(seed)[1])] for seed in range(6)]
    records = json.loads(Path("out/labels.json").read_text())
    assert [record["attributes"]["timeofday"] for record in records] == ["night"] * 6


def test_only_falls_back_to_brightness(relight):
    for lighting in ("day", "night"):
        save_image(f"in/{lighting[0]}.jpg", make_street_image(0, lighting)[0])
    relight("in -o out --only night")
    assert [row["image"] for row in read_table_rows("out/manifest.csv")] == ["n.jpg"]


def test_manifest_keeps_columns_and_referenced_files(relight):
    save_image("set/a/1.jpg")
    save_image("set/depth/1.png")
    Path("set/m.csv").write_text("Frames\nImage;Depth;Note;Split;TimeOfDay\na/1.jpg;depth/1.png;=1+1;val;daytime\n")
    relight("set/m.csv -o out")
    (row,) = read_table_rows("out/manifest.csv")
    assert [row[key] for key in ("image", "note", "split", "timeofday")] == ["a/1.jpg", "=1+1", "val", "night"]
    assert Path("out", row["depth"]).read_bytes() == Path("set/depth/1.png").read_bytes()
    assert ",=" not in Path("out/manifest.csv").read_text()


def test_manifest_column_naming_a_frame_does_not_overwrite_its_result(relight):
    save_image("set/1.png")
    save_image("set/2.png")
    Path("set/m.csv").write_text("image,next\n1.png,2.png\n2.png,\n")
    relight("set/m.csv -o out")
    assert Path("out/2.png").read_bytes() == Path("out/1.png").read_bytes() != Path("set/2.png").read_bytes()


def test_labels_match_across_sequences_with_equal_numbering(relight):
    for ride in ("a", "b"):
        save_image(f"in/rgb/ride-{ride}/1.jpg")
        Path(f"in/boxes/ride-{ride}").mkdir(parents=True)
        Path(f"in/boxes/ride-{ride}/1.txt").write_text("0 0.5 0.5 0.2 0.4\n")
    relight("in -o out")
    assert [row["labels"] for row in read_table_rows("out/manifest.csv")] == [
        "boxes/ride-a/1.txt",
        "boxes/ride-b/1.txt",
    ]


def test_altitude_list_writes_one_dataset_each(relight):
    make_dataset(Path("in"), count=1)
    relight("in -o out --sun -20,30")
    assert len(read_manifest(Path("out/manifest.csv"))) == 8
    assert "daytime" not in Path("out/sun-20/labels.json").read_text()
    assert "night" not in Path("out/sun+30/labels.json").read_text()


def test_altitude_is_sampled_once_per_sequence(relight):
    names = ["ride-1/a.jpg", "ride-1/b.jpg", "CAM_FRONT/n1__CAM_FRONT__5.jpg", "CAM_BACK/n1__CAM_BACK__7.jpg"]
    for name in (*names, "images/train/x.jpg", "images/train/y.jpg"):
        save_image(f"in/{name}")
    relight("in -o all --sun -25..-5")
    drawn = {row["image"]: float(row["altitude"]) for row in read_table_rows("all/manifest.csv")}
    assert drawn[names[0]] == drawn[names[1]] and drawn[names[2]] == drawn[names[3]] and len(set(drawn.values())) == 4
    shutil.rmtree("in/CAM_BACK")
    relight("in -o some --sun -25..-5")
    assert all(drawn[row["image"]] == float(row["altitude"]) for row in read_table_rows("some/manifest.csv"))


@given(st.text(), st.integers(-90, 90), st.integers(-90, 90))
def test_sampled_altitude_lies_in_range(sequence, first, last):
    drawn = AltitudeRange(first, last).sample(0, sequence)
    assert min(first, last) <= drawn.first == drawn.last <= max(first, last)


def test_relight_reads_common_file_variants(relight):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for name in ("a.JPG", "a.png", "a.tif", "rue d’été 1.HEIC", ".hidden.jpg", "@eaDir/a.jpg", "thumbnails/a.jpg"):
        save_image(f"in/{name}", icc_profile=profile)
    save_image("in/two.jpg", format="MPO", save_all=True, append_images=[make_street_image(1)[0]])
    assert relight("in -o out").exit_code == 0
    assert set(read_outputs("out")) == {"a.JPG", "a.png", "a.tif.png", "rue d’été 1.png", "two.jpg", "manifest.csv"}
    assert np.abs(np.int16(Image.open("out/rue d’été 1.png")) - Image.open("out/a.png")).mean() < 4


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_resume_finishes_interrupted_job(relight, monkeypatch, error):
    manifest = make_manifest(Path("in"), "train")
    relight("-o whole --sun -25..-5", manifest)
    write, calls = Path.write_bytes, iter(range(99))

    def failing(path, content):
        if content.startswith(b"\xff\xd8") and next(calls) >= 7:
            write(path, content[:99])
            raise error
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", failing)
        assert relight("-o out --sun -25..-5", manifest).exit_code != 0
    assert 0 < len(read_outputs("out")) < 14 and read_outputs("out").items() < read_outputs("whole").items()
    with Path("out/.helios/done-0.jsonl").open("a") as log:
        log.write('\n["frames/torn')
    assert "done earlier" in relight("-o out --sun -25..-5", manifest).stdout
    assert read_outputs("out") == read_outputs("whole")


@pytest.mark.parametrize("change", ["--sun -19", "--lights 0.5", "--only day", "--steps 4", "--model bundled"])
def test_journal_rejects_changed_settings(relight, change):
    save_image("in/a.jpg")
    relight("in -o out")
    before = read_file_tree()
    for source in ("in", "in/a.jpg"):
        assert "other settings" in assert_single_line_error(relight(f"{source} -o out {change}"))
    assert read_file_tree() == before


def test_prune_redoes_changed_and_missing_frames(relight):
    for name in ("in/a.jpg", "in/b.jpg", "in/c.jpg", "more/d.jpg"):
        save_image(name)
    relight("in -o out")
    relight("more -o out")
    save_image("in/a.jpg", make_street_image(5)[0])
    Path("out/b.jpg").unlink()
    assert "2 written to out, 0 failed, 1 done earlier" in relight("in -o out --prune").stdout
    assert len(read_table_rows("out/manifest.csv")) == 4


def test_relight_refuses_foreign_file_and_concurrent_process(relight):
    make_dataset(Path("in"), count=1)
    with Journal(Path("out")).acquire_lock():
        assert "another process" in assert_single_line_error(relight("in -o out"))
    Path("out/labels.json").write_text("mine")
    assert "helios did not write it" in assert_single_line_error(relight("in -o out"))
    Path("in/labels.json").write_text('[{"name": ')
    assert "not valid JSON" in assert_single_line_error(relight("in -o new"))


def test_warmup_frames_stay_within_their_sequence():
    jobs = [Job(None, index, None, None, clip=index // 100) for index in range(100, 300)]
    needed = add_warmup_frames(jobs, {jobs[50], jobs[105]})
    assert [job.output for job in needed] == [*range(120, 151), *range(200, 206)]


def test_manifest_keeps_every_row_and_column(relight):
    save_image("a.jpg")
    write_text(
        "m.csv", "image,class,Steering,Source,time\na.jpg,car,-0.25,vendor,12:00\na.jpg,bus,+1e-3,vendor,12:00\n"
    )
    assert "1 written" in relight("m.csv -o out").stdout
    rows = csv.DictReader(Path("out/manifest.csv").read_text().splitlines())
    assert [[row[key] for key in ("class", "Steering", "Source", "source_time", "relit_source")] for row in rows] == [
        ["car", "-0.25", "vendor", "12:00", "../a.jpg"],
        ["bus", "+1e-3", "vendor", "12:00", "../a.jpg"],
    ]


def test_relit_set_is_relit_again_without_its_sources(relight):
    make_dataset(Path("in"), count=1)
    write_text("in/manifest.csv", "image,price\nx.jpg,3\n")
    relight("in -o night")
    assert Path("night/manifest.source.csv").read_bytes() == Path("in/manifest.csv").read_bytes()
    for source in ("night", "night/manifest.csv"):
        assert "4 written" in relight(f"{source} -o again-{len(source)} --sun 30").stdout
        rows = read_table_rows(f"again-{len(source)}/manifest.csv")
        assert all(row["source"] == f"../night/{row['image']}" for row in rows)


def test_still_does_not_depend_on_its_neighbors_by_default(relight):
    for index in range(2):
        save_image(f"in/{index}.png", make_street_image(0)[0].point(lambda value, index=index: value - 9 * index))
    write_text("m.csv", "image,sequence\nin/0.png,ride\nin/1.png,ride\n")
    for line in ("m.csv -o default", "m.csv -o steady --steady 1", "in/1.png -o alone.png"):
        relight(line)
    assert (
        Path("default/in/1.png").read_bytes() == Path("alone.png").read_bytes() != Path("steady/in/1.png").read_bytes()
    )


def test_per_frame_draws_one_altitude_for_each_stereo_pair(relight):
    for side in ("left", "right"):
        for number in range(3):
            save_image(f"in/{side}Img8bit/train/town/town_000000_00000{number}_{side}Img8bit.png")
    relight("in -o city --sun -25..-5")
    relight("in -o frames --sun -25..-5 --per-frame")
    city, frames = ([row["altitude"] for row in read_table_rows(f"{name}/manifest.csv")] for name in ("city", "frames"))
    assert len(set(city)) == 1 and len(set(frames)) == 3 and frames[:3] == frames[3:]


@pytest.mark.parametrize(
    ("lit", "unlit"),
    [
        (["CAM_FRONT/n1__CAM_FRONT__5"], ["CAM_FRONT_LEFT/n1__CAM_FRONT_LEFT__5", "n1__CAM_BACK__5"]),
        (["001/camera/front_camera/00"], ["001/camera/left_camera/00", "001/camera/back_camera/00"]),
        (["left/0", "right/0", "back_roads/0"], []),
    ],
)
def test_headlamps_are_on_for_front_cameras_only(relight, lit, unlit):
    for name in lit + unlit:
        save_image(f"in/{name}.png")
    for line in ("in -o default", "in -o on --headlamps", "in -o off --no-headlamps"):
        relight(f"{line} --model bundled")
    default, on, off = map(read_outputs, ("default", "on", "off"))
    assert all(default[f"{name}.png"] == on[f"{name}.png"] != off[f"{name}.png"] for name in lit)
    assert all(default[f"{name}.png"] == off[f"{name}.png"] != on[f"{name}.png"] for name in unlit)


def test_relight_files_matches_the_command(relight, model_directory):
    make_dataset(Path("in"), count=1)
    relight("in -o command --sun -25..-5 --only day")
    summary = helios.relight_files("in", "function", sun=(-25, -5), only="day", model=model_directory)
    assert read_outputs("function") == read_outputs("command")
    assert Counter(summary.files.values()) == {"relit": 1, "copied": 1, "left out by --only": 3}
    with pytest.raises(helios.HeliosError, match="light: unknown key"):
        helios.relight_files("in", "function", sun=-5, light=0)


@pytest.mark.parametrize(
    ("gpu_count", "device", "expected"), [(1, None, "cuda:0"), (2, "cuda", "cuda:1"), (2, "cpu", "cpu")]
)
def test_process_group_uses_gloo_and_shares_gpus(monkeypatch, gpu_count, device, expected):
    calls = []
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    monkeypatch.setattr("helios.core.distributed.PartialState", lambda cpu, timeout: calls.append(cpu) or Mock())
    assert ProcessGroup().choose_device(device) == expected and calls == [True]
