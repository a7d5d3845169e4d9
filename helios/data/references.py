"""Resolution of the image names in label files to paths, in time linear in the number of names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from helios.media.images import is_image

FRAME_KEY = re.compile(r"(.*?\d)(?:[_.][A-Za-z][A-Za-z0-9]*)+")

type Parts = tuple[str, ...]


def make_absolute(path: Path | str) -> Path:
    """Return `path` as an absolute, normalized path, without resolving symlinks."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def split_reference(name: str) -> Parts:
    """Return the components of a POSIX or Windows path, without its root, `.` and `..`."""
    return tuple(part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))


def get_frame_key(path: Path) -> str:
    """Return the stem that a frame shares with its labels: `0001` for `0001_gtFine_color.png` and `0001.depth.png`."""
    match = FRAME_KEY.fullmatch(path.stem)
    return match[1] if match else path.stem


def list_suffixes(parts: Parts) -> list[Parts]:
    return [parts[start:] for start in range(len(parts) + 1)]


class Match(NamedTuple):
    images: list[Path]  # more than one if the name is ambiguous
    depth: int = 0  # the number of the name's directories that the images' paths end with
    is_partial: bool = False  # whether the name has further directories
    is_exact: bool = False  # whether the location or the extension confirms the match


class ImageIndex:
    """Absolute image paths, indexed by file name, stem and directory suffix."""

    def __init__(self, images: Iterable[Path]) -> None:
        self.images = list(images)
        self.by_name, self.by_key = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
        for image in self.images:
            self.by_name[image.name].append(image)
            self.by_name[image.stem].append(image)
            self.by_key[get_frame_key(image)].append(image)
        directories = {image.parent.parts for image in self.images}
        self.directory_suffixes = {suffix for parts in directories for suffix in list_suffixes(parts)}
        self.ancestors = set.intersection(*(set(enumerate(parts)) for parts in directories or [()]))
        self.groups: dict[tuple[int, bool], dict[object, list[Path]]] = {}

    def get_tokens(self, path: Path) -> set[str]:
        """Return the components of `path` that not all images share, and the words in them."""
        parts = [part for depth, part in enumerate(path.parts) if (depth, part) not in self.ancestors]
        return {token for part in map(str.lower, parts) for token in (part, *re.split(r"[\W_]+", part))}

    def group_images(self, images: list[Path], by_token: bool) -> dict[object, list[Path]]:
        """Index one of this object's lists, once, by directory suffix or by token."""
        if (groups := self.groups.get((id(images), by_token))) is None:
            groups = defaultdict(list)
            for image in images:
                for key in self.get_tokens(image.parent) if by_token else list_suffixes(image.parent.parts):
                    groups[key].append(image)
            if len(images) > 1:
                self.groups[id(images), by_token] = groups
        return groups

    def select_nearest(self, images: list[Path], origin: Path, subset: str = "") -> list[Path]:
        """Return the `images` in a directory named `subset`, if any, whose paths share most tokens with `origin`."""
        if len(images) < 2:
            return images
        groups, tokens = self.group_images(images, by_token=True), self.get_tokens(origin)
        candidates = min((groups[token] for token in sorted(tokens) if token in groups), key=len, default=images)
        in_subset = (
            [image for image in pool if subset in image.parts] for pool in (candidates, groups.get(subset.lower(), []))
        )
        candidates = next(filter(None, in_subset), candidates) if subset else candidates
        scores = [len(tokens & self.get_tokens(image.parent)) for image in candidates]
        best = max(scores)
        return [image for image, score in zip(candidates, scores, strict=True) if score == best]

    def find(self, name: str, origin: Path, subset: str = "", any_extension: bool = True) -> Match:
        """Return the images that `name` refers to in the label file `origin`.

        A path relative to `origin`, or to its twin under `images/`, comes first, then the longest common suffix.
        """
        *directories, key = split_reference(name) or ("",)
        has_extension = is_image(Path(key))
        if has_extension and any_extension and key not in self.by_name:
            key, has_extension = Path(key).stem, False
        if key not in self.by_name:
            return Match([])
        groups, name = self.group_images(self.by_name[key], by_token=False), name.replace("\\", "/")
        twin = re.sub(r"^(.*)/(labels|annotations)(?=/|$)", r"\1/images", origin.parent.as_posix())
        for base in (twin, origin.parent):
            if (location := make_absolute(Path(base, name)).parent.parts) in groups:
                return Match(groups[location], len(directories), is_exact=True)
        for suffix in list_suffixes(tuple(directories)):
            is_partial = len(suffix) < len(directories)
            if suffix in groups:
                if is_partial and not Path(name).is_absolute() and (origin.parent / name).exists():
                    break  # it names an image that is not in the index
                return Match(
                    self.select_nearest(groups[suffix], origin, subset), len(suffix), is_partial, has_extension
                )
            if suffix in self.directory_suffixes:
                break  # it names an image that is missing from a known directory
        return Match([])

    def find_all(self, names: Sequence[tuple[str, str]], origin: Path, any_extension: bool = True) -> list[Match]:
        """Apply `find` to each (name, subset) of one label file. A partial match must be its image's best match."""
        matches = {pair: self.find(pair[0], origin, pair[1], any_extension) for pair in dict.fromkeys(names)}
        depths = defaultdict[Path, list[int]](list)
        for match in matches.values():
            if match.images:
                depths[match.images[0]].append(match.depth)
        min_depths = {image: sorted(values)[-2] + 1 for image, values in depths.items() if len(values) > 1}
        return [
            Match([]) if match.is_partial and match.depth < min_depths.get(match.images[0], 0) else match
            for match in map(matches.__getitem__, names)
        ]

    def find_owners(self, file: Path) -> list[Path]:
        """Return the images that `file` is named after, such as the frames of a mask or of a calibration file."""
        return self.find(file.stem, file).images or self.select_nearest(self.by_key.get(get_frame_key(file), []), file)
