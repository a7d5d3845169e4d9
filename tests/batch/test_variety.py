"""`--variety`, `--reference` and `--camera`, with the bundled model and copies of one frame."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import EXAMPLE_IMAGE, assert_single_line_error, invoke_cli
from PIL import Image

from helios import LowLightCamera, Relighter, relight_files
from helios.cli.relight import app
from helios.media.video import add_h264_stream, create_video, to_video_frame
from helios.methods.helios.variation import ReferenceLight

NAMES = ["data/drive1/0.png", "data/drive1/1.png", "data/drive2/0.png"]
SOURCE = Image.open(EXAMPLE_IMAGE).resize((160, 90))
NOISE_ONLY = LowLightCamera(
    motion_blur=0, bloom=0, exposure_jitter=0, read_noise=0.01, noise_reduction=0, jpeg_quality=100
)


@pytest.fixture(autouse=True)
def write_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, NAMES):
        path.parent.mkdir(parents=True, exist_ok=True)
        SOURCE.save(path)


@pytest.fixture(scope="module")
def bundled():
    return Relighter(device="cpu")


def run_command(line):
    return invoke_cli(app, "--sun", -20, "--device", "cpu", *line.split())


def read_results(directory):
    return [np.int16(Image.open(name.replace("data", directory))) for name in NAMES]


def test_dataset_varies_by_sequence_and_a_photo_does_not(bundled):
    run_command("data -o varied")
    expected = bundled([SOURCE] * 3, -20, variety=1, sequence=["drive1", "drive1", "drive2"])
    assert np.array_equal(read_results("varied"), expected) and expected[0] == expected[1] != expected[2]
    run_command("data -o plain --variety 0")
    run_command(f"{NAMES[0]} -o photo.png")
    assert np.array_equal([*read_results("plain"), Image.open("photo.png")], [bundled(SOURCE, -20)] * 4)
    run_command("data -o frames --per-frame")
    assert len({result.tobytes() for result in read_results("frames")}) == 3


def test_directory_begun_before_variety_resumes_without_it(bundled):
    run_command("data -o out --variety 0")
    record = json.loads((path := Path("out/.helios/settings.json")).read_text())
    for name in ("variety", "reference", "camera", "descriptors"):
        del record["settings"][name]
    path.write_text(json.dumps(record))
    Path("out/drive1/1.png").unlink()
    for option, name in (("--variety 1", "variety"), ("--camera", "camera")):
        assert f"{name} was" in assert_single_line_error(run_command(f"data -o out {option}"))
    assert "1 written to out, 0 failed, 2 done earlier" in run_command("data -o out").stdout
    assert np.array_equal(read_results("out"), [bundled(SOURCE, -20)] * 3)


def test_resume_relights_a_frame_whose_sequence_changed():
    for sequence, expected in (("b", "2 written"), ("b", "0 written"), ("a", "1 written")):
        Path("data/list.csv").write_text(f"image,sequence\ndrive1/0.png,a\ndrive2/0.png,{sequence}\n")
        assert expected in run_command("data/list.csv -o out").stdout
    assert Image.open("out/drive1/0.png").tobytes() == Image.open("out/drive2/0.png").tobytes()


def test_reference_applies_to_every_sequence_and_is_a_setting(bundled):
    SOURCE.point(lambda level: level // 4).save("night.png")
    run_command("data -o out --reference night.png --detector none")
    assert np.abs(np.array(read_results("out")) - bundled(SOURCE, -20, reference="night.png", detect=False)).max() <= 1
    SOURCE.point(lambda level: level // 8).save("night.png")
    assert "reference was" in assert_single_line_error(run_command("data -o out --reference night.png"))


def test_bright_reference_applies_to_the_requested_night(bundled):
    Image.new("RGB", (64, 36), (130, 100, 70)).save("bright.png")
    assert run_command("data -o out --reference bright.png --detector none").exit_code == 0
    assert np.abs(np.array(read_results("out")) - bundled(SOURCE, -20, reference="bright.png", detect=False)).max() <= 1


def test_reference_directory_gives_each_sequence_a_draw_and_is_a_setting():
    Path("nights").mkdir()
    for level in range(10, 130, 10):
        Image.new("RGB", (64, 36), (level,) * 3).save(f"nights/{level}.png")
    relight_files("data", "out", sun=-20, variety=0, reference="nights", device="cpu")
    first, second, other = read_results("out")
    assert np.array_equal(first, second) and abs(first.mean() - other.mean()) > 3
    Path("nights/10.png").unlink()
    assert "reference was" in assert_single_line_error(run_command("data -o out --reference nights"))


def test_directory_whose_reference_was_judged_by_brightness_resumes_so(monkeypatch):
    Image.new("RGB", (64, 36), (130, 100, 70)).save("bright.png")
    options, resolve = {"sun": -8, "reference": "bright.png", "device": "cpu"}, ReferenceLight.resolve_time_of_day
    with monkeypatch.context() as patch:
        patch.setattr(ReferenceLight, "resolve_time_of_day", lambda self, altitudes: resolve(self, []))
        relight_files("data", "out", **options)
    record, expected = json.loads((path := Path("out/.helios/settings.json")).read_text()), read_results("out")
    assert record["settings"].pop("reference_time_of_day") == "day"
    path.write_text(json.dumps(record))
    for _ in range(2):
        Path("out/drive1/1.png").unlink()
        assert relight_files("data", "out", **options).resumed_count == 2
        assert np.array_equal(read_results("out"), expected)


@pytest.mark.parametrize(("reference", "cause"), [("empty", "has no images"), ("missing.png", "missing.png")])
def test_unusable_reference_is_refused_before_anything_is_written(reference, cause):
    Path("empty").mkdir()
    assert cause in assert_single_line_error(run_command(f"data -o out --reference {reference}"))
    assert not Path("out").exists()


def test_camera_noise_differs_between_frames_repeats_and_spares_the_keep_mask():
    Image.fromarray(np.arange(90)[:, None].repeat(160, 1) < 10).save("mask.png")
    relight_files("data", "out", sun=-20, variety=0, camera=NOISE_ONLY, keep="mask.png", device="cpu")
    first, second, _ = results = read_results("out")
    assert np.abs(first - second).mean() > 1 and np.array_equal(first[:10], np.asarray(SOURCE)[:10])
    shutil.rmtree("out/drive1")
    relight_files("data", "out", sun=-20, camera=NOISE_ONLY, keep="mask.png", device="cpu")
    assert np.array_equal(read_results("out"), results)


def test_camera_noise_in_a_video_is_not_deflickered():
    with create_video(Path("clip.mp4")) as video:
        stream = add_h264_stream(video, *SOURCE.size, 10)
        for _ in range(4):
            video.mux(stream.encode(to_video_frame(np.asarray(SOURCE), stream)))
        video.mux(stream.encode())

    def measure_frame_difference(**options):
        relight_files("clip.mp4", "out.mp4", sun=-20, device="cpu", **options)
        with av.open("out.mp4") as result:
            return np.abs(np.diff(np.int16([x.to_ndarray(format="gray") for x in result.decode()]), axis=0)).mean()

    camera = NOISE_ONLY.model_copy(update={"read_noise": 0.1})
    filtered, unfiltered = (measure_frame_difference(camera=camera, steady=steady) for steady in (1, 0))
    assert filtered == pytest.approx(unfiltered, rel=0.1) and filtered > 1 + measure_frame_difference()


def test_sweep_takes_variety_and_the_camera():
    for name, options in (("plain", ""), ("varied", "--variety 1"), ("recorded", "--camera")):
        assert invoke_cli(app, NAMES[0], "--sweep", "-o", f"{name}.png", *options.split()).exit_code == 0
    assert len({Image.open(f"{name}.png").tobytes() for name in ("plain", "varied", "recorded")}) == 3
