"""The files of a model directory, and the lookup of one by name. This module does not import torch."""

import re
from pathlib import Path

from helios.core.errors import HeliosError

CONFIG_NAME, WEIGHTS_NAME = "config.json", "model.safetensors"
DISCRIMINATOR_NAME, TRAINING_HASHES_NAME = "critic.safetensors", "trained-on.safetensors"  # both are optional
DESCRIPTORS_NAME = "descriptors.safetensors"  # optional: the light of training frames, for variety
BUNDLED = Path(__file__).parents[1] / "weights"


def is_hub_name(name: str | Path) -> bool:
    """Whether `name` is `owner/name`. If `owner` is a local directory, it is a mistyped path instead."""
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).parent.is_dir()


def fetch_directory(name: str | Path, files: list[str]) -> Path:
    """Return the path `name` or, for a hub repository, the directory that its `files` are downloaded to."""
    if (directory := Path(name).expanduser()).exists() or not is_hub_name(name):
        return directory
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    try:
        return Path(snapshot_download(str(name), allow_patterns=files))
    except (OSError, ValueError, HfHubHTTPError) as error:
        cause = str(error).splitlines()[0]
        raise HeliosError(f"no model at {name}: no such directory, and the download failed ({cause})") from None


def resolve_model_directory(name: str | Path) -> Path:
    """Return the directory of a bundled model, of a run or model directory, or of a downloaded hub repository.

    `bundled` is the default model. A model in the working directory takes precedence over another bundled name.
    """
    if name == "bundled":
        return BUNDLED / "compact"
    if name in [model.name for model in BUNDLED.iterdir()] and not Path(name, CONFIG_NAME).is_file():
        return BUNDLED / name
    files = [CONFIG_NAME, WEIGHTS_NAME, DISCRIMINATOR_NAME, TRAINING_HASHES_NAME, DESCRIPTORS_NAME]
    directory = fetch_directory(name, files)
    if not (directory / CONFIG_NAME).is_file():
        raise HeliosError(f"no model at {name}: expected a directory with {CONFIG_NAME} and {WEIGHTS_NAME}")
    return directory
