"""Starting or resuming the training of the object network or of the detector."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from helios.core.distributed import get_distributed_state, run_on_main_process
from helios.core.errors import HeliosError
from helios.core.files import hash_values
from helios.data.lighting import classify_altitude
from helios.data.manifest import read_manifest
from helios.media.images import write_image
from helios.methods.objects.categories import check_class_map
from helios.methods.objects.config import Part, resolve_part_directory
from helios.methods.objects.crops import NOISE_SIZE
from helios.methods.objects.detector import CenterDetector
from helios.methods.objects.network import ObjectNetwork
from helios.methods.objects.training.adversarial import ObjectBatch, ObjectLoss, render_crops
from helios.methods.objects.training.config import ObjectTrainingConfig
from helios.methods.objects.training.dataset import CropDataset, SceneRelighter, collect_crops
from helios.methods.objects.training.detection import DetectionDataset, DetectionLoss
from helios.methods.objects.training.frames import LabeledFrame, read_labeled_frames
from helios.models.checkpoint import load_weights, save_model, wrap_load_errors, write_tensors
from helios.models.directory import DISCRIMINATOR_NAME, WEIGHTS_NAME
from helios.training.config import resolve_config_values
from helios.training.resuming import fit_or_resume
from helios.training.run import RunDirectory

PREVIEW_COLUMNS = 16


@torch.no_grad()
def write_preview(path: Path, network: ObjectNetwork, batch: ObjectBatch) -> None:
    """Write rows of days, relit scenes, results and real nights."""
    day = batch.day
    light = network(day.pixels, day.sizes, day.condition, day.sizes.new_zeros(len(day.pixels), NOISE_SIZE))
    scenes, days, _ = (day.pixels / 255).split(3, 1)
    rows = torch.stack([days, scenes, render_crops(light, day)[1], batch.night.pixels[:, :3] / 255]).clamp(0, 1)
    grids = [make_grid(x.flatten(0, 1), x.shape[1], 1) for x in rows.split(PREVIEW_COLUMNS, 1)[:2]]
    write_image(path, to_pil_image(torch.cat([x for x in grids if x.shape == grids[0].shape], 1)))


def train_network(
    config: ObjectTrainingConfig,
    frames: dict[str, list[LabeledFrame]],
    state_path: Path,
    initial_directory: Path | None,
    relight_scene: SceneRelighter,
) -> None:
    settings, directory, seed = config.objects, state_path.parent, [config.seed, 0]
    loss = ObjectLoss(ObjectNetwork(settings.model), settings.discriminator_width)
    loss.to(get_distributed_state().device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if initial_directory:
        load_weights(loss.network, initial_directory / WEIGHTS_NAME)
        if (initial_directory / DISCRIMINATOR_NAME).exists():
            load_weights(loss.discriminator, initial_directory / DISCRIMINATOR_NAME)
    crops = collect_crops(frames["day"], relight_scene), collect_crops(frames["night"], None)
    dataset = CropDataset(*crops, settings.batch_size, seed)
    groups = [
        {"params": list(loss.network.parameters()), "ema": True},
        {"params": list(loss.discriminator.parameters()), "lr": settings.discriminator_learning_rate},
    ]

    def save_network(accelerator: Accelerator) -> dict[str, float]:
        save_model(directory, settings.model, loss.network.state_dict())
        write_tensors(directory / DISCRIMINATOR_NAME, loss.discriminator.state_dict())
        write_preview(directory / "preview.png", loss.network, send_to_device(dataset[0], accelerator.device))
        return {}

    fit_or_resume(loss, dataset, groups, settings, config, seed, state_path, save_network)


def train_detector(
    config: ObjectTrainingConfig, frames: list[LabeledFrame], state_path: Path, initial_directory: Path | None
) -> None:
    settings, seed = config.detector, [config.seed, 1]
    with wrap_load_errors("the detector's backbone", settings.model.backbone):
        detector = CenterDetector(settings.model, settings.pretrained and not initial_directory)
    detector.to(get_distributed_state().device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if initial_directory:
        load_weights(detector, initial_directory / WEIGHTS_NAME)
    groups: list[dict[str, Any]] = [
        {"params": list(detector.backbone.parameters()), "lr": settings.backbone_learning_rate},
        {"params": [x for name, x in detector.named_parameters() if not name.startswith("backbone.")]},
    ]

    def save_detector(accelerator: Accelerator) -> dict[str, float]:
        save_model(state_path.parent, settings.model, detector.state_dict())
        return {}

    dataset = DetectionDataset(frames, settings.batch_size, settings.model.zoom, seed)
    fit_or_resume(DetectionLoss(detector), dataset, groups, settings, config, seed, state_path, save_detector)


def select_frames(manifest: Path, time_of_day: str, config: ObjectTrainingConfig) -> list[LabeledFrame]:
    """Return the labeled training frames of `time_of_day`, which must hold a box of the stage's classes."""
    rows = [x for x in read_manifest(manifest) if x.split == "train" and classify_altitude(x.altitude) == time_of_day]
    frames = read_labeled_frames(rows, check_class_map(config.class_map))
    if not any(len(frame.boxes) for frame in frames):
        raise HeliosError(
            f"none of the {len(rows)} {time_of_day} frames of the train split of {manifest} has a labeled vehicle, "
            "person, signal or sign: check its labels column, or set class_map"
        )
    return frames


