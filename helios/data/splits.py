"""The split that a name implies. `val` stands for every split that is held out from training."""

import re
from pathlib import Path
from typing import Literal

type Split = Literal["train", "val"]

HELD_OUT_WORD = r"(?:mini)?val(?:id(?:ation)?)?|test(?:ing)?"
SPLIT_WORD = re.compile(rf"(?<![a-z])(?:trainval|train(?:ing)?|{HELD_OUT_WORD})(?![a-z])")
SPLIT_DIRECTORY = re.compile(rf"(?:.*[-_])?(train(?:ing)?|{HELD_OUT_WORD})(?:-dev)?_?\d*", re.I)


def parse_split(text: str) -> Split | None:
    """Return the split that the words of `text` name, or None if they name neither or both."""
    words = SPLIT_WORD.findall(text.lower())
    splits: set[Split] = {"train" if word.startswith("train") else "val" for word in words}
    return splits.pop() if len(splits) == 1 and "trainval" not in words else None


def parse_directory_split(path: Path, root: Path) -> Split | None:
    """Return the split that the nearest directory of `path` names, up to and including `root`."""
    names = reversed((root.name, *path.relative_to(root).parts[:-1]))
    return next((parse_split(match[1]) for name in names if (match := SPLIT_DIRECTORY.fullmatch(name))), None)
