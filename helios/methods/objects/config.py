"""The configs of the object stage's two networks, and the directories that hold them."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from helios.core.config import BaseConfig
from helios.core.errors import HeliosError
from helios.models.directory import CONFIG_NAME

type Part = Literal["objects", "detector"]  # a stage of training, and the subdirectory of its network

BUNDLED_OBJECTS = Path(__file__).parent / "weights"


class NetworkConfig(BaseConfig):
    width: int = Field(32, gt=0, multiple_of=2)


class DetectorConfig(BaseConfig):
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    width: PositiveInt = 32
    zoom: PositiveFloat = 1.5  # of the detector's input, relative to the thumbnail


def resolve_part_directory(name: str | Path, part: Part) -> Path:
    """Return the model directory of `part` in the run `name`. A run that trained only the other has the bundled one."""
    run = BUNDLED_OBJECTS if name == "bundled" else Path(name).expanduser()
    if not any((run / x / CONFIG_NAME).is_file() for x in ("objects", "detector")):
        raise HeliosError(f"no object stage at {name}: expected a run of helios-train --stage objects or detector")
    return run / part if (run / part / CONFIG_NAME).is_file() else BUNDLED_OBJECTS / part
