"""What the scene formats share."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from helios.core.errors import HeliosError, format_truncated_list, prefix_errors
from helios.media.images import load_image
from helios.scenes.scene import Camera, View

MAX_VIEW_COUNT = 250


@dataclass(frozen=True)
class LoadOptions:
    views: Sequence[str]
    sample: str | None
    depth_scale: float

    def select_views(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that match a pattern of `views`."""
        for pattern in self.views:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise HeliosError(f"no view matches {pattern!r}; the views are {format_truncated_list(names, 8)}")
        selected = [name for name in names if any(fnmatchcase(name, pattern) for pattern in self.views or "*")]
        if len(selected) > MAX_VIEW_COUNT:
            raise HeliosError(f"{len(selected)} views exceed the limit of {MAX_VIEW_COUNT}: select some with --view")
        return selected

    def select_sample(self, samples: Sequence[str]) -> str:
        """Return `sample`, or the only one of `samples`."""
        if self.sample in samples or (self.sample is None and len(samples) == 1):
            return self.sample or samples[0]
        raise HeliosError(f"--sample must be one of {format_truncated_list(samples, 3)}, got {self.sample}")


def load_view(name: str, image_path: Path, intrinsics: Any, camera_to_world: Any) -> View:
    """Load a view. `intrinsics` describe the image as a viewer shows it, after its EXIF orientation."""
    image = load_image(image_path).oriented_rgb
    with prefix_errors(f"view {name}"):
        camera = Camera(intrinsics, camera_to_world, *image.size)
        if not (0 <= camera.intrinsics[0, 2] <= image.width and 0 <= camera.intrinsics[1, 2] <= image.height):
            raise HeliosError(f"the principal point is outside the {image.width}×{image.height} image (resized?)")
    return View(name, np.asarray(image), camera)


def load_sweep(path: Path, column_count: int) -> np.ndarray:
    """Return the x, y and z (N, 3) of a file with `column_count` float32 values for each point."""
    with prefix_errors(path):
        if path.stat().st_size % (4 * column_count):
            raise HeliosError(f"its size is not a multiple of {column_count} float32 values")
        return np.fromfile(path, np.float32).reshape(-1, column_count)[:, :3].astype(float)
