from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import ColorTrc
from conftest import EXAMPLE_IMAGE, assert_single_line_error, invoke_cli, make_street_image
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from helios import HeliosError
from helios.batch.deflicker import TemporalFilter
from helios.cli.relight import app
from helios.evaluation.flicker import compute_flicker_ratio
from helios.media.video import get_oriented_pixels, open_video

TIMES = [0, 40, 80, 150, 170, 260, 300, 340]  # milliseconds: a phone's uneven rate


def generate_frames(count, size=(320, 180)):
    """A slow push along the example street, with sensor noise."""
    scene, random = Image.open(EXAMPLE_IMAGE), np.random.default_rng(0)
    for index in range(count):
        box = (3 * index, 2 * index, scene.width - 3 * index, scene.height - 2 * index)
        yield (scene.resize(size, box=box) + random.normal(0, 1, (size[1], size[0], 3))).clip(0, 255).astype(np.uint8)


def write_clip(path, frames, times, rotation=0):
    with av.open(str(path), "w") as clip:
        video, audio = clip.add_stream("libx264", 25, {"crf": "12"}), clip.add_stream("aac", 8000, layout="mono")
        (video.cctx.height, video.cctx.width), video.cctx.pix_fmt = frames[0].shape[:2], "yuv444p"
        video.time_base = video.cctx.time_base = Fraction(1, 1000)
        video.set_display_rotation(rotation)
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            clip.mux(video.encode(frame))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(3000, dtype=np.float32))[None], "fltp", "mono")
        tone.rate, tone.pts = 8000, 0
        clip.mux([*video.encode(), *audio.encode(tone), *audio.encode()])


def read_clip(path):
    with av.open(str(path)) as clip:
        return [get_oriented_pixels(frame) for frame in clip.decode(video=0)]


def probe_video(path):
    with av.open(str(path)) as clip:
        frames = [(f.width, f.height, f.rotation, round(f.time, 3)) for f in clip.decode(video=0)]
    with av.open(str(path)) as clip:
        return clip.streams.video[0].cctx.name, frames, [(p.pts, bytes(p)) for p in clip.demux(audio=0) if p.size]


