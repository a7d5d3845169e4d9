"""The version of each stored format, and the migrations from every released version."""

import csv
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from helios.core.errors import HeliosError

type StoredFormat = Literal["model", "run", "journal", "results", "study", "rendering"]

FORMAT_VERSIONS: dict[StoredFormat, int] = {
    "model": 2,
    "run": 2,
    "journal": 3,
    "results": 1,
    "study": 1,
    "rendering": 1,
}

# By the SHA-256 of its weights, each former default model. It finishes the output directories that it began.
FORMER_DEFAULT_MODELS = {"99badc917b4cbde48bf723ec278de144823be2ff52279f7b537e49fa58b4205f": "compact-0.2.0"}

# The label formats whose boxes no fingerprint in a journal of version 1 or 2 includes.
FORMATS_SINCE_JOURNAL_3 = ("CVAT", "FiftyOne", "MOT")

# Version 1 to 2 of models and runs: prefixes of tensor names, replaced in this order.
RENAMED_PREFIXES = {
    "trunk.": "backbone.",
    "codec.": "autoencoder.",
    "estimator.standardise.": "estimator.norms.",
    "denoiser.sun.typical_codes": "denoiser.lighting_embedding.descriptor_table",
    "denoiser.sun.": "denoiser.lighting_embedding.",
    "pixels.": "pixel.",
    "standardise.": "resnet.norms.",
    "local.": "resnet.local.",
    "pooled.": "resnet.pooled.",
    "observer.standardise.": "vit.norms.",
    "observer.finder.": "objectness.",
    "observer.": "vit.",
    "critic.": "discriminator.",
    "average.": "ema.",
}


def check_format_version(stored_format: StoredFormat, version: int, path: Path) -> None:
    """Raise `HeliosError` if the file at `path` was written by a later release."""
    if version > (latest := FORMAT_VERSIONS[stored_format]):
        raise HeliosError(
            f"{path} has format version {version}, newer than this helios reads ({latest}): upgrade helios"
        )


def migrate_tensor_names[T](tensors: Mapping[str, T], version: int) -> dict[str, T]:
    """Return the tensors of a model or a run of format `version` under their current names."""

    def rename(name: str) -> str:
        for old, new in RENAMED_PREFIXES.items():
            name = re.sub(rf"^(model\.|critic\.)?{re.escape(old)}", rf"\g<1>{new}", name)
        return name

    return {rename(name) if version == 1 else name: tensor for name, tensor in tensors.items()}


def migrate_journal_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in `record`, the `settings.json` of an output directory, with those that it implies."""
    settings = {"variety": 0.0, "reference": None, "camera": None, "per_frame": False, "combine": False}
    settings |= record["settings"]
    return {"all_splits": settings["combine"]} | settings  # version 2 combined every split


def migrate_journal_entries(directory: Path, record: dict[str, Any]) -> list[list[Any]]:
    """Return the entries of an output `directory` whose `settings.json`, `record`, has version 1.

    That version logged results by size and only named other files. It wrote the manifest last, so a file that is
    newer than the manifest has been edited, and gets a size that matches no file.
    """
    manifest, sources, entries = directory / "manifest.csv", {}, []
    if manifest.exists():
        with manifest.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            sources = {row.get("image"): row.get("source") for row in csv.DictReader(file)}
    for log in directory.glob(".helios/done-*.jsonl"):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # a kill can truncate the last line
                name, fingerprint, size, invisible = json.loads(line)
                entries.append([name, "", sources.get(name) or "", fingerprint, size, None, None, invisible])
    for name in record["claimed"]:
        if (path := directory / name).is_file():
            status, owner = path.stat(), "." if path == manifest else ""
            is_edited = manifest.exists() and status.st_mtime_ns > manifest.stat().st_mtime_ns
            entries.append([name, owner, "", "", -1 if is_edited else status.st_size, status.st_mtime_ns, None, None])
    return entries
