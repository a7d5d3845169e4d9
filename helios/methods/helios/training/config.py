"""The training config of HELIOS. docs/training.md explains each key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from helios.core.config import BaseConfig
from helios.methods.helios.config import ModelConfig
from helios.training.config import Fraction, OptimizerConfig, TrainerConfig, resolve_config_values

Stage = Literal["albedo", "relight"]
Part = Literal["trunk", "estimator", "sun", "unet", "controlnet", "decoder"]


class PaperLossWeights(BaseConfig):
    reconstruction: NonNegativeFloat = 0  # Eq. 4
    cycle: NonNegativeFloat = 0  # Eq. 5
    albedo: NonNegativeFloat = 0  # Eq. 7


class TranslationLossWeights(BaseConfig):
    """The terms on a relit frame, which both kinds of gradient phase have."""

    invariance: NonNegativeFloat = 0
    agreement: NonNegativeFloat = 0
    overshoot: NonNegativeFloat = 0
    structure: NonNegativeFloat = 0
    features: NonNegativeFloat = 0
    colour: NonNegativeFloat = 0
    sky: NonNegativeFloat = 0
    spots: NonNegativeFloat = 0
    blaze: NonNegativeFloat = 0
    light: NonNegativeFloat = 0
    critic: NonNegativeFloat = 0
    observer: NonNegativeFloat = 0
    layout: NonNegativeFloat = 0
    objects: NonNegativeFloat = 0
    signals: NonNegativeFloat = 0
    smoothness: NonNegativeFloat = 0
    shadows: NonNegativeFloat = 0
    paint: NonNegativeFloat = 0
    checkerboard: NonNegativeFloat = 0

    @property
    def needs_vit(self) -> bool:
        return bool(self.observer or self.layout or self.objects)


class AuxiliaryLossWeights(TranslationLossWeights):
    """With every weight at 0, the objective is the paper's."""

    absolute: Fraction = 0
    reestimation: Fraction = 0
    detail: NonNegativeFloat = 0


class PairedLossWeights(TranslationLossWeights, PaperLossWeights):
    superposition: NonNegativeFloat = 0
    equivariance: NonNegativeFloat = 0
    distillation: NonNegativeFloat = 0
    perceptual: NonNegativeFloat = 0  # relative to the absolute error, in `cycle` and `distillation`
    boxes: NonNegativeFloat = 0


class PairFractions(BaseConfig):
    """The number of frames in the second pass for each term, as a fraction of `pairs`."""

    cycle: Fraction = 0.75
    reconstruction: Fraction = 0.375
    superposition: Fraction = 0.375
    equivariance: Fraction = 0.5


class GradientPhaseConfig(OptimizerConfig):
    parts: tuple[Part, ...] = Field(min_length=1)
    pairs: PositiveInt = 2
    critic_learning_rate: PositiveFloat = 8e-4
    noise: NonNegativeFloat = 0


class PairedPhaseConfig(GradientPhaseConfig):
    """A phase of gradient steps with static shapes, in which each frame of a second pass has an expected image."""

    kind: Literal["paired"] = "paired"
    pairs: int = Field(8, ge=2)
    ramp_steps: NonNegativeInt = 0
    distil_from: str | None = None
    distil_sources: Literal["both", "night"] = "both"
    inherit: tuple[Part, ...] = ()
    regularized: tuple[Literal["observer", "layout"], ...] = ()
    fractions: PairFractions = PairFractions()
    losses: PairedLossWeights

    @model_validator(mode="after")
    def check_distillation(self) -> Self:
        if (self.losses.distillation or self.inherit) and not self.distil_from:
            raise ValueError("losses.distillation and inherit need a model in distil_from")
        return self


class TrainPhaseConfig(GradientPhaseConfig):
    """A phase of gradient steps on the paper's objective."""

    kind: Literal["train"] = "train"
    frames: Literal["all", "daylight"] = "all"
    condition: Literal["labels", "estimator", "none"] = "labels"
    restart_controlnet: bool = False
    sources: Literal["both", "either", "day"] = "both"
    flips: Fraction = 0.5
    rebuilt: float = Field(1, gt=0, le=1)
    losses: PaperLossWeights = PaperLossWeights()
    additions: AuxiliaryLossWeights = AuxiliaryLossWeights()

    @model_validator(mode="after")
    def check_losses(self) -> Self:
        if not any(weight for _, weight in self.losses):
            raise ValueError("at least one of the losses needs a weight")
        return self

    @property
    def needs_labels(self) -> bool:
        return self.condition == "labels" or self.losses.albedo > 0


