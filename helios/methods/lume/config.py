"""The architectures of Lume-Palette, and the constants that both share."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

from helios.core.config import BaseConfig

SIZE_MULTIPLE = 16  # of the width and the height that a model processes
VIEW_COUNT = 4  # of a training sample, and of one forward pass of the casting LoRA


class PaletteDirection(NamedTuple):
    vector: tuple[float, float, float]  # towards the light, in the camera's frame: x right, y down, z forward
    flash_index: int  # the closest lighting of MIT Multi-Illumination


# In the order of the casting LoRA's slots, under the authors' names. `middle` is the paper's "front".
PALETTE_DIRECTIONS = {
    "left": PaletteDirection((-0.85, -0.35, -0.4), 23),
    "middle": PaletteDirection((0, -0.2, -0.98), 10),
    "right": PaletteDirection((0.85, -0.35, -0.4), 18),
    "top": PaletteDirection((0, -0.87, -0.5), 14),
}

# Of each adapter in a model directory: the layout of the authors' release.
LORA_PATHS = {name: f"stage1/{name}_adapter_model.safetensors" for name in PALETTE_DIRECTIONS} | {
    "casting": "stage2/adapter_model.safetensors"
}

Side = Annotated[int, Field(gt=0, le=4096, multiple_of=SIZE_MULTIPLE)]


class CompactConfig(BaseConfig):
    """Two small UNets. `palette` and `multi_view` are the paper's ablations."""

    architecture: Literal["compact"] = "compact"
    size: tuple[Side, Side] = (96, 64)  # width and height; other aspect ratios keep the area
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 16
    palette: bool = True
    multi_view: bool = True


class FluxConfig(BaseConfig):
    """Five LoRAs on Flux.2 Klein. The defaults are those of the authors' inference script."""

    architecture: Literal["flux"] = "flux"
    base: str = "black-forest-labs/FLUX.2-klein-base-9B"
    size: tuple[Side, Side] = (768, 512)
    palette_steps: PositiveInt = 50
    casting_steps: PositiveInt = 30


ModelConfig = Annotated[CompactConfig | FluxConfig, Field(discriminator="architecture")]


class ModelRecord(BaseConfig):
    """The content of a model directory's `config.json`."""

    format_version: int
    model: ModelConfig