@pytest.fixture(autouse=True)
def chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("size", "rotation"), [((96, 54), 0), ((95, 53), 90), ((96, 54), -90), ((96, 54), 180)])
def test_video_keeps_size_timing_rotation_and_audio(relighter, size, rotation):
    upright = np.asarray(make_street_image(0, size=size)[0])
    write_clip("clip.MP4", [np.rot90(upright, -rotation // 90)] * len(TIMES), TIMES, rotation)
    for _ in range(2):  # our own output may be replaced
        assert invoke_cli(app, "clip.MP4", "--sun", -12, "--model", relighter.directory).stdout == "clip_sun-12.MP4\n"
    assert probe_video("clip_sun-12.MP4") == probe_video("clip.MP4")
    assert np.abs(np.int16(read_clip("clip_sun-12.MP4")[-1]) - relighter(upright, -12)).mean() < 6


def test_ramp_darkens_across_clip():
    write_clip("clip.mp4", [next(generate_frames(1))] * 8, range(0, 320, 40))
    invoke_cli(app, "clip.mp4", "--sun", "20..-20", "--ramp", "-o", "dusk.mp4")
    first, *_, middle, _, _, _, last = (frame.mean() for frame in read_clip("dusk.mp4"))
    assert 0.9 * first > middle > 2 * last


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"#EXTM3U\nother.mp4\n"])
def test_corrupt_video_reports_error_and_writes_nothing(damage):
    write_clip("clip.mp4", list(generate_frames(8)), TIMES)
    Path("clip.mp4").write_bytes(damage(Path("clip.mp4").read_bytes()))
    assert "clip.mp4" in assert_single_line_error(invoke_cli(app, "clip.mp4", "--sun", -12))
    assert [file.name for file in Path().iterdir()] == ["clip.mp4"]


@pytest.fixture(scope="module")
def sequence_flicker(tmp_path_factory):
    """The flicker of a manifest's sequence with `--steady 1`, and that of the same frames as stills."""
    source, root = list(generate_frames(16)), tmp_path_factory.mktemp("sequence")
    (root / "in").mkdir()
    for index, pixels in enumerate(source):
        Image.fromarray(pixels).save(root / f"in/{index:02}.png")
    (root / "m.csv").write_text("image,sequence\n" + "".join(f"in/{index:02}.png,drive\n" for index in range(16)))

    def measure_flicker(input_path, out):
        invoke_cli(app, input_path, "--sun", -20, "-o", out, "--steady", 1)
        return compute_flicker_ratio(source, [np.asarray(Image.open(file)) for file in sorted(out.rglob("*.png"))])

    return measure_flicker(root / "m.csv", root / "steady"), measure_flicker(root / "in", root / "stills")


def test_deflicker_reduces_flicker_of_manifest_sequence(sequence_flicker):
    assert sequence_flicker[0] < 0.95 * sequence_flicker[1]


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the model's detail flickers, and only light is filtered")
def test_flicker_of_manifest_sequence_is_within_bound(sequence_flicker):
    assert sequence_flicker[0] <= 1.2


def test_temporal_filter_removes_flicker_of_light():
    temporal_filter, sources = TemporalFilter(), list(generate_frames(12))
    relit = [(source * (0.3, 0.33)[index % 2]).astype(np.uint8) for index, source in enumerate(sources)]
    filtered = [temporal_filter(*pair, -20) for pair in zip(sources, relit, strict=True)]
    before, after = (np.abs(np.diff(np.mean(frames, (1, 2, 3)))).mean() for frames in (relit, filtered))
    assert after < 0.4 * before


@given(st.integers(2, 60), st.integers(1, 40), st.sampled_from([(120, 255), (255, 200), (135, 50), (60, 15)]))
@example(6, 3, (120, 255))
def test_moving_mark_leaves_no_trail(size, speed, levels):
    """The road is 120 in the source and 40 in the result. A mark of 120 is a lamp that only the result has."""
    temporal_filter = TemporalFilter()
    for index in range(6):
        source, relit = (np.full((270, 480, 3), level, np.uint8) for level in (120, 40))
        source[:100, :240] = 220  # the frames of a shot correlate
        mark = np.s_[160 : 160 + size, 20 + speed * index : 20 + speed * index + size]
        source[mark], relit[mark] = levels
        error = np.abs(np.int16(temporal_filter(source, relit, -20)) - relit)
        assert (error <= 1 + 0.04 * relit).all()


def test_temporal_filter_resets_at_cut():
    temporal_filter, (before, after) = TemporalFilter(), (np.asarray(make_street_image(seed)[0]) for seed in (0, 1))
    temporal_filter(before, before, -12)
    assert np.array_equal(temporal_filter(after, after // 3, -12), after // 3)


@pytest.fixture(scope="module")
def highway_clips(real_data, tmp_path_factory):
    day, night = real_data / "video" / "highway-day.mp4", tmp_path_factory.mktemp("highway") / "night.mp4"
    invoke_cli(app, day, "--sun", -20, "-o", night)
    return day, night


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="night results flicker more than their sources")
def test_flicker_of_night_result_is_within_bound(highway_clips):
    assert compute_flicker_ratio(*map(read_clip, highway_clips)) <= 1.2


@pytest.mark.slow
def test_flicker_of_day_result_is_within_bound(highway_clips):
    invoke_cli(app, highway_clips[1], "--sun", 30, "-o", "day.mp4")
    assert compute_flicker_ratio(read_clip(highway_clips[1]), read_clip("day.mp4")) <= 1.2


@pytest.mark.parametrize("name", ["sweep.png", "sweep.gif", "sweep.mp4"])
def test_sweep_brightens_from_midnight_to_noon(name, monkeypatch):
    monkeypatch.setattr("helios.visualization.FRAME_COUNT", 5)
    Image.fromarray(next(generate_frames(1))).save("street.png")
    assert invoke_cli(app, "street.png", "--sweep", "-o", name).exit_code == 0
    frames = read_clip(name)
    first, last = (frames[0][:180, :320], frames[0][-180:, -320:]) if name == "sweep.png" else (frames[0], frames[4])
    assert first.shape == (180, 320, 3) and first.mean() < 0.5 * last.mean()


def encode_clip(path, frames, codec="libx264", audio=None, matrix=None, options=None, **context):
    """Encode `frames`, RGB arrays or PyAV frames, at 25 per second. `context` sets fields of the codec context."""
    frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(f)) if isinstance(f, np.ndarray) else f for f in frames]
    with av.open(str(path), "w", options=options or {}) as clip:
        video = clip.add_stream(codec, 25)
        sound = audio and clip.add_stream(audio, 48000, layout="mono")
        for key, value in (
            {"width": frames[0].width, "height": frames[0].height, "pix_fmt": "yuv420p"} | context
        ).items():
            setattr(video.cctx, key, value)
        if matrix:
            video.set_display_matrix(matrix)
        for index, frame in enumerate(frames):
            frame.pts = index
            clip.mux(video.encode(frame))
        clip.mux(video.encode())
        if sound:
            samples = np.sin(np.arange(1920 * len(frames), dtype=np.float32) / 10)[None] / 2
            tone = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            tone.sample_rate, tone.pts = 48000, 0
            clip.mux([*sound.encode(tone), *sound.encode()])