class PseudoLabelPhaseConfig(BaseConfig):
    """A phase that writes each frame's albedo."""

    kind: Literal["label"] = "label"
    by: Literal["teacher", "estimator"]
    frames: Literal["all", "daylight"] = "all"

    def includes(self, daylight: bool) -> bool:
        return daylight or self.frames == "all"


class AugmentPhaseConfig(BaseConfig):
    """A phase that relights day frames. Each variant keeps the day albedo as its label."""

    kind: Literal["variants"] = "variants"
    sources: PositiveInt
    night: NonNegativeInt = 3
    day: NonNegativeInt = 2


Phase = Annotated[
    TrainPhaseConfig | PairedPhaseConfig | PseudoLabelPhaseConfig | AugmentPhaseConfig, Field(discriminator="kind")
]
Phases = dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Phase]
RELABEL_PHASE = PseudoLabelPhaseConfig(by="estimator")


class DataConfig(BaseConfig):
    darkest_day: Fraction = 0.2
    brightest_night: Fraction = 0.27
    twilight: Fraction = 0.15
    most_frames: PositiveInt | None = None  # on each side of the horizon
    resident_size: tuple[PositiveInt, PositiveInt] | None = None  # (W, H) at which `paired` phases crop frames


class TrainingConfig(TrainerConfig):
    shown: NonNegativeInt = 4
    teacher: str = Field("classical", pattern=r"^(classical|(marigold|folder|linear-folder):.+)$")
    pretrained: bool = True
    critic_width: PositiveInt = 96
    critic_trunk: str | None = None
    observer: str | None = None
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    albedo: Phases = Field(min_length=1)
    relight: Phases = Field(min_length=1)

    @model_validator(mode="after")
    def check_phase_order(self) -> Self:
        has_labels = False
        for name, phase in self.albedo.items():
            has_labels |= isinstance(phase, PseudoLabelPhaseConfig)
            if not has_labels and (phase.kind == "variants" or (phase.kind == "train" and phase.needs_labels)):
                raise ValueError(f"albedo.{name} reads albedo labels, but no phase before it writes them")
        if phase != RELABEL_PHASE:
            raise ValueError("the albedo stage must end by labeling with the estimator")
        if any(
            isinstance(x, GradientPhaseConfig) and {"trunk", "estimator"} & {*x.parts} for x in self.relight.values()
        ):
            raise ValueError("the estimator is frozen in the relight stage")
        return self

    @model_validator(mode="after")
    def check_backbones(self) -> Self:
        for name, phase in (*self.albedo.items(), *self.relight.items()):
            if not isinstance(phase, GradientPhaseConfig):
                continue
            weights, estimator = phase.losses if phase.kind == "paired" else phase.additions, self.model.estimator
            if phase.kind == "paired":
                one_step = self.model.steps == (1,) and estimator.steps == 1 and not (self.model.base or self.model.vae)
                if not (one_step and self.critic_trunk):
                    raise ValueError(f"the paired phase {name} needs a one-step model in pixel space, and critic_trunk")
                if phase.losses.boxes and not estimator.scene_features:
                    raise ValueError(f"the boxes term of {name} needs model.estimator.scene_features")
            elif "trunk" in phase.parts:
                raise ValueError(f"only a paired phase can train the trunk, and {name} is not one")
            if (weights.critic or weights.features) and not estimator.trunk:
                raise ValueError(f"the critic and features terms of {name} need model.estimator.trunk")
            if weights.needs_vit and not self.observer:
                raise ValueError(f"the observer, layout and objects terms of {name} need an observer")
        return self


def resolve_local_path(name: str) -> str:
    """Make `name` absolute if it is a directory, so that a run opens from any working directory."""
    return str(directory.resolve()) if name and (directory := Path(name).expanduser()).is_dir() else name


def load_config(source: str | dict[str, Any], overrides: Sequence[str] = ()) -> TrainingConfig:
    """Load a preset, a YAML file or a mapping, with `key.path=value` overrides."""
    config = TrainingConfig.parse(resolve_config_values(source, overrides), "config")
    teacher_type, separator, location = config.teacher.partition(":")
    model = config.model.model_copy(update={"base": config.model.base and resolve_local_path(config.model.base)})
    return config.model_copy(
        update={"model": model, "teacher": teacher_type + separator + resolve_local_path(location)}
    )