def train_stage(
    stage: Part,
    manifest: Path,
    output_directory: Path,
    relight_scene: SceneRelighter,
    config_name: str | None = None,
    overrides: Sequence[str] = (),
    init: str | None = None,
    log: Callable[[str], object] = print,
) -> None:
    """Run `stage` to its end, resuming it if it has started. The two stages do not depend on each other.

    Args:
        manifest: Labeled day frames and, for the object network, labeled real nights.
        relight_scene: The scene model that the object network will follow.
        config_name: A preset or a YAML file. Default: the stage's stored config, or else `objects`.
        overrides: `key.path=value` strings.
        init: The run to start from, or `bundled`.
        log: Receives status lines, on the main process only.
    """
    run = RunDirectory(Path(output_directory))
    record = run.read_record(stage)
    values = resolve_config_values(config_name or (record["config"] if record else "objects"), overrides)
    config = ObjectTrainingConfig.parse(values, config_name or "the config")
    if record and init not in (None, record["init"]):
        raise HeliosError(f"the {stage} stage of {run.path} did not start from {init}: use a new --out")
    if not record and (run.path / stage / WEIGHTS_NAME).exists():
        raise HeliosError(f"{run.path / stage} holds another model: use a new --out")
    init = record["init"] if record else init
    initial_directory = resolve_part_directory(init, stage) if init else None
    frames = {x: select_frames(manifest, x, config) for x in (("day", "night") if stage == "objects" else ("day",))}
    fingerprint = hash_values([(x.image.name, x.boxes.tolist()) for group in frames.values() for x in group])
    log = log if get_distributed_state().is_main_process else lambda line: None

    with ExitStack() as stack:
        run_on_main_process(lambda: stack.enter_context(run.acquire_lock()))
        other_stage = "detector" if stage == "objects" else "objects"
        run.check_unchanged(stage, config, fingerprint, set(ObjectTrainingConfig.model_fields) - {other_stage})
        if record and record["finished"]:
            log(f"the {stage} stage of {run.path} is already finished")
            return
        counts = " and ".join(f"{len(group)} {name} frames" for name, group in frames.items())
        log(f"{'resuming' if record else 'starting'} the {stage} stage of {run.path}, on {counts}")
        write_record = partial(run.write_record, stage, config, fingerprint, init=init)
        run_on_main_process(lambda: write_record(finished=False))
        torch.manual_seed(config.seed)
        if stage == "objects":
            train_network(config, frames, run.get_state_path(stage), initial_directory, relight_scene)
        else:
            train_detector(config, frames["day"], run.get_state_path(stage), initial_directory)
        run_on_main_process(lambda: write_record(finished=True))
        log(f"the {stage} stage of {run.path} is finished")
