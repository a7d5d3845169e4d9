"""A model's config: its architecture, which the weights depend on, and its inference settings, which they do not.

The defaults are those of the `compact` preset. docs/training.md explains each key.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from helios.core.config import BaseConfig
from helios.models.resolution import SIZE_MULTIPLE
from helios.models.scheduler import NUM_TRAIN_TIMESTEPS

DESCRIPTOR_SIZE = 9
VEHICLES_CHANNEL, SIGNALS_CHANNEL, SIGNS_CHANNEL, BOX_CHANNEL_COUNT = 0, 2, 3, 4  # of box masks

StepCount = Annotated[int, Field(ge=1, le=NUM_TRAIN_TIMESTEPS)]
SideLength = Annotated[int, Field(ge=2 * SIZE_MULTIPLE, multiple_of=SIZE_MULTIPLE)]
Descriptor = Annotated[tuple[float, ...], Field(min_length=DESCRIPTOR_SIZE, max_length=DESCRIPTOR_SIZE)]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class LightingArchitecture(BaseConfig):
    tokens: int = Field(4, ge=2)  # attention to a single token is the same at every pixel
    width: PositiveInt = 64
    softness: PositiveFloat = 10
    light_code: bool = True


class LightingInferenceSettings(BaseConfig):
    hasten: float = Field(1, ge=1)
    own_light: bool = False
    dial: dict[int, Descriptor] = Field(default_factory=dict)


class LightingConfig(LightingInferenceSettings, LightingArchitecture):
    """`model.sun`."""


class DenoiserConfig(BaseConfig):
    widths: Widths = (32, 64, 96)
    layers: PositiveInt = 1
    groups: PositiveInt = 8
    heads: PositiveInt = 2
    control_widths: Widths = (32,)
    coordinates: bool = True

    @model_validator(mode="after")
    def check_widths(self) -> Self:
        if any(width % self.groups or width % self.heads for width in self.widths):
            raise ValueError(f"widths {self.widths} must divide by groups ({self.groups}) and heads ({self.heads})")
        return self


class EstimatorConfig(BaseConfig):
    trunk: str | None = "resnet18.a1_in1k"
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (48, 64, 96)
    steps: StepCount = 1
    scene_features: NonNegativeInt = 0


class Architecture(BaseConfig):
    size: tuple[SideLength, SideLength] = (256, 144)
    steps: tuple[StepCount, ...] = Field((1,), min_length=1)
    base: str | None = None
    vae: str | None = None
    condition: Literal["albedo", "photograph"] = "albedo"
    sun: LightingConfig = LightingConfig()
    denoiser: DenoiserConfig = DenoiserConfig()
    estimator: EstimatorConfig = EstimatorConfig()
    decoder: Literal["detail", "blend"] = "detail"
    decoder_width: PositiveInt | None = 32

    @model_validator(mode="after")
    def check_components(self) -> Self:
        if self.base and self.vae:
            raise ValueError("a base model has its own VAE: remove vae")
        if not self.estimator.trunk and not (self.base and self.condition == "albedo"):
            raise ValueError("an estimator with no trunk is a copy of the base model: set base, and condition: albedo")
        if self.estimator.trunk and not self.decoder_width:
            raise ValueError("an estimator with a trunk works at half resolution, so it needs a decoder_width")
        one_step_fpn = self.estimator.trunk and self.estimator.steps == 1 and self.condition == "albedo"
        if self.estimator.scene_features and not one_step_fpn:
            raise ValueError("scene_features need an estimator with a trunk and one step, and condition: albedo")
        return self

    @property
    def scale(self) -> int:
        """The ratio of the processing resolution to that of the albedo and of the denoiser's output."""
        return 2 if self.decoder_width else 1


class InferenceSettings(BaseConfig):
    margin: Literal[0, 8] = 8
    guided: bool = True
    color_detail: bool = False
    lamp_cores: bool = False
    signals: bool = False
    objects: bool = False  # `Relighter` runs the object stage, in place of the two rules above
    keep_borders: bool = False


class ModelConfig(InferenceSettings, Architecture):
    """`model` in a training config and in a model's `config.json`."""
