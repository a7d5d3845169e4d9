"""Measure what a detector gains from relit nights: `python tools/evaluate_downstream.py TRAIN.csv TEST.csv DIRECTORY`.

A detector is trained on day frames. Each condition continues it with half of each batch from other frames, and is
scored on real nights. Its gain over day frames alone is given as a share of the gain from real nights.
DIRECTORY keeps the trained detectors, so a run resumes. Remove a condition's files to train it again.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from downstream_detector import Detector, Example, compute_ap50, match_detections, train_detector

from helios import Relighter
from helios.data.lighting import classify_altitude
from helios.data.manifest import ManifestRow, read_manifest
from helios.evaluation.bootstrap import sample_weights, summarize_resamples
from helios.methods.objects.crops import CLASS_NAMES
from helios.methods.objects.training.dataset import compress_image
from helios.methods.objects.training.frames import load_thumbnail, read_labeled_frames
from helios.models.checkpoint import load_weights, write_tensors

ALTITUDE, BASE_STEPS, CONDITION_STEPS = -20, 1000, 400
CONDITIONS = {"day": "day frames alone", "night": "real nights", "labels": "relit, with labels"}
CONDITIONS |= {"detector": "relit, with the bundled detector", "scene": "relit, with no object stage"}


def select_rows(manifest: Path, split: str, time_of_day: str) -> list[ManifestRow]:
    """Return the rows in the order of their names, which keeps a ride together."""
    rows = (x for x in read_manifest(manifest) if x.split == split and classify_altitude(x.altitude) == time_of_day)
    return sorted((row for row in rows if row.labels), key=lambda row: row.image.name)


def load_examples(rows: list[ManifestRow], relight: Callable[..., np.ndarray] | None = None) -> list[Example]:
    """`relight` takes a thumbnail, its boxes and a seed."""
    examples = []
    for index, frame in enumerate(read_labeled_frames(rows, {})):
        image, boxes = load_thumbnail(frame)
        if relight:
            named = [(CLASS_NAMES[x], *box) for x, box in zip(frame.classes, boxes, strict=True)]
            image = compress_image(relight(image, named, index))  # as the real frames are
        examples.append(Example(torch.tensor(image).permute(2, 0, 1), torch.tensor(frame.classes), torch.tensor(boxes)))
    return examples


def main(
    train: Path,
    test: Path,
    directory: Path,
    conditions: Annotated[
        str, typer.Option(help=f"After day and night, of {', '.join(CONDITIONS)}.")
    ] = "labels,detector,scene",
    objects: str = "bundled",
    frames: int = 1200,
    seeds: int = 3,
) -> None:
    torch.set_flush_denormal(True)  # the tails of the heat maps are otherwise slow
    days, test_rows = select_rows(train, "train", "day")[:frames], select_rows(test, "val", "night")
    test_examples, weights = load_examples(test_rows), sample_weights([row.sequence for row in test_rows], 0)

    @cache
    def load_condition(name: str) -> list[Example]:
        if name in ("day", "night"):
            return load_examples(select_rows(train, "train", name)[:frames])
        relighter = Relighter(objects=name != "scene" and objects)

        def relight(image: np.ndarray, boxes: list[tuple], seed: int) -> np.ndarray:
            return relighter(image, ALTITUDE, seed=seed, variety=1, boxes=boxes if name == "labels" else None)

        return load_examples(days, relight)

    def load_or_train(name: str, seed: int) -> Detector:
        if (path := directory / f"{name}-{seed}.safetensors").exists():
            load_weights(model := Detector(), path)
            return model
        if name == "base":
            torch.manual_seed(seed)
            train_detector(model := Detector(), [load_condition("day")], BASE_STEPS, seed, 0.5)
        else:
            sets = [load_condition("day"), load_condition(name)]
            train_detector(model := load_or_train("base", 0), sets, CONDITION_STEPS, 1 + seed, 0.02)
        write_tensors(path, model.state_dict())
        return model

    print(f"AP50 on {len(test_examples)} real nights, with {len(days)} day frames and as many added.\n")
    print(f"| added frames | {' | '.join(CLASS_NAMES)} | mean | for each seed | share: mean | share: vehicle |")
    print("|---" * (5 + len(CLASS_NAMES)) + "|")
    results = {}
    for name in dict.fromkeys(["day", "night", *conditions.split(",")]):
        matches = (match_detections(load_or_train(name, seed), test_examples) for seed in range(seeds))
        scores = torch.stack([compute_ap50(x, test_examples, weights) for x in matches])
        results[name], shares = torch.stack([scores.mean((0, 1)), scores[:, 0].mean(0)]), ["", ""]
        if len(results) > 2:
            ratios = (results[name] - results["day"]) / (results["night"] - results["day"])
            estimates = (summarize_resamples(name, x, len(test_examples)) for x in ratios)
            shares = [f"{x.value:.0%} ({x.low:.0%} to {x.high:.0%})" for x in estimates]
        values = [f"{x:.3f}" for x in (*scores[:, :, 0].mean(0), results[name][0, 0])]
        by_seed = ", ".join(f"{x:.3f}" for x in scores[:, :, 0].mean(1))
        print(f"| {' | '.join([CONDITIONS[name], *values, by_seed, *shares])} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
