"""Refusal of a plan whose label files could not follow their frames."""

import re
from pathlib import Path

from helios.batch.inputs import InputDataset
from helios.core.errors import HeliosError
from helios.data.formats import wrap_parse_errors
from helios.data.formats.base import IndexFile
from helios.data.formats.text import LIST_SUFFIXES
from helios.data.manifest import CARRIED_MANIFEST

DATA_SUFFIXES = (*LIST_SUFFIXES, ".json", ".xml", ".yaml", ".yml", ".toml")  # as opposed to code and prose
WORD = re.compile(r"[^\s\"',;:|<>=/\\\[\]{}]+")


def find_named_frames(path: Path, frames_by_name: dict[str, list[Path]]) -> set[Path]:
    """Return the frames whose names are words of the text file at `path`, if it has several such words."""
    with wrap_parse_errors(path):
        names = {match[0] for match in WORD.finditer(IndexFile(path).text) if match[0] in frames_by_name}
    return {frame for name in names for frame in frames_by_name[name]} if len(names) > 1 else set()


def check_label_files(source: InputDataset, changed_frames: set[Path], is_combined: bool) -> None:
    """Raise `HeliosError` if a file that cannot be edited names any of `changed_frames`.

    Those are the frames that gain versions if `is_combined`, and otherwise the ones that are left out.
    """
    dataset, frames_by_name = source.dataset, dict[str, list[Path]]()
    for frame in dataset.frames if changed_frames else ():
        is_distinctive = re.search(r"\d", frame.stem) and not re.fullmatch(r"0|[1-9][\d.]*", frame.stem)
        for name in (frame.name, frame.stem) if is_distinctive else (frame.name,):  # not a plain word or number
            frames_by_name.setdefault(name, []).append(frame)
    for path, parsed in dataset.sidecars.items() if changed_frames else ():
        if is_combined and parsed and not parsed.format.can_combine:
            raise HeliosError(f"--combine cannot merge {parsed.format.name}'s labels: load both sets in the trainer")
        if is_combined and parsed and not parsed.format.can_combine_at_root and path not in dataset.owners:
            raise HeliosError(
                f"--combine adds a directory beside each sequence: pass the parent of {dataset.tree.root}"
            )
        is_exempt = path in source.copied or path in dataset.owners or CARRIED_MANIFEST.fullmatch(path.name)
        if is_exempt or path.suffix.lower() not in DATA_SUFFIXES or (parsed and parsed.has_entries):
            continue
        named = {image for record in parsed.records for image in record.images} if parsed else set()
        if frames := (named or find_named_frames(path, frames_by_name)) & changed_frames:
            action = "add entries for --combine" if is_combined else "drop the entries that --only leaves out"
            raise HeliosError(
                f"{path} names frames such as {min(frames).name}, but helios does not know its format and cannot "
                f"{action}: convert it to COCO's, or pass --labels '{path.name}' to copy it with its present entries"
            )
