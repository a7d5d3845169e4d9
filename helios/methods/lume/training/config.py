"""The config of `helios-train --stage palette` and `--stage casting`."""

from typing import Literal

from pydantic import PositiveInt

from helios.methods.lume.config import ModelConfig
from helios.training.config import OptimizerConfig, TrainerConfig

type Stage = Literal["palette", "casting"]


class StageConfig(OptimizerConfig):
    batch_size: PositiveInt  # of each process: images in the palette stage, scenes of four views in the casting stage
    rank: PositiveInt = 32  # of a LoRA


class LumeTrainingConfig(TrainerConfig):
    model: ModelConfig
    palette: StageConfig
    casting: StageConfig
