"""Starting or resuming the palette stage or the casting stage."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from helios.core.distributed import get_distributed_state, run_on_main_process
from helios.core.errors import HeliosError
from helios.core.files import hash_values
from helios.methods.lume.compact import CompactModel
from helios.methods.lume.config import LORA_PATHS, PALETTE_DIRECTIONS, CompactConfig
from helios.methods.lume.directory import resolve_model
from helios.methods.lume.training.compact_objective import CompactObjective
from helios.methods.lume.training.config import LumeTrainingConfig, Stage
from helios.methods.lume.training.dataset import BatchDataset, list_scenes, select_sample_loader
from helios.models.checkpoint import load_weights
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME
from helios.training.config import resolve_config_values
from helios.training.resuming import fit_or_resume
from helios.training.run import RunDirectory
from helios.training.trainer import seed_batch

VALIDATION_BATCH_COUNT = 8


def list_phases(config: LumeTrainingConfig, stage: Stage) -> list[str]:
    """Return the networks or adapters that `stage` trains, one after another."""
    return list(PALETTE_DIRECTIONS) if stage == "palette" and config.model.architecture == "flux" else [stage]


def build_objectives(
    config: LumeTrainingConfig, stage: Stage, initial_directory: Path | None, device: torch.device
) -> Iterator[tuple[str, Any]]:
    """Yield each phase's name and loss module, with the weights that it starts from."""
    torch.manual_seed(config.seed)
    if isinstance(config.model, CompactConfig):
        model = CompactModel(config.model).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if initial_directory:
            load_weights(model, initial_directory / WEIGHTS_NAME)
        yield stage, CompactObjective(model, stage)
        return
    from helios.methods.lume.flux import FluxModel
    from helios.methods.lume.training.flux_objective import FluxObjective

    base = FluxModel(config.model, device, torch.bfloat16 if config.precision == "bf16" else torch.float32)
    for name in list_phases(config, stage):
        torch.manual_seed(config.seed)
        yield name, FluxObjective(base, name, getattr(config, stage).rank, initial_directory)


@torch.no_grad()
def compute_validation_loss(objective: Any, dataset: BatchDataset, accelerator: Accelerator) -> dict[str, float]:
    losses = []
    for index in range(VALIDATION_BATCH_COUNT if dataset.paths else 0):
        seed_batch(dataset.seed, index)
        batch = send_to_device(dataset[index], accelerator.device)
        with accelerator.autocast():
            losses.append(objective(batch)[0].item())
    return {"loss": sum(losses) / len(losses)} if losses else {}


def train_phase(
    name: str,
    objective: Any,
    config: LumeTrainingConfig,
    stage: Stage,
    splits: Sequence[list[Path]],
    run: RunDirectory,
) -> None:
    """Train `objective` from its saved state, if any. `splits` are the training and the validation scenes."""
    state_path = run.get_state_path(stage if name == stage else f"{stage}/{name}")
    settings, seed = getattr(config, stage), [config.seed, zlib.crc32(name.encode())]
    load_sample = select_sample_loader(splits[0][0], name, config.model.size)
    dataset, validation = (BatchDataset(paths, load_sample, settings.batch_size, seed) for paths in splits)

    def save_model(accelerator: Accelerator) -> dict[str, float]:
        objective.save_pretrained(run.path)
        return compute_validation_loss(objective, validation, accelerator)

    groups = [{"params": [x for x in objective.parameters() if x.requires_grad], "ema": True}]
    fit_or_resume(
        objective, dataset, groups, settings, config, seed, state_path, save_model, len(list_phases(config, stage))
    )


def find_initial_weights(run: RunDirectory, stage: Stage, config: LumeTrainingConfig, init: str | None) -> Path | None:
    """Return the model directory that `stage` starts from, or raise `HeliosError` if it is out of order."""
    palette, casting = run.read_record("palette"), run.read_record("casting")
    if not (palette or casting) and any((run.path / path).exists() for path in (CONFIG_NAME, *LORA_PATHS.values())):
        raise HeliosError(f"{run.path} holds another model or run: use a new --out")
    if isinstance(config.model, CompactConfig):  # the casting network is trained on the palette network's output
        if stage == "palette" and not config.model.palette:
            raise HeliosError("model.palette is false, so there is no palette stage: run --stage casting")
        if stage == "palette" and casting and not palette:
            raise HeliosError(f"{run.path} already has a casting stage: use a new --out")
        if stage == "casting" and palette and init:
            raise HeliosError(f"{run.path} has its own palette stage to start from: drop --init, or use a new --out")
        if stage == "casting" and config.model.palette and not init:
            if not (palette and palette["finished"]):
                raise HeliosError(
                    f"{run.path} has no finished palette stage: run --stage palette first, or pass --init"
                )
            return run.path
    return resolve_model(init)[0] if init else None


def train_stage(
    stage: Stage,
    data_directory: Path,
    output_directory: Path,
    config_name: str | None = None,
    overrides: Sequence[str] = (),
    init: str | None = None,
    log: Callable[[str], object] = print,
) -> None:
    """Run `stage` to its end, resuming it if it has started.

    Args:
        data_directory: Scenes from `helios-data render` or, for the palette stage, MIT Multi-Illumination.
        config_name: A preset or a YAML file. Default: the run's stored config, or else `lume-compact`.
        overrides: `key.path=value` strings.
        init: The model to start from.
        log: Receives status lines, on the main process only.
    """
    run, other_stage = RunDirectory(Path(output_directory)), "casting" if stage == "palette" else "palette"
    record, other_record = run.read_record(stage), run.read_record(other_stage)
    stored = record or other_record
    values = resolve_config_values(config_name or (stored["config"] if stored else "lume-compact"), overrides)
    if "albedo" in values:
        raise HeliosError(f"{config_name} is a config of HELIOS: use --config lume-compact or lume-paper")
    config = LumeTrainingConfig.parse(values, config_name or "the config")
    if record and init not in (None, record["init"]):
        raise HeliosError(f"the {stage} stage of {run.path} did not start from {init}: use a new --out")
    init = record["init"] if record else init
    initial_directory = find_initial_weights(run, stage, config, init)
    splits = list_scenes(Path(data_directory), stage, config.model.size)
    fingerprint = hash_values([(path.parts[-2:], path.stat().st_size) for path in splits[0]])
    log = log if get_distributed_state().is_main_process else lambda line: None

    with ExitStack() as stack:
        run_on_main_process(lambda: stack.enter_context(run.acquire_lock()))
        run.check_unchanged(stage, config, fingerprint, set(LumeTrainingConfig.model_fields) - {other_stage})
        if other_record:
            run.check_unchanged(other_stage, config, other_record["data"], {"model"})
        if record and record["finished"]:
            log(f"the {stage} stage of {run.path} is already finished")
            return
        log(f"{'resuming' if record else 'starting'} the {stage} stage of {run.path}, on {len(splits[0])} scenes")
        write_record = partial(run.write_record, stage, config, fingerprint, init=init)
        for name, objective in build_objectives(config, stage, initial_directory, get_distributed_state().device):
            run_on_main_process(lambda: write_record(finished=False))  # only now: a mistyped model leaves no record
            train_phase(name, objective, config, stage, splits, run)
        run_on_main_process(lambda: write_record(finished=True))
        log(f"the {stage} stage of {run.path} is finished")
