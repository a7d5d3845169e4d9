"""Time every interface against a baseline, and print the table of docs/relighting.md: `python tools/benchmark.py`.

Each row alternates with its baseline for several rounds, so that background load affects both alike.
"""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import av
import numpy as np
import psutil
import torch
import typer
from baselines import build_cyclegan, build_cyclegan_turbo
from PIL import Image
from torch.utils.data import DataLoader

from helios import Relighter, relight_files
from helios.media.images import WRITERS
from helios.media.video import add_h264_stream, create_video, to_video_frame
from helios.runtime.threads import get_thread_count
from helios.transforms.torchvision import RandomRelight

EXAMPLE = Path(__file__).parents[1] / "examples" / "street.jpg"
HD, UHD, SQUARE, LARGEST = (1280, 720), (3840, 2160), (512, 512), (8160, 6120)
OTHER_SIZES = (320, 180), (1242, 375), (1600, 900), UHD
ROUND_COUNT, FRAME_COUNT, ALTITUDE = 3, 32, -12
SWEEP_ALTITUDES = 30, 3, -5, -12, -20

type Timer = Callable[[], float]  # runs a case, and returns its seconds


def make_timer(function: Callable[[], object], repeats: int = 1, item_count: int = 1) -> Timer:
    """Return a timer of the median of `repeats` calls, divided by the `item_count` that one call processes."""

    def measure_call() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return lambda: float(np.median([measure_call() for _ in range(repeats)])) / item_count


def format_spread(values: np.ndarray, unit: str = "") -> str:
    median, low, high = (np.format_float_positional(x, 3, False, False, "-") for x in np.quantile(values, [0.5, 0, 1]))
    return f"{median}{unit} ({low}–{high})"


def compare(name: str, timer: Timer, baseline_name: str, baseline: Timer, speedup: bool = False) -> None:
    """Print one row. The ratio is that of each round's pair of times."""
    baseline_seconds, seconds = np.array([(baseline(), timer()) for _ in range(ROUND_COUNT)]).T
    ratio = (
        format_spread(baseline_seconds / seconds, "× faster")
        if speedup
        else format_spread(seconds / baseline_seconds, "×")
    )
    cells = name, format_spread(1000 * seconds), baseline_name, format_spread(1000 * baseline_seconds), ratio
    print(f"| {' | '.join(cells)} |", flush=True)


def make_frame(size: tuple[int, int], shift: float = 0) -> Image.Image:
    """Return the example at `size`, zoomed in by `shift` pixels on each side, as if the camera had moved forward."""
    image = Image.open(EXAMPLE)
    return image.resize(size, box=(shift, shift / 2, image.width - shift, image.height - shift / 2))


def format_size(size: tuple[int, int]) -> str:
    return f"{size[0]}×{size[1]}"


def start_command(program: str, *arguments: object) -> psutil.Popen:
    return psutil.Popen([Path(sys.executable).with_name(program), *map(str, arguments)], stdout=subprocess.DEVNULL)


def run_command(program: str, *arguments: object) -> None:
    if start_command(program, *arguments).wait():
        raise SystemExit(f"{program} failed")


def measure_peak_memory(program: str, *arguments: object) -> float:
    """Return the peak resident gigabytes of a command, sampled every 2 ms."""
    process, peak = start_command(program, *arguments), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    if process.returncode:
        raise SystemExit(f"{program} failed")
    return peak / 1e9


def prepare_relight_command(directory: Path, model: str, size: tuple[int, int]) -> list[Any]:
    """Write a JPEG of `size`, and return the command line that relights it."""
    make_frame(size).save(path := directory / f"{size[0]}.jpg", quality=95)
    return ["helios-relight", path, "--sun", ALTITUDE, "--device", "cpu", "--model", model]


def benchmark_baselines(model: str, directory: Path) -> None:
    relighter = Relighter(model, "cpu")
    for size, name, build in (
        (HD, "CycleGAN's generator", build_cyclegan),
        (SQUARE, "CycleGAN-Turbo's architecture", build_cyclegan_turbo),
    ):
        baseline, image = build(), make_frame(size)
        baseline(make_frame((64, 64)))
        timer = make_timer(partial(relighter, image, ALTITUDE), 15)
        compare(f"`Relighter`, {format_size(size)}", timer, name, make_timer(partial(baseline, image)), speedup=True)


def benchmark_calls(model: str, directory: Path) -> None:
    relighter, image = Relighter(model, "cpu"), make_frame(HD)
    call, call_name = make_timer(partial(relighter, image, ALTITUDE), 3), "one 1280×720 call"
    for size in OTHER_SIZES:
        timer = make_timer(partial(relighter, make_frame(size), ALTITUDE), 3)
        compare(f"`Relighter`, {format_size(size)}", timer, call_name, call)
    timer = make_timer(lambda: list(relighter.sweep(image, SWEEP_ALTITUDES)), 3)
    compare("`sweep`, five altitudes", timer, call_name, call)
    torch_relighter = Relighter(model, "cpu")
    torch_relighter.graph_backend = None
    torch_call = make_timer(partial(torch_relighter, image, ALTITUDE), 3)
    compare("the torch backend, 1280×720", torch_call, call_name, call)
    timer = make_timer(lambda: list(torch_relighter.sweep(image, SWEEP_ALTITUDES)), 3)
    compare("`sweep` on torch, five altitudes", timer, "one call on torch", torch_call)


def benchmark_options(model: str, directory: Path) -> None:
    relighter, image = Relighter(model, "cpu"), make_frame(HD)
    call = partial(relighter, image, ALTITUDE)
    for name, function in {
        "`variety=1`": partial(call, variety=1),
        "`reference=`, a 1280×720 image": partial(call, reference=call()),
        "`camera=True`": partial(call, camera=True),
    }.items():
        compare(name, make_timer(function, 5), "one 1280×720 call", make_timer(call, 5))


