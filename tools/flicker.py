"""A relit clip's flicker over its source's, under two optical flows: `python tools/flicker.py SOURCE RELIT`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer

from helios.evaluation.flicker import compute_flicker_ratio
from helios.media.optical_flow import compute_dis_flow, compute_farneback_flow
from helios.media.video import get_oriented_pixels, open_video


def read_frames(path: Path) -> Iterator[np.ndarray]:
    with open_video(path) as video:
        yield from map(get_oriented_pixels, video.decode(video=0))


def main(source: Path, relit: Path) -> None:
    for name, flow in (("Farnebäck", compute_farneback_flow), ("DIS", compute_dis_flow)):
        print(f"{name}: {compute_flicker_ratio(read_frames(source), read_frames(relit), flow):.2f}")


if __name__ == "__main__":
    typer.run(main)
