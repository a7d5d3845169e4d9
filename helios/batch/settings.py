"""The settings that an output directory was started with."""

from pathlib import Path
from typing import Any

from helios.core.migrations import migrate_journal_settings
from helios.core.serialization import read_versioned_json

SETTINGS_PATH = Path(".helios", "settings.json")  # relative to the output directory


def read_stored_settings(output_directory: Path | None) -> dict[str, Any]:
    """Return the settings of `output_directory`, which are empty if it has no journal."""
    if not (output_directory and (path := output_directory / SETTINGS_PATH).exists()):
        return {}
    return migrate_journal_settings(read_versioned_json(path, "journal"))
