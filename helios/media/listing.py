"""Recursive directory listing that accounts for every entry."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

HIDDEN_NAME = re.compile(r"\..*|@eadir|__macosx|\$recycle\.bin|thumb(nail)?s(\.db)?|.*\.thm", re.I)


@dataclass
class Listing:
    root: Path
    files: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)  # dotfiles, system files, thumbnail caches and special files
    cycles: list[Path] = field(default_factory=list)  # symlinks to a directory that contains them
    errors: dict[Path, str] = field(default_factory=dict)  # broken symlinks and unreadable directories


def list_tree(root: Path) -> Listing:
    """List the files under `root` in sorted order, following symlinks."""
    listing = Listing(root)

    def visit_directory(directory: Path, ancestors: set[Path], is_hidden: bool) -> None:
        if (real := directory.resolve()) in ancestors:
            listing.cycles.append(directory)
            return
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            path, hides = directory / entry.name, is_hidden or bool(HIDDEN_NAME.fullmatch(entry.name))
            try:
                if entry.is_dir(follow_symlinks=not hides):
                    visit_directory(path, ancestors | {real}, hides)
                elif not hides and entry.is_file():
                    listing.files.append(path)
                else:
                    entry.stat()  # raises for a broken symlink
                    listing.hidden.append(path)
            except OSError as error:
                if hides:
                    listing.hidden.append(path)
                else:
                    listing.errors[path] = f"{path}: {error.strerror}"

    visit_directory(root, set(), False)
    return listing
