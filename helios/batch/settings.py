"""The settings that an output directory was started with."""

from pathlib import Path
from typing import Any

from helios.core.serialization import read_versioned_json

SETTINGS_PATH = Path(".helios", "settings.json")  # relative to the output directory
IMPLIED_SETTINGS = {"variety": 0.0, "reference": None, "camera": None}  # of a release that had no such option


def read_stored_settings(output_directory: Path | None) -> dict[str, Any]:
    """Return the settings of `output_directory`, which are empty if it has no journal."""
    if not (output_directory and (path := output_directory / SETTINGS_PATH).exists()):
        return {}
    return IMPLIED_SETTINGS | read_versioned_json(path, "journal")["settings"]
