"""What a study compares, and the balanced assignment of trials to participants."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from helios.core.errors import HeliosError
from helios.core.files import hash_file, hash_values
from helios.core.progress import track_progress
from helios.evaluation.output_names import match_output_files, remove_altitude_suffix
from helios.media.images import is_image, list_visible_files, load_image

ALL_TASKS = "all tasks"
DEFAULT_CRITERIA = {"overall": "Which result is more realistic, and keeps the reference's scene?"}


class Trial(NamedTuple):
    """One comparison. `frame` names a reference of `task`, and `left` and `right` name methods."""

    task: str
    criterion: str
    frame: str
    left: str
    right: str


class BalanceKeys(NamedTuple):
    """The keys under which a trial is counted. None depends on the sides."""

    pair: tuple
    frame: tuple
    comparison: tuple


def list_keys(trial: Trial) -> BalanceKeys:
    pair = trial.task, trial.criterion, frozenset((trial.left, trial.right))
    return BalanceKeys(pair, (trial.task, trial.frame), (*pair, trial.frame))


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
    file_hashes: dict[Path, str]

    def get_settings(self) -> dict[str, object]:
        """Return the values that must not change once a study has started. Directories may move."""
        tasks = {task: sorted(frames) for task, frames in self.frames.items()}
        return {"--task": tasks, "--method": self.methods, "--criterion": self.criteria, "--trials": self.trial_count}

    def hash_images(self) -> dict[str, str]:
        """Return a hash of the images of each task and each method, by its option."""
        hashes = defaultdict[str, list[str]](list)
        for task, frames in sorted(self.frames.items()):
            for _, (reference, outputs) in sorted(frames.items()):
                hashes[f"--task {task}"].append(self.file_hashes[reference])
                for method, path in outputs.items():
                    hashes[f"--method {method}"].append(self.file_hashes[path])
        return {option: hash_values(values) for option, values in hashes.items()}

    def load_unchanged_image(self, path: Path) -> Image.Image:
        """Return the upright image at `path`. Raise `HeliosError` if the file changed after the study was loaded."""
        if hash_file(path) != self.file_hashes[path]:
            raise HeliosError(f"{path} changed while the study was running: restore it")
        return load_image(path).oriented_rgb

    def plan_trials(self, assigned: Sequence[Trial], rng: random.Random) -> list[Trial]:
        """Return a new participant's trials, in blocks of one task and criterion.

        Blocks take turns across participants. Within a block, each trial gets the pair of methods, and then the frame,
        that this participant has seen least. Ties go to the least frequent in the `assigned` trials of earlier
        participants. Sides are random.
        """
        blocks, pairs = list(product(self.frames, self.criteria)), list(combinations(self.methods, 2))
        own_counts, earlier_counts = Counter[tuple](), Counter(key for trial in assigned for key in list_keys(trial))

        def rank_pair(trial: Trial) -> tuple:
            key = list_keys(trial).pair
            return own_counts[key], earlier_counts[key], rng.random()

        def rank_frame(trial: Trial) -> tuple:
            _, frame, comparison = list_keys(trial)
            own = own_counts[comparison], own_counts[frame]
            return *own, earlier_counts[frame], earlier_counts[comparison], rng.random()

        trials = []
        for index in range(len(assigned), len(assigned) + self.trial_count):
            task, criterion = blocks[index % len(blocks)]
            trial = min((Trial(task, criterion, "", *rng.sample(pair, 2)) for pair in pairs), key=rank_pair)
            trials.append(min((trial._replace(frame=frame) for frame in self.frames[task]), key=rank_frame))
            own_counts.update(list_keys(trials[-1]))
        rng.shuffle(trials)
        rng.shuffle(blocks)
        return sorted(trials, key=lambda trial: blocks.index((trial.task, trial.criterion)))


def match_outputs(task: str, directory: Path, methods: Mapping[str, Path]) -> dict[str, FramePaths]:
    """Pair each reference in `directory` with every method's output, from its subdirectory `task` if there is one."""
    if not (directory.is_dir() and (references := list(filter(is_image, list_visible_files(directory))))):
        raise HeliosError(f"--task {task}: {directory} is not a directory of images")
    originals = {(path.parent, path.stem) for path in references}
    references = [  # helios-relight may have written its outputs beside their sources
        path
        for path in references
        if (stem := remove_altitude_suffix(path.stem)) == path.stem or (path.parent, stem) not in originals
    ]
    outputs = {
        name: match_output_files(root / task if (root / task).is_dir() else root, references, "output")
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
    if ALL_TASKS in tasks:
        raise HeliosError(f"--task cannot be named {ALL_TASKS!r}, which is the report's name for the pooled tasks")
    frames = {task: match_outputs(task, directory, methods) for task, directory in tasks.items()}
    paths = {path for task in frames.values() for f in task.values() for path in (f.reference, *f.outputs.values())}
    file_hashes = {}
    for path in track_progress(sorted(paths), "checking images", len(paths)):
        load_image(path)
        file_hashes[path] = hash_file(path)
    return StudyDesign(frames, sorted(methods), dict(criteria or DEFAULT_CRITERIA), trial_count, file_hashes)
