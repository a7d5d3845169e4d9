"""Relit views as files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError
from helios.core.provenance import Source, is_unedited_result, reserve_result
from helios.media.images import WRITERS, encode_image, filter_exif_tags
from helios.runtime.threads import get_thread_count, run_in_threads


def plan_output_paths(sources: Mapping[str, Source], output_directory: Path, suffix: str) -> dict[str, Path]:
    """Return each view's path, or raise `HeliosError` if one holds anything but an unedited result of its source."""
    if suffix not in WRITERS:
        raise HeliosError(f"suffix must be one of {', '.join(WRITERS)}, got {suffix!r}")
    if output_directory.is_file():
        raise HeliosError(f"{output_directory} is a file, not a directory")
    paths = {name: output_directory / f"{name}{suffix}" for name in sources}
    for name, path in paths.items():
        if path.exists() and not is_unedited_result(path, sources[name]):
            raise HeliosError(f"{path} exists, and is not an unedited result of this view: choose another directory")
    return paths


def save_views(
    images: Mapping[str, np.ndarray],
    output_directory: str | Path,
    suffix: str = ".png",
    sources: Mapping[str, Source] | None = None,
) -> list[Path]:
    """Write each uint8 RGB image as NAME + `suffix`, and return the paths.

    A file is replaced only if it is an unedited result of the same source. `sources` identifies each view's.
    """
    sources = sources or dict.fromkeys(images, b"")
    paths = plan_output_paths(sources, Path(output_directory).expanduser(), suffix)

    def save_view(name: str) -> None:
        image = Image.fromarray(images[name])
        image.info["exif"] = filter_exif_tags(Image.Exif()).tobytes()
        with reserve_result(paths[name], sources[name]) as temporary_path:
            temporary_path.write_bytes(encode_image(paths[name], image))

    run_in_threads(save_view, list(paths), get_thread_count())
    return list(paths.values())
