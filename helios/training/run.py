"""A run directory: its lock, what each stage was started with, and the state to resume from."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from helios.core.errors import HeliosError
from helios.core.files import acquire_file_lock
from helios.core.serialization import read_versioned_json, write_versioned_json
from helios.training.config import TrainerConfig

RUNTIME_KEYS = {"workers", "save_every", "shown", "checkpointing", "compile"}  # these do not affect the weights


def describe_differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and list(old) == list(new):
        for key in old:
            yield from describe_differences(old[key], new[key], f"{path}.{key}".lstrip("."))
    elif isinstance(old, dict) and isinstance(new, dict):
        yield f"{path} had {list(old)}, now {list(new)}"
    elif old != new:
        yield f"{path} was {old}, now {new}"


class RunDirectory:
    """`path` is also a model directory, which holds the latest EMA weights."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def get_state_path(self, stage: str) -> Path:
        return self.path / stage / "state.safetensors"

    def read_record(self, stage: str) -> dict[str, Any] | None:
        """Return what `stage` was started with and whether it has finished, or None if it has not started."""
        path = self.path / stage / "stage.json"
        return read_versioned_json(path, "run") if path.exists() else None

    def write_record(self, stage: str, config: TrainerConfig, fingerprint: str, **fields: object) -> None:
        values = config.model_dump(mode="json")
        write_versioned_json(self.path / stage / "stage.json", "run", config=values, data=fingerprint, **fields)

    def check_unchanged(self, stage: str, config: TrainerConfig, fingerprint: str, keys: set[str]) -> None:
        """Raise `HeliosError` if the data's `fingerprint` or the config's `keys` changed after `stage` started."""
        if (record := self.read_record(stage)) is None:
            return
        stored = config.parse(record["config"], self.path / stage)
        old, new = (values.model_dump(mode="json", include=keys - RUNTIME_KEYS) for values in (stored, config))
        since = f"since the {stage} stage of {self.path} started"
        if changes := list(describe_differences(old, new)):
            raise HeliosError(f"the config has changed {since} ({'; '.join(changes)}): use a new --out")
        if record["data"] != fingerprint:
            raise HeliosError(
                f"the manifest or its frames have changed {since}, or the teacher or the base model: use a new --out"
            )

    def acquire_lock(self) -> AbstractContextManager[None]:
        return acquire_file_lock(self.path / ".lock", f"another process is training {self.path}")
