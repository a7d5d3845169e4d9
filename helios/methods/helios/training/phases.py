"""Running a stage's phases in order, from the start or from its saved state."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from helios.core.distributed import run_on_main_process
from helios.core.errors import HeliosError
from helios.core.files import FingerprintRecord, hash_files, hash_values
from helios.methods.helios.model import HeliosModel, load_model
from helios.methods.helios.training.config import (
    AugmentPhaseConfig,
    GradientPhaseConfig,
    PairedPhaseConfig,
    Part,
    Phases,
    PseudoLabelPhaseConfig,
    Stage,
    TrainPhaseConfig,
)
from helios.methods.helios.training.dataset import PairedBatchDataset, load_readable
from helios.methods.helios.training.discriminator import Discriminator
from helios.methods.helios.training.inputs import TrainingInputs
from helios.methods.helios.training.labeling import attach_labels, plan_variants, write_labels, write_variants
from helios.methods.helios.training.latent_cache import CachedAutoencoder
from helios.methods.helios.training.objective import HeliosLoss
from helios.methods.helios.training.paired_objective import PairedLoss
from helios.methods.helios.training.previews import compute_validation_scores, select_preview_samples, write_preview
from helios.methods.helios.training.resident_dataset import ResidentDataset, load_resident_frames
from helios.methods.helios.training.samples import Sample
from helios.models.autoencoder import Autoencoder
from helios.models.checkpoint import load_state_dict_checked, read_tensors, save_model, write_tensors
from helios.models.directory import DISCRIMINATOR_NAME
from helios.training.optimizer import TrainingOptimizer
from helios.training.run import RunDirectory
from helios.training.trainer import Trainer, build_accelerator, seed_batch

BACKBONE_LR_FACTOR = 0.25
LIGHTING_LR_FACTOR = 10  # in paired phases: the embedding must separate twilight from what it has learned
SUBMODULE_PATHS: dict[Part, str] = {
    "trunk": "backbone",
    "estimator": "estimator",
    "sun": "denoiser.lighting_embedding",
    "unet": "denoiser.unet",
    "controlnet": "denoiser.controlnet",
    "decoder": "decoder",
}


@dataclass(frozen=True)
class PhaseContext:
    index: int
    directory: Path
    seed: list[int]
    start_step: int
    budget_seconds: float
    optimizer_state: dict[str, Tensor]


def pop_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}


@contextmanager
def wrap_oom_error(phase: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        raise HeliosError(
            f"out of memory in {phase}: lower {phase}.pairs and raise {phase}.accumulate to match, or set "
            "checkpointing=true or precision=bf16, or lower model.size"
        ) from None


class PhaseRunner:
    def __init__(
        self, run: RunDirectory, stage: Stage, inputs: TrainingInputs, model: HeliosModel, discriminator: Discriminator
    ) -> None:
        self.run, self.stage, self.inputs, self.config = run, stage, inputs, inputs.config
        self.accelerator, self.state_path = build_accelerator(self.config), run.get_state_path(stage)
        self.model, self.discriminator = model.to(self.accelerator.device), discriminator.to(self.accelerator.device)

    def save_state(self, phase_index: int, optimizer: TrainingOptimizer | None = None) -> None:
        """Write the state that `run_phases` resumes from."""
        state = {f"model.{name}": weight for name, weight in self.model.get_finetuned_state_dict().items()}
        state |= self.discriminator.heads.state_dict(prefix="discriminator.") | (
            optimizer.state_dict() if optimizer else {}
        )
        position = torch.tensor([phase_index, optimizer.step_index if optimizer else 0])
        write_tensors(self.state_path, state | {"position": position}, "run")

    def save_pretrained(self) -> None:
        """Write the current weights as the run's model."""
        save_model(self.run.path, self.model.config, self.model.get_finetuned_state_dict())
        if heads := self.discriminator.heads.state_dict():
            write_tensors(self.run.path / DISCRIMINATOR_NAME, heads)

    def compute_cache_key(self, phase: PseudoLabelPhaseConfig | AugmentPhaseConfig) -> str:
        """Return a hash of everything that the files of `phase` depend on."""
        config, by_teacher = self.config, phase.kind == "label" and phase.by == "teacher"
        record = FingerprintRecord(phase.kind.title(), **phase.model_dump())
        generator = config.teacher if by_teacher else hash_files([self.state_path])
        sizes = config.model.size, config.model.scale
        return hash_values(record, generator, self.inputs.fingerprint, sizes, config.precision, config.seed)

    def run_phases(self, phases: Phases, samples: list[Sample]) -> None:
        """Run the unfinished `phases`. Finished ones are only replayed for the labels and variants that they add."""
        state, variants = read_tensors(self.state_path, "run"), list[Sample]()
        self.model.load_finetuned_state_dict(pop_prefix(state, "model."), self.state_path)
        self.discriminator.heads.load_state_dict(pop_prefix(state, "discriminator."))
        finished_count, start_step = state.pop("position").tolist()
        total_steps = sum(phase.steps for phase in phases.values() if isinstance(phase, GradientPhaseConfig))
        for index, (name, phase) in enumerate(phases.items()):
            seed = [self.config.seed, zlib.crc32(f"{self.stage}.{name}".encode())]
            directory, pending = self.run.path / self.stage / name, index >= finished_count
            match phase:
                case PseudoLabelPhaseConfig():
                    samples = attach_labels(samples, phase, directory)
                    teacher = self.inputs.build_teacher() if pending and phase.by == "teacher" else None
                    if pending:
                        with self.accelerator.autocast():
                            write_labels(self.model, teacher, samples, directory, self.compute_cache_key(phase))
                    del teacher
                case AugmentPhaseConfig():
                    pairs = plan_variants(phase, samples, directory, seed)
                    variants = [variant for _, variant in pairs]
                    if pending:
                        with self.accelerator.autocast():
                            write_variants(self.model, pairs, directory, self.compute_cache_key(phase))
                case TrainPhaseConfig() | PairedPhaseConfig() if pending:
                    daylight_only = phase.kind == "train" and phase.frames == "daylight"
                    selected = [s for s in samples + variants if s.daylight] if daylight_only else samples
                    budget_seconds = 60 * (self.config.minutes or math.inf) * phase.steps / total_steps
                    with wrap_oom_error(f"{self.stage}.{name}"):
                        self.train_phase(
                            phase, PhaseContext(index, directory, seed, start_step, budget_seconds, state), selected
                        )
                    self.model.zero_grad()
                    self.accelerator.free_memory()
            if pending:
                run_on_main_process(self.save_pretrained)
                run_on_main_process(lambda: self.save_state(index + 1))  # noqa: B023
                start_step = 0

    def build_data_autoencoder(self) -> Autoencoder:
        """Return the autoencoder for frames and labels, which recur: a VAE's latents are cached."""
        if not (self.config.model.base or self.config.model.vae):
            return self.model.autoencoder
        fingerprint = hash_values(self.inputs.base_fingerprint, self.config.model.vae, self.config.precision)
        return CachedAutoencoder(self.model.autoencoder, self.run.path / "latents", fingerprint)

    def build_parameter_groups(self, phase: GradientPhaseConfig) -> list[dict[str, Any]]:
        """Freeze the parts that `phase` does not name. Return the optimizer's groups for the others."""
        backbone, generator, lighting = list[Tensor](), list[Tensor](), list[Tensor]()
        trained = tuple(f"{SUBMODULE_PATHS[part]}." for part in phase.parts)
        for name, parameter in self.model.named_parameters():
            is_backbone = name.startswith("backbone.")  # of which only the convolutions are trained
            parameter.requires_grad_(name.startswith(trained) and (parameter.ndim > 1 or not is_backbone))
            if parameter.requires_grad:
                is_lighting = isinstance(phase, PairedPhaseConfig) and name.startswith(SUBMODULE_PATHS["sun"])
                (backbone if is_backbone else lighting if is_lighting else generator).append(parameter)
        self.model.base_model_prefixes = {x for x in self.model.base_model_prefixes if not x.startswith(trained)}
        heads = list(self.discriminator.heads.parameters())
        return [
            {"params": generator, "ema": True},
            {"params": heads, "lr": phase.critic_learning_rate, "betas": (0.0, 0.99), "weight_decay": 0.01},
            {"params": backbone, "lr": phase.learning_rate * BACKBONE_LR_FACTOR, "ema": True},
            {"params": lighting, "lr": phase.learning_rate * LIGHTING_LR_FACTOR, "ema": True},
        ]

    def prepare_train_phase(
        self, phase: TrainPhaseConfig, context: PhaseContext, samples: list[Sample]
    ) -> tuple[nn.Module, Dataset]:
        if phase.restart_controlnet and not context.start_step:
            seed_batch(context.seed, phase.steps)
            self.model.denoiser.controlnet.load_state_dict(
                self.model.denoiser.build_controlnet_from_unet().state_dict()
            )
        loss_module = HeliosLoss(self.model, self.discriminator, phase, self.build_data_autoencoder())
        return loss_module, PairedBatchDataset(samples, self.config, phase, context.seed)

    def prepare_paired_phase(
        self, phase: PairedPhaseConfig, context: PhaseContext, samples: list[Sample]
    ) -> tuple[nn.Module, Dataset]:
        teacher = None
        if phase.distil_from:
            teacher = load_model(phase.distil_from).requires_grad_(False).to(self.model.device)
            for part in () if context.start_step else phase.inherit:
                inherited, own = (model.get_submodule(SUBMODULE_PATHS[part]) for model in (teacher, self.model))
                load_state_dict_checked(own, inherited.state_dict(), Path(phase.distil_from))
        size = (teacher or self.model).config.size
        frames = load_resident_frames(samples, self.config.data.resident_size or size)
        dataset = ResidentDataset(frames, size, phase.pairs, self.config.data.twilight, self.model.device)
        batches_per_step = phase.accumulate * self.accelerator.num_processes
        loss_module = PairedLoss(self.model, self.discriminator, teacher, phase, batches_per_step, self.config.compile)
        return loss_module, dataset

    def train_phase(
        self, phase: TrainPhaseConfig | PairedPhaseConfig, context: PhaseContext, samples: list[Sample]
    ) -> None:
        if phase.kind == "paired":
            loss_module, dataset = self.prepare_paired_phase(phase, context, samples)
        else:
            loss_module, dataset = self.prepare_train_phase(phase, context, samples)
        groups = self.build_parameter_groups(phase)
        optimizer = TrainingOptimizer(self.accelerator, phase, groups, context.start_step, context.budget_seconds)
        optimizer.load_state_dict(context.optimizer_state)
        context.optimizer_state.clear()
        shown = select_preview_samples(samples, self.config.shown)

        def save_checkpoint() -> dict[str, float]:
            self.save_state(context.index, optimizer)
            with optimizer.use_ema_weights(), self.accelerator.autocast():
                self.save_pretrained()
                if batch := load_readable(shown, self.config.model)[1]:
                    path = context.directory / f"sheet-{optimizer.step_index:07}.png"
                    write_preview(path, self.model, batch.image.to(self.model.device))
                return compute_validation_scores(self.model, self.inputs.validation_samples)

        resident = phase.kind == "paired"
        trainer = Trainer(loss_module, dataset, optimizer, self.config, context.seed, context.directory, resident)
        trainer.fit(save_checkpoint)