def test_edit_list_trim_is_not_truncation(relight):
    encode_clip("whole.mp4", list(generate_frames(30, (96, 54))), gop_size=10)
    data = bytearray(Path("whole.mp4").read_bytes())
    entry = data.index(b"elst") + 12
    data[entry : entry + 4] = (400).to_bytes(4)  # the edit's duration, in milliseconds
    Path("trimmed.mp4").write_bytes(data)
    assert relight("trimmed.mp4 -o out.mp4").exit_code == 0
    assert len(read_clip("out.mp4")) == 10


@pytest.mark.parametrize("name", ["clip.mkv", "clip.avi", "clip.mp4"])
def test_truncated_video_is_an_error(relight, name):
    options = {"movflags": "faststart"} if name == "clip.mp4" else {}
    encode_clip(name, list(generate_frames(24, (96, 54))), "mpeg4", options=options, gop_size=1)
    with av.open(name) as clip:
        end = list(clip.demux(video=0))[10].pos
    Path(name).write_bytes(Path(name).read_bytes()[:end])
    assert "truncated" in assert_single_line_error(relight(f"{name} -o out.mp4"))
    assert not Path("out.mp4").exists()


@pytest.mark.parametrize("audio", [None, "aac"])
@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "frag_keyframe", "frag_keyframe+dash"])
def test_fragmented_mp4_cut_inside_a_fragment_is_an_error(relight, flags, audio):
    frames = [np.full((32, 32, 3), 20 * index, np.uint8) for index in range(12)]
    encode_clip("whole.mp4", frames, audio=audio, options={"movflags": flags}, gop_size=4)
    data = Path("whole.mp4").read_bytes()
    start, end = data.rindex(b"moof") - 4, data.index(b"mfra") - 4
    for size in (*range(start + 1, end, 7), data.rindex(b"mdat") - 4, end - 1):
        Path("cut.mp4").write_bytes(data[:size])
        with pytest.raises(HeliosError, match="truncated"), open_video(Path("cut.mp4")):
            pass
    assert "cut.mp4: it is truncated" in assert_single_line_error(relight("cut.mp4 -o out.mp4"))
    assert not Path("out.mp4").exists()
    Path("whole.mp4").write_bytes(data[:end] + b"a camera's trailer")
    assert relight("whole.mp4 -o out.mp4").exit_code == 0 and len(read_clip("out.mp4")) == 12


def test_mp4_cut_inside_its_last_frame_is_an_error(relight):
    encode_clip("clip.mp4", list(generate_frames(4, (96, 54))), options={"movflags": "faststart"})
    Path("clip.mp4").write_bytes(Path("clip.mp4").read_bytes()[:-2])
    assert "truncated" in assert_single_line_error(relight("clip.mp4 -o out.mp4"))


