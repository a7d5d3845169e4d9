"""Starting or resuming a stage: which config, data and weights it gets, and when it is refused."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from helios.core.distributed import get_distributed_state, run_on_main_process
from helios.core.errors import HeliosError
from helios.core.files import write_bytes_atomic
from helios.core.serialization import read_versioned_json
from helios.data.lighting import MIN_DAY_ALTITUDE
from helios.data.manifest import read_manifest
from helios.methods.helios.training.config import RELABEL_PHASE, Stage, TrainingConfig, load_config
from helios.methods.helios.training.initialization import build_networks
from helios.methods.helios.training.inputs import TrainingInputs
from helios.methods.helios.training.labeling import attach_labels
from helios.methods.helios.training.phases import PhaseRunner
from helios.methods.helios.training.previews import select_preview_samples
from helios.methods.helios.training.provenance import write_training_hashes
from helios.methods.helios.training.samples import Sample, describe_skipped_frames, scan_dataset
from helios.methods.helios.variation import write_descriptors
from helios.models.directory import CONFIG_NAME, DISCRIMINATOR_NAME, WEIGHTS_NAME, resolve_model_directory
from helios.training.config import read_config_values
from helios.training.run import RunDirectory

VALIDATION_PAIRS_PER_SHOWN = 4


def read_default_values(init: str | None) -> dict[str, Any]:
    """Return the `compact` preset, with the architecture of the model `init` if there is one."""
    if not init:
        return read_config_values("compact")
    record = read_versioned_json(resolve_model_directory(init) / CONFIG_NAME, "model")
    return read_config_values("compact") | {"model": record.get("model")}


def check_can_start(run: RunDirectory, stage: Stage, init: str | None) -> None:
    """Raise `HeliosError` for a stage that is out of order, or that has two sources of initial weights."""
    record, albedo, relight = (run.read_record(name) for name in (stage, "albedo", "relight"))
    if stage == "relight" and albedo and init:
        raise HeliosError(f"{run.path} has its own albedo stage to start from: drop --init, or use a new --out")
    if record and init not in (None, record["init"]):
        raise HeliosError(f"the {stage} stage of {run.path} did not start from {init}: use a new --out")
    if stage == "albedo" and not record and relight:
        raise HeliosError(f"{run.path} already has a relight stage: use a new --out")
    if stage == "relight" and not (record or init or (albedo and albedo["finished"])):
        raise HeliosError(f"{run.path} has no finished albedo stage: run --stage albedo first, or pass --init")
    if (run.path / CONFIG_NAME).exists() and not (albedo or relight):
        raise HeliosError(f"{run.path} holds a model, not a run: pass it as --init, with a new --out")


def train_stage(
    stage: Stage,
    manifest: Path,
    output_directory: Path,
    config_name: str | None = None,
    overrides: Sequence[str] = (),
    init: str | None = None,
    heads_path: Path | None = None,
    log: Callable[[str], object] = print,
) -> None:
    """Run `stage` to its end, resuming it if it has started.

    Args:
        config_name: A preset or a YAML file. Default: the run's stored config, or else `compact`.
        overrides: `key.path=value` strings.
        init: The model to start from.
        heads_path: The discriminator's heads to start from. Default: those beside the initial weights.
        log: Receives status lines, on the main process only.
    """
    run = RunDirectory(Path(output_directory))
    record, albedo_record = run.read_record(stage), run.read_record("albedo") if stage == "relight" else None
    stored = record or albedo_record
    check_can_start(run, stage, init)
    config = load_config(config_name or (stored["config"] if stored else read_default_values(init)), overrides)
    init = record["init"] if record else init
    rows, sampled = read_manifest(Path(manifest)), stored.get("sampled", False) if stored else True
    log = log if get_distributed_state().is_main_process else lambda line: None

    with ExitStack() as stack:
        run_on_main_process(lambda: stack.enter_context(run.acquire_lock()))
        scan = scan_dataset(rows, config.model.size, config.data, sampled)
        held_out = [
            Sample(row.image, row.altitude, row.altitude >= MIN_DAY_ALTITUDE) for row in rows if row.split == "val"
        ]
        validation_samples = select_preview_samples(held_out, VALIDATION_PAIRS_PER_SHOWN * config.shown)
        del rows, held_out
        log(f"{len(scan.samples)} training frames")
        for line in describe_skipped_frames(scan.skipped):
            log(line)
        inputs, other_stage = (
            TrainingInputs(config, scan, validation_samples),
            "relight" if stage == "albedo" else "albedo",
        )
        run.check_unchanged(stage, config, inputs.fingerprint, set(TrainingConfig.model_fields) - {other_stage})
        if albedo_record:
            run.check_unchanged("albedo", config, inputs.fingerprint, {"model", "data", "critic_width", "albedo"})
        if record and record["finished"]:
            log(f"the {stage} stage of {run.path} is already finished")
            return

        initial = None if record else resolve_model_directory(init) if init else run.path if albedo_record else None
        if not heads_path and initial and (initial / DISCRIMINATOR_NAME).exists():
            heads_path = initial / DISCRIMINATOR_NAME
        runner = PhaseRunner(
            run, stage, inputs, *build_networks(config, scan, initial and initial / WEIGHTS_NAME, heads_path)
        )
        phases, samples = getattr(config, stage), scan.samples
        if albedo_record:
            samples = attach_labels(samples, RELABEL_PHASE, run.path / "albedo" / list(config.albedo)[-1])
        elif stage == "relight":
            phases = {"relabel": RELABEL_PHASE, **phases}
        write_record = partial(run.write_record, stage, config, inputs.fingerprint, init=init, sampled=sampled)

        def start_stage() -> None:
            runner.save_state(0)
            if scan.skipped:
                lines = "".join(f"{frame.image}\t{frame.reason}\n" for frame in scan.skipped)
                write_bytes_atomic(path := run.path / stage / "skipped.tsv", os.fsencode(lines))
                log(f"{path} lists the skipped frames")
            write_training_hashes(run.path, scan, initial)
            if config.model.sun.light_code:
                write_descriptors(run.path, [sample.altitude for sample in scan.samples], scan.descriptors.numpy())
            write_record(finished=False)

        if record:
            log(f"resuming the {stage} stage of {run.path}")
        else:
            run_on_main_process(start_stage)
        runner.run_phases(phases, samples)
        run_on_main_process(lambda: write_record(finished=True))
        log(f"the {stage} stage is finished; load it with --model {run.path}")
