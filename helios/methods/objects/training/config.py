"""The config of `helios-train --stage objects` and `--stage detector`."""

from pydantic import Field, PositiveFloat, PositiveInt

from helios.methods.objects.config import DetectorConfig, NetworkConfig
from helios.training.config import OptimizerConfig, TrainerConfig


class NetworkStageConfig(OptimizerConfig):
    model: NetworkConfig = NetworkConfig()
    batch_size: PositiveInt
    discriminator_width: PositiveInt
    discriminator_learning_rate: PositiveFloat


class DetectorStageConfig(OptimizerConfig):
    model: DetectorConfig = DetectorConfig()
    batch_size: PositiveInt
    pretrained: bool = True
    backbone_learning_rate: PositiveFloat


class ObjectTrainingConfig(TrainerConfig):
    objects: NetworkStageConfig
    detector: DetectorStageConfig
    class_map: dict[str, str] = Field(default_factory=dict)
