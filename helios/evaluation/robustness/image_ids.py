"""Resolving the `image_id` and `file_name` of COCO results to the frames of a dataset."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

from helios.core.errors import HeliosError, format_truncated_list
from helios.data.matching import iter_path_suffixes
from helios.evaluation.output_names import remove_altitude_suffix
from helios.media.images import is_image

type ImageId = str | int


class FrameIndex:
    """Looks up frames by a path, a file name, a stem, or a numeric stem without its leading zeros."""

    def __init__(self, frames: Iterable[Path]) -> None:
        self.frames = defaultdict[tuple[str, ...] | int, set[Path]](set)
        for frame in frames:
            for suffix in iter_path_suffixes(frame):
                self.frames[suffix].add(frame)
            if frame.stem.isdecimal():
                self.frames[int(frame.stem)].add(frame)

    def find_frames(self, name: ImageId) -> set[Path]:
        """Return the frames that share the longest path suffix with `name`. The extension is ignored."""
        if isinstance(name, int):
            return self.frames.get(name, set())
        path = PureWindowsPath(name)  # accepts both separators
        stem = path.stem if is_image(Path(path.name)) else path.name
        keys: list[tuple[str, ...] | int] = [
            (*path.parent.parts, candidate)[start:]
            for candidate in (stem, remove_altitude_suffix(stem))
            for start in range(len(path.parts))
        ]
        keys += [int(name)] if name.isdecimal() else []
        return next((self.frames[key] for key in keys if key in self.frames), set())


def select_unique_frames(candidates: Mapping[ImageId, set[Path]]) -> dict[ImageId, Path]:
    """Return the one frame among the `candidates` of each id. No two ids may have the same frame."""
    if unknown := [repr(key) for key, frames in candidates.items() if not frames]:
        raise HeliosError(f"no frame of the dataset has the image_id or file_name {format_truncated_list(unknown)}")
    ids: dict[Path, ImageId] = {}
    for key, frames in candidates.items():
        frame, *others = sorted(frames)
        if others:
            names = format_truncated_list([frame, *others])
            raise HeliosError(f"{key!r} matches {names}: give each result a file_name that includes its directory")
        if (other := ids.setdefault(frame, key)) != key and str(other) != str(key):
            raise HeliosError(f"both {other!r} and {key!r} match {frame}")
    return {key: min(frames) for key, frames in candidates.items()}


def find_by_name(names: Iterable[ImageId], indices: Iterable[FrameIndex]) -> dict[ImageId, set[Path]]:
    """Return the frames of each of `names` in the first of `indices` that has all of them, or else in the last."""
    for index in indices:
        candidates = {name: index.find_frames(name) for name in names}
        if all(candidates.values()):
            break
    return candidates
