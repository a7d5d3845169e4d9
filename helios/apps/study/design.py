"""What a study compares, and the balanced assignment of trials to participants."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

from helios.core.errors import HeliosError
from helios.core.progress import track_progress
from helios.data.matching import match_files_by_stem
from helios.media.images import is_image, list_visible_files, load_image

DEFAULT_CRITERIA = {"overall": "Which result is more realistic, and keeps the reference's scene?"}


class Trial(NamedTuple):
    """One comparison. `frame` names a reference of `task`, and `left` and `right` name methods."""

    task: str
    criterion: str
    frame: str
    left: str
    right: str


class FramePaths(NamedTuple):
    reference: Path
    outputs: dict[str, Path]  # by method


@dataclass(frozen=True)
class StudyDesign:
    """`frames` is keyed by task, then by frame. `criteria` maps names to questions."""

    frames: dict[str, dict[str, FramePaths]]
    methods: list[str]
    criteria: dict[str, str]
    trial_count: int  # for each participant

    def get_settings(self) -> dict[str, object]:
        """Return the values that must not change once a study has started. Directories may move."""
        tasks = {task: sorted(frames) for task, frames in self.frames.items()}
        return {"--task": tasks, "--method": self.methods, "--criterion": self.criteria, "--trials": self.trial_count}

    def plan_trials(self, assigned: Sequence[Trial], rng: random.Random) -> list[Trial]:
        """Return a new participant's trials, in blocks of one task and criterion.

        Blocks take turns across participants. Within a block, each trial gets the pair of methods and the frame that
        occur least often so far, counting the `assigned` trials of earlier participants. Sides are random.
        """
        blocks, pairs = list(product(self.frames, self.criteria)), list(combinations(self.methods, 2))
        pair_counts = Counter((trial.task, trial.criterion, *sorted((trial.left, trial.right))) for trial in assigned)
        frame_counts = Counter((trial.task, trial.frame) for trial in assigned)
        trials = []
        for index in range(len(assigned), len(assigned) + self.trial_count):
            task, criterion = blocks[index % len(blocks)]
            _, _, *pair = pick_least_used([(task, criterion, *pair) for pair in pairs], pair_counts, rng)
            _, frame = pick_least_used([(task, frame) for frame in self.frames[task]], frame_counts, rng)
            trials.append(Trial(task, criterion, frame, *rng.sample(pair, 2)))
        rng.shuffle(trials)
        rng.shuffle(blocks)
        return sorted(trials, key=lambda trial: blocks.index((trial.task, trial.criterion)))


def pick_least_used(candidates: list[tuple], counts: Counter, rng: random.Random) -> tuple:
    """Return the candidate with the lowest count, breaking ties at random, and increment its count."""
    choice = min(candidates, key=lambda candidate: (counts[candidate], rng.random()))
    counts[choice] += 1
    return choice


def match_outputs(task: str, directory: Path, methods: Mapping[str, Path]) -> dict[str, FramePaths]:
    """Pair each reference in `directory` with every method's output, from its subdirectory `task` if there is one."""
    if not (directory.is_dir() and (references := list(filter(is_image, list_visible_files(directory))))):
        raise HeliosError(f"--task {task}: {directory} is not a directory of images")
    outputs = {
        name: match_files_by_stem(root / task if (root / task).is_dir() else root, references, "output")
        for name, root in methods.items()
    }
    return {
        path.relative_to(directory).as_posix(): FramePaths(path, {name: outputs[name][path] for name in methods})
        for path in references
    }


def load_design(
    tasks: Mapping[str, Path], methods: Mapping[str, Path], criteria: Mapping[str, str], trial_count: int
) -> StudyDesign:
    """Match the images of `tasks` and `methods`, which map names to directories, and check that all of them decode."""
    if len(methods) < 2:
        raise HeliosError(f"a study needs at least two --method options, got {len(methods)}")
    frames = {task: match_outputs(task, directory, methods) for task, directory in tasks.items()}
    paths = {path for task in frames.values() for f in task.values() for path in (f.reference, *f.outputs.values())}
    for path in track_progress(sorted(paths), "checking images", len(paths)):
        load_image(path)
    return StudyDesign(frames, sorted(methods), dict(criteria or DEFAULT_CRITERIA), trial_count)
