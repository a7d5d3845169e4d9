"""Relit views as files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError
from helios.media.images import WRITERS, filter_exif_tags, has_helios_tag, write_image
from helios.runtime.threads import get_thread_count, run_in_threads


def plan_output_paths(names: Iterable[str], output_directory: Path, suffix: str) -> dict[str, Path]:
    """Return each view's path, or raise `HeliosError` if one holds a file that helios did not write."""
    if suffix not in WRITERS:
        raise HeliosError(f"suffix must be one of {', '.join(WRITERS)}, got {suffix!r}")
    if output_directory.is_file():
        raise HeliosError(f"{output_directory} is a file, not a directory")
    paths = {name: output_directory / f"{name}{suffix}" for name in names}
    for path in paths.values():
        if path.exists() and not has_helios_tag(path):
            raise HeliosError(f"{path} exists, and helios did not write it: choose another output directory")
    return paths


def save_views(images: Mapping[str, np.ndarray], output_directory: str | Path, suffix: str = ".png") -> list[Path]:
    """Write each uint8 RGB image as NAME + `suffix`, and return the paths. Only earlier results are replaced."""
    paths = plan_output_paths(images, Path(output_directory).expanduser(), suffix)

    def save_view(name: str) -> None:
        image = Image.fromarray(images[name])
        image.info["exif"] = filter_exif_tags(Image.Exif()).tobytes()
        write_image(paths[name], image)

    run_in_threads(save_view, list(paths), get_thread_count())
    return list(paths.values())