@pytest.mark.parametrize(
    ("name", "codec", "audio", "output"),
    [
        ("clip.mov", "libx264", "pcm_alaw", "out.mp4"),
        ("clip.mkv", "libx264", "libopus", "out.mov"),
        ("clip.avi", "mpeg4", "pcm_s16le", None),
        ("clip.avi", "libx264", "mp2", None),
        ("clip.ts", "libx264", "aac", None),
        ("clip.flv", "libx264", "aac", None),
        ("clip.mpg", "mpeg2video", "mp2", None),
        ("clip.h264", "libx264", None, None),
    ],
)
def test_dashcam_container_keeps_its_frames_and_audio(relight, name, codec, audio, output):
    encode_clip(name, list(generate_frames(12, (96, 64))), codec, audio)
    assert relight(f"{name} -o {output}" if output else name).exit_code == 0
    with av.open(output := output or "clip_sun-20.mp4") as clip:
        times = [frame.time for frame in clip.decode(video=0)]
    assert np.diff(times) == pytest.approx([0.04] * 11, abs=1e-3) and times[0] < 0.1
    if audio:
        with av.open(output) as clip:
            samples = np.concatenate([frame.to_ndarray()[0] for frame in clip.decode(audio=0)])
        assert len(samples) / 48000 == pytest.approx(0.48, abs=0.08) and samples.std() == pytest.approx(0.35, abs=0.05)


@pytest.mark.parametrize(("size", "colorspace"), [((1280, 720), "ITU709"), ((640, 480), "ITU601")])
def test_untagged_video_is_decoded_as_players_assume(size, colorspace):
    frame = av.VideoFrame.from_image(Image.new("RGB", size, (200, 30, 30)))
    planes = frame.reformat(format="yuv420p", dst_colorspace=colorspace, dst_color_range="MPEG").to_ndarray()
    encode_clip("clip.mp4", [av.VideoFrame.from_ndarray(planes, "yuv420p")])
    assert read_clip("clip.mp4")[0][9, 9].tolist() == pytest.approx((200, 30, 30), abs=3)


@pytest.mark.parametrize(
    ("transfer", "gray", "white"), [(ColorTrc.SMPTE2084, 0.38, 0.58), (ColorTrc.ARIB_STD_B67, 0.38, 0.75)]
)
def test_hdr_video_is_tone_mapped(transfer, gray, white):
    """The signal levels of a gray card and of reference white are those of ITU-R BT.2408."""
    levels = np.repeat([gray, white, white + 0.08, white + 0.2], 16)
    frame = av.VideoFrame.from_ndarray(
        np.full((16, 3, 64), 65535 * levels).astype(np.uint16).transpose(0, 2, 1).copy(), "rgb48le"
    )
    encode_clip("clip.mp4", [frame], pix_fmt="yuv420p10le", color_trc=transfer, color_primaries=9)
    card, *highlights = read_clip("clip.mp4")[0][8, 8::16, 1].tolist()
    assert card == pytest.approx(100, abs=6) and 200 < highlights[0] < highlights[1] < highlights[2] < 255


@pytest.mark.parametrize(
    ("signs", "to_stored"),
    [((-1, 0, 0, 1), np.fliplr), ((1, 0, 0, -1), np.flipud), ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1))],
)
def test_mirrored_video_is_relit_upright(relight, blacken_left_half, signs, to_stored):
    upright, (a, b, c, d) = np.asarray(make_street_image(0)[0]), (sign << 16 for sign in signs)
    encode_clip("clip.mp4", [to_stored(upright)], matrix=[a, b, 0, c, d, 0, 0, 0, 1 << 30], pix_fmt="yuv444p")
    relight("clip.mp4 -o out.mp4")
    with av.open("out.mp4") as clip:
        stored = next(clip.decode(video=0)).to_ndarray(format="rgb24")
    assert np.abs(np.int16(stored) - to_stored(upright * (np.arange(96) >= 48)[:, None])).mean() < 6
    assert np.abs(np.int16(read_clip("clip.mp4")[0]) - upright).mean() < 6


def test_only_leaves_out_a_night_clip(relight):
    for time_of_day in ("day", "night"):
        encode_clip(f"{time_of_day}.mp4", [np.asarray(make_street_image(0, time_of_day)[0])] * 3)
    assert "1 left out by --only" in relight("day.mp4 night.mp4 --only day -o out").stdout
    assert [path.name for path in Path("out").glob("*.mp4")] == ["day.mp4"]


def test_video_write_error_names_the_output(relight):
    encode_clip("clip.mp4", list(generate_frames(2, (96, 54))))
    Path("file").touch()
    assert assert_single_line_error(relight("clip.mp4 -o file/out.mp4")).startswith("error: cannot write file/out.mp4")