def benchmark_objects(model: str, directory: Path) -> None:
    relighter, image = Relighter(model, "cpu", objects=True), make_frame(HD)
    scene, rng = (
        make_timer(partial(Relighter(model, "cpu", objects=False), image, ALTITUDE), 9),
        np.random.default_rng(0),
    )
    heights = np.geomspace(12, 200, 15)  # about the sizes in a BDD100K frame
    corners = zip(rng.uniform(0, HD[0] - 1.3 * heights), 340 - heights / 5, heights, strict=True)
    boxes = [("car", left, top, left + 1.3 * height, top + height) for left, top, height in corners]
    for name, options in (("15 vehicles' boxes", {"boxes": boxes}), ("the bundled detector", {})):
        compare(
            f"1280×720 with {name}",
            make_timer(partial(relighter, image, ALTITUDE, **options), 9),
            "the scene model alone",
            scene,
        )


def relight_sample(transform: RandomRelight, image: Image.Image, _: object) -> torch.Tensor:
    return torch.from_numpy(np.array(transform(image)))


def benchmark_transform(model: str, directory: Path) -> None:
    relighter, image, thread_count = Relighter(model, "cpu"), make_frame(HD), torch.get_num_threads()
    collate = partial(relight_sample, RandomRelight(p=1, model=model), image)
    loader: Any = DataLoader(range(8), num_workers=1, collate_fn=collate, persistent_workers=True)  # type: ignore[arg-type]
    list(loader)  # starts the worker
    torch.set_num_threads(1)
    call = make_timer(partial(relighter, image, ALTITUDE), 5)
    compare(
        "`RandomRelight` in a DataLoader worker", make_timer(lambda: list(loader), 1, 8), "one call on one thread", call
    )
    torch.set_num_threads(thread_count)


def transcode_video(source: Path, path: Path) -> None:
    with av.open(source) as reader, create_video(path) as writer:
        stream = add_h264_stream(writer, *HD, 25)
        for frame in reader.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode())


def benchmark_files(model: str, directory: Path) -> None:
    def make_job_timer(source: Path, count: int) -> Timer:
        def relight() -> None:
            output = Path(tempfile.mkdtemp(dir=directory), source.name)
            if errors := relight_files(source, output, sun=ALTITUDE, model=model, device="cpu").errors:
                raise SystemExit(errors[0])

        return make_timer(relight, 1, count)

    def recode_image(path: Path) -> None:
        Image.open(path).save(io.BytesIO(), **WRITERS[path.suffix])

    frames = [make_frame(HD, 2 * index) for index in range(FRAME_COUNT)]
    for suffix, count in ((".jpg", FRAME_COUNT), (".png", FRAME_COUNT // 3)):
        (images := directory / suffix[1:]).mkdir()
        for index, frame in enumerate(frames[:count]):
            frame.save(images / f"{index}{suffix}", **WRITERS[suffix])
        name, baseline = WRITERS[suffix]["format"], make_timer(partial(recode_image, images / f"0{suffix}"), 7)
        timer = make_job_timer(images, count)
        compare(
            f"a directory of 1280×720 {name} files, per frame", timer, "decoding and encoding, one thread", baseline
        )
    with create_video(clip := directory / "clip.mp4") as writer:
        stream = add_h264_stream(writer, *HD, 25)
        for frame in frames:
            writer.mux(stream.encode(to_video_frame(np.asarray(frame), stream)))
        writer.mux(stream.encode())
    baseline = make_timer(partial(transcode_video, clip, directory / "copy.mp4"), 1, FRAME_COUNT)
    compare("a 1280×720 clip, per frame", make_job_timer(clip, FRAME_COUNT), "transcoding", baseline)


def benchmark_commands(model: str, directory: Path) -> None:
    python = Path(sys.executable)
    timer = make_timer(partial(run_command, *prepare_relight_command(directory, model, HD)))
    baseline = make_timer(partial(run_command, python.name, "-c", "import torch"))
    compare("`helios-relight`, one 1280×720 JPEG from a cold start", timer, '`python -c "import torch"`', baseline)
    timers = [make_timer(partial(run_command, path.name, "--help")) for path in python.parent.glob("helios-*")]
    baseline = make_timer(partial(run_command, python.name, "-c", "import typer"))
    compare("the slowest `--help`", lambda: max(timer() for timer in timers), '`python -c "import typer"`', baseline)


def benchmark_memory(model: str, directory: Path) -> None:
    print("\n| `helios-relight` on one JPEG | peak resident GB |\n|---|---|")
    for size in (HD, UHD, LARGEST):
        print(f"| {format_size(size)} | {measure_peak_memory(*prepare_relight_command(directory, model, size)):.2f} |")


GROUPS = {
    "baselines": benchmark_baselines,
    "calls": benchmark_calls,
    "options": benchmark_options,
    "objects": benchmark_objects,
    "transform": benchmark_transform,
    "files": benchmark_files,
    "commands": benchmark_commands,
    "memory": benchmark_memory,
}


def main(
    groups: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(GROUPS)}. Default: all.")] = None,
    model: str = "bundled",
) -> None:
    relighter = Relighter(model, "cpu")
    relighter(make_frame(HD), ALTITUDE)  # creates the sessions
    backend = "ONNX Runtime" if relighter.graph_backend else "torch"
    print(f"{get_thread_count()} threads, on {backend}. Medians of {ROUND_COUNT} rounds, with their range.\n")
    print("| case | ms | baseline | ms | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name in groups or GROUPS:
            GROUPS[name](model, Path(directory))


if __name__ == "__main__":
    typer.run(main)
