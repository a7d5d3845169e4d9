"""The lookup of a Lume-Palette model by name."""

from pathlib import Path

from helios.core.errors import HeliosError
from helios.core.serialization import read_versioned_json
from helios.methods.lume.config import LORA_PATHS, CompactConfig, FluxConfig, ModelRecord
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME, fetch_directory

BUNDLED_NAME, BUNDLED_DIRECTORY = "lume-compact", Path(__file__).parent / "weights"


def resolve_model(name: str | Path) -> tuple[Path, CompactConfig | FluxConfig]:
    """Return the directory and the config of `lume-compact`, a run, a model directory or a hub repository.

    LoRAs without a config, as the authors release them, get the default `FluxConfig`.
    """
    files = [CONFIG_NAME, WEIGHTS_NAME, *LORA_PATHS.values()]
    directory = BUNDLED_DIRECTORY if name == BUNDLED_NAME else fetch_directory(name, files)
    if (directory / CONFIG_NAME).is_file():
        record = read_versioned_json(directory / CONFIG_NAME, "model")
        if "architecture" in record.get("model", ()):
            return directory, ModelRecord.parse(record, directory / CONFIG_NAME).model
    elif any((directory / path).is_file() for path in LORA_PATHS.values()):
        return directory, FluxConfig()
    raise HeliosError(
        f"no Lume-Palette model at {name}: expected {BUNDLED_NAME}, a run of helios-train --stage casting, "
        f"or a directory with {LORA_PATHS['casting']}"
    )
