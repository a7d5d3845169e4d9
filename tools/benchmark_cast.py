"""Time `helios-cast`, and measure how well its views agree: `python tools/benchmark_cast.py SCENE LIGHTS`."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count, permutations
from pathlib import Path

import cv2
import numpy as np
import typer

from helios import SceneRelighter, load_lights, load_scene
from helios.media.color import decode_srgb
from helios.multiview.scene_relighter import DEFAULT_MODEL
from helios.scenes.depth_map import DepthMap

ROUND_COUNT = 3


def get_cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def print_timing(name: str, function: Callable[[], object]) -> None:
    rounds = []
    for _ in range(ROUND_COUNT):
        start = np.array([time.perf_counter(), get_cpu_seconds()])
        function()
        rounds.append((time.perf_counter(), get_cpu_seconds()) - start)
    print("{}: {:.2f} s, {:.2f} CPU s".format(name, *np.median(rounds, axis=0)), flush=True)


def measure_disagreement(relighter: SceneRelighter, images: dict[str, np.ndarray], maps: dict) -> float:
    """Return the median of |a − b| / mean(a, b) in linear light, over the lit points that two views see."""
    depth_maps, errors = {name: DepthMap(x.depth, x.camera) for name, x in relighter.caches.items()}, []
    grays = {name: cv2.blur(x.downsample(images[name]).mean(2), (5, 5)) for name, x in relighter.caches.items()}
    for first, second in permutations(depth_maps, 2):
        points = depth_maps[first].sample_points(4)
        light = depth_maps[first].sample_image(relighter.caches[first].downsample(maps[first][..., 1]), points)
        points = points[depth_maps[second].is_visible(points) & (light > 0.1)]
        a, b = (depth_maps[name].sample_image(grays[name], points) for name in (first, second))
        errors.append(2 * np.abs(a - b) / np.maximum(a + b, 1e-6))
    return float(np.median(np.concatenate(errors)))


def main(scene_path: Path, lights_path: Path, sun: float | None = None, model: str = DEFAULT_MODEL) -> None:
    with tempfile.TemporaryDirectory() as directory:
        options = [f"--lights={lights_path}", f"--out={directory}", f"--model={model}"]
        options += [] if sun is None else [f"--sun={sun}"]
        command = [sys.executable, "-c", "from helios.cli.cast import app; app()", str(scene_path), *options]
        print_timing("helios-cast from a cold start", lambda: subprocess.check_output(command))
    scene = load_scene(scene_path)
    (first, *others), relighter, steps = load_lights(lights_path, scene), SceneRelighter(scene, model), count(1)
    relighter([first, *others], sun)

    def move_light() -> None:
        relighter([replace(first, position=np.add(first.position, 0.01 * next(steps)).tolist()), *others], sun)

    print_timing("moving one light", move_light)
    if len(scene.views) > 1:
        maps, results = relighter.render_lighting_maps([first, *others]), relighter([first, *others], ambient=0)
        for name, images in (("sources", {view.name: view.image for view in scene.views}), ("results", results)):
            linear = {key: decode_srgb(image) for key, image in images.items()}
            print(f"{name} disagree by {measure_disagreement(relighter, linear, maps):.1%}")
        print(f"lighting maps disagree by {measure_disagreement(relighter, maps, maps):.1%}")


if __name__ == "__main__":
    typer.run(main)
