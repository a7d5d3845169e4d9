"""Pairing frames with images that were derived from them, such as albedos or another method's results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from helios.core.errors import HeliosError, format_truncated_list
from helios.media.images import is_image, list_visible_files


def iter_path_suffixes(path: Path) -> Iterator[tuple[str, ...]]:
    """Yield the components of `path` without its extension, dropping one leading directory at a time."""
    parts = (*path.parent.parts, path.stem)
    return (parts[start:] for start in range(len(parts)))


def match_files_by_stem(directory: Path, sources: Sequence[Path], description: str) -> dict[Path, Path]:
    """Map each of `sources` to the image under `directory` with its stem and the longest common path suffix.

    Raises:
        HeliosError: If a match is missing or ambiguous. The message calls the image a `description`.
    """
    if not directory.is_dir():
        raise HeliosError(f"{directory} is not a directory")
    index = defaultdict[tuple[str, ...], list[Path]](list)
    for file in filter(is_image, list_visible_files(directory)):
        for suffix in iter_path_suffixes(file):
            index[suffix].append(file)
    if missing := [source for source in sources if (source.stem,) not in index]:
        raise HeliosError(f"{directory} has no {description} of {format_truncated_list(missing)}")
    matches: dict[Path, Path] = {}
    for source in sources:
        best, *others = next(index[suffix] for suffix in iter_path_suffixes(source) if suffix in index)
        if others or matches.setdefault(best, source) != source:
            raise HeliosError(
                f"cannot tell which file in {directory} is the {description} of {source}: mirror its directories"
            )
    return {source: file for file, source in matches.items()}
