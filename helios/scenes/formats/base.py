"""What the scene formats share."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from helios.core.errors import HeliosError, format_truncated_list, prefix_errors


def select_sample(samples: Sequence[str], sample: str | None) -> str:
    """Return `sample`, or the only one of `samples`."""
    if sample in samples or (sample is None and len(samples) == 1):
        return sample or samples[0]
    raise HeliosError(f"--sample must be one of {format_truncated_list(samples, 3)}, got {sample}")


def find_existing(paths: Iterable[Path]) -> Path | None:
    return next(filter(Path.exists, paths), None)


def find_image(directory: Path, stem: str) -> Path:
    """Return the PNG or JPEG file with the name `stem`. If there is none, reading the result names the PNG file."""
    paths = [directory / f"{stem}.{suffix}" for suffix in ("png", "jpg")]
    return find_existing(paths) or paths[0]


def name_views(image_paths: Sequence[str]) -> list[str]:
    """Return the stems of `image_paths`, with their directories if the stems alone are not unique."""
    paths = list(map(PurePosixPath, image_paths))
    stems = [path.stem for path in paths]
    return stems if len(set(stems)) == len(stems) else ["_".join([*x.parent.parts, x.stem]).strip("./_") for x in paths]


def make_intrinsics(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def read_lines(path: Path) -> list[str]:
    with prefix_errors(path):
        return path.read_text("utf-8-sig").splitlines()


def load_matrix(path: Path) -> np.ndarray:
    """Read rows of numbers. Visual C++, with which ScanNet was written, spells a non-finite one as `-1.#INF`."""
    rows = [line.replace(",", " ").replace("1.#INF", "inf").replace("1.#IND", "nan") for line in read_lines(path)]
    with prefix_errors(path), warnings.catch_warnings(action="ignore"):
        return np.loadtxt(rows)


def load_sweep(path: Path, column_count: int) -> np.ndarray:
    """Return the x, y and z (N, 3) of a file with `column_count` float32 values for each point."""
    with prefix_errors(path):
        if path.stat().st_size % (4 * column_count):
            raise HeliosError(f"its size is not a multiple of {column_count} float32 values")
        return np.fromfile(path, np.float32).reshape(-1, column_count)[:, :3].astype(float)
