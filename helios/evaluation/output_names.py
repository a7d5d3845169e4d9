"""Pairing source frames with a method's outputs, which may be named as `helios-relight` names them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from helios.core.errors import HeliosError, format_truncated_list
from helios.data.matching import match_files_by_stem
from helios.media.images import is_image, list_visible_files

ALTITUDE_SUFFIX = re.compile(r"_sun[+-][\d.]+(\.\.[+-][\d.]+)?$")


def remove_altitude_suffix(stem: str) -> str:
    """Return NAME for the `stem` NAME_sun-20."""
    return ALTITUDE_SUFFIX.sub("", stem)


def match_output_files(directory: Path, sources: Sequence[Path], description: str) -> dict[Path, Path]:
    """Like `match_files_by_stem`, but the output of NAME.jpg may also be NAME_sun-20.jpg, even beside its source."""
    source_files, stems = {source.resolve() for source in sources}, defaultdict[str, set[str]](set)
    for file in filter(is_image, list_visible_files(directory)) if directory.is_dir() else ():
        if file.resolve() not in source_files:
            stems[file.stem].add(file.stem)
            stems[remove_altitude_suffix(file.stem)].add(file.stem)
    output_names = {}
    for source in sources:
        stem, *others = sorted(stems[source.stem] or [source.stem])
        if others:
            names = format_truncated_list([stem, *others])
            raise HeliosError(f"{directory} has more than one {description} of {source} ({names}): keep one of them")
        output_names[source] = source.with_stem(stem)
    outputs = match_files_by_stem(directory, list(output_names.values()), description)
    return {source: outputs[name] for source, name in output_names.items()}
