"""No file is lost, replaced or left uncounted."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from conftest import assert_single_line_error, read_file_tree, read_table_rows
from sample_datasets import make_scalabel_frame, read_outputs, save_frame, write_text, write_yolo

from helios import Relighter


def write_ride(root, seed=0):
    for name in ("0001.jpg", f"only_{seed}.jpg"):
        save_frame(f"{root}/{name}", seed=seed)
    write_text(f"{root}/labels.json", [make_scalabel_frame(name) for name in ("0001.jpg", f"only_{seed}.jpg")])


@pytest.mark.parametrize("keeps_first_source", [True, False])
def test_second_tree_cannot_replace_the_first_trees_results(relight, keeps_first_source):
    write_ride("a", 1)
    write_ride("b", 2)
    relight("a -o out")
    if not keeps_first_source:
        shutil.rmtree("a")
    before = read_file_tree("out")
    assert "output of another input" in assert_single_line_error(relight("b -o out"))
    assert read_file_tree("out") == before


def test_moved_source_and_copied_output_resume(relight):
    write_ride("a")
    relight("a -o out")
    shutil.move("a", "b")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    result = relight("b -o copy")
    assert "0 written to copy, 0 failed, 2 done earlier" in result.stdout and "edited" not in result.stdout
    assert read_table_rows("copy/manifest.csv")[0]["source"] == "../b/0001.jpg"


def test_overlapping_manifest_keeps_the_results_of_a_deleted_manifest(relight):
    write_ride("in")
    write_text("first.csv", "image\nin/0001.jpg\nin/only_0.jpg\n")
    relight("first.csv -o out")
    Path("first.csv").unlink()
    write_text("second.csv", "image\nin/0001.jpg\n")
    assert "1 done earlier" in relight("second.csv -o out").stdout
    assert set(read_outputs("out")) == {"in/0001.jpg", "in/only_0.jpg", "manifest.csv"}


def test_unrelated_manifest_is_not_replaced(relight):
    write_ride("in")
    write_text("out/manifest.csv", "image,price\nx.jpg,3\n")
    assert "helios did not write it" in assert_single_line_error(relight("in -o out"))
    assert read_file_tree("out") == {"out/manifest.csv": b"image,price\nx.jpg,3\n"}


@pytest.mark.parametrize("name", ["labels.json", "0001.jpg", "notes.md", "manifest.csv"])
def test_edited_output_is_kept(relight, name):
    write_ride("in")
    write_text("in/notes.md", "notes")
    relight("in -o out")
    edited = Path("out", name).read_bytes() + b"\n"
    Path("out", name).write_bytes(edited)
    result = relight("in -o out")
    assert result.exit_code == 0 and "kept 1 edited files" in result.stdout
    write_ride("in", 1)
    write_text("in/notes.md", "new notes")
    assert f"{name} was edited" in assert_single_line_error(relight("in -o out --prune"))
    assert Path("out", name).read_bytes() == edited


def test_prune_removes_outputs_of_deleted_sources_only(relight):
    write_yolo(Path("in"))
    save_frame("more/other.jpg")
    relight("in -o out")
    relight("more -o out")
    write_text("out/images/train/mine.txt", "mine")
    for path in Path("in").rglob("000002.*"):
        path.unlink()
    assert "removed 2 stale outputs" in relight("in -o out --prune").stdout
    assert not any(b"000002" in name.encode() + content for name, content in read_outputs("out").items())
    assert [row["image"] for row in read_table_rows("out/manifest.csv")] == ["other.jpg", "images/train/000001.jpg"]
    assert Path("out/other.jpg").exists() and Path("out/images/train/mine.txt").exists()


def test_summary_counts_every_input_file(relight):
    for name, time_of_day in (("a", "day"), ("b", "night"), ("thumbs/c", "day"), (".d", "day")):
        save_frame(f"in/{name}.jpg", time_of_day)
    for name in ("broken.jpg", "sweep.bin", "frames.zip"):
        write_text(f"in/{name}", "bytes")
    output = relight("in -o out --only day").stdout
    for count in ("7 input files", "1 relit", "1 copied", "1 left out by --only", "1 failed", "2 left out as hidden"):
        assert count in output
    assert "1 left out as caches or archives" in output


def create_symlink_loop(monkeypatch):
    Path("in/bad.jpg").symlink_to("bad.jpg")
    return "in/bad.jpg: Too many levels"


def create_non_utf8_name(monkeypatch):
    shutil.copy("in/a.jpg", os.fsdecode(b"in/bad\xe9.jpg"))
    return "not UTF-8"


def exhaust_memory(monkeypatch):
    save_frame("in/bad.jpg", "night")

    def relight_images(self, images, sun, **options):
        if images.mean() < 40:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes")
        return images

    monkeypatch.setattr(Relighter, "__call__", relight_images)
    return "in/bad.jpg: out of memory"


def block_output_directory(monkeypatch):
    save_frame("in/bad/b.jpg")
    write_text("out/bad", "a file")
    return f"cannot write {Path.cwd()}/out/bad/b.jpg"


def fail_copy(monkeypatch):
    def raise_io_error(source, path):
        raise OSError(errno.EIO, "Input/output error")

    write_text("in/bad.bin", "points")
    monkeypatch.setattr(shutil, "copyfile", raise_io_error)
    return f"cannot write {Path.cwd()}/out/bad.bin: Input/output error"


@pytest.mark.parametrize(
    "inject_fault", [create_symlink_loop, create_non_utf8_name, exhaust_memory, block_output_directory, fail_copy]
)
def test_one_failing_file_does_not_end_the_batch(relight, monkeypatch, inject_fault):
    for name in "az":
        save_frame(f"in/{name}.jpg")
    Path("in/cycle").symlink_to(".")
    expected = inject_fault(monkeypatch)
    result = relight("in -o out")
    assert expected in assert_single_line_error(result) and "1 left out as symlink loops" in result.stdout
    assert [row["image"] for row in read_table_rows("out/manifest.csv")] == ["a.jpg", "z.jpg"]
