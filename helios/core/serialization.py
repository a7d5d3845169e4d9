"""JSON files that carry a format version."""

import json
from pathlib import Path
from typing import Any

from helios.core.errors import HeliosError
from helios.core.files import write_bytes_atomic
from helios.core.migrations import FORMAT_VERSIONS, StoredFormat, check_format_version


def write_versioned_json(path: Path, stored_format: StoredFormat, **fields: object) -> None:
    """Atomically write `fields`, and the current `format_version` of `stored_format`."""
    record = {"format_version": FORMAT_VERSIONS[stored_format], **fields}
    write_bytes_atomic(path, json.dumps(record, indent=2).encode() + b"\n")


def read_versioned_json(path: Path, stored_format: StoredFormat) -> dict[str, Any]:
    """Return the fields of a file written by this or an earlier release."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError):
        raise HeliosError(f"{path} is damaged, or is not a helios file") from None
    check_format_version(stored_format, version, path)
    return record
