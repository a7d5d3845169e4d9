"""Runs the steps of `helios.methods.objects.steps` on arrays: as generated graphs where they fit, or else in torch."""

from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from helios.core.files import hash_files
from helios.methods.objects.config import BUNDLED_OBJECTS, Part, resolve_part_directory
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME
from helios.runtime.graph_backend import FINGERPRINT_NAME
from helios.runtime.session import get_session, import_onnxruntime

STEP_PARTS: dict[str, Part] = {"light": "objects", "shade": "objects", "emit": "objects", "detect": "detector"}

_torch_load_lock = Lock()  # loading forks and restores torch's global generator


def compute_step_fingerprint(directory: Path) -> str:
    """Return a hash of the config and the weights in `directory`, and of the graphs that were generated from them."""
    return hash_files([directory / CONFIG_NAME, directory / WEIGHTS_NAME, *sorted(directory.glob("*.onnx"))])


class ObjectSteps:
    """Any number of threads may use one instance. A step is loaded when it first runs."""

    def __init__(self, name: str | Path, device_name: str) -> None:
        self.directories = {part: resolve_part_directory(name, part).absolute() for part in set(STEP_PARTS.values())}
        self.device_name = device_name
        self.fingerprints: dict[Path, str | None] = {}
        self.modules: dict[str, Any] = {}

    @property
    def weights_hash(self) -> str:
        return hash_files(directory / WEIGHTS_NAME for _, directory in sorted(self.directories.items()))

    def get_fingerprint(self, directory: Path) -> str | None:
        """Return None without ONNX Runtime, without graphs, or if a file changed after they were generated."""
        if directory not in self.fingerprints:
            is_valid, fingerprint = False, None
            with suppress(OSError):
                fingerprint = (directory / FINGERPRINT_NAME).read_text()
                is_valid = fingerprint == compute_step_fingerprint(directory) and bool(import_onnxruntime())
            self.fingerprints[directory] = fingerprint if is_valid else None
        return self.fingerprints[directory]

    def run(self, name: str, *inputs: np.ndarray, thread_count: int = 1) -> list[np.ndarray]:
        """Return the outputs of the step `name`. The graphs take uint8 images alone."""
        has_weights = name in ("light", "detect")
        directory = self.directories[STEP_PARTS[name]] if has_weights else BUNDLED_OBJECTS / STEP_PARTS[name]
        if self.device_name == "cpu" and inputs[0].dtype == np.uint8 and (key := self.get_fingerprint(directory)):
            session = get_session(directory / f"{name}.onnx", thread_count, key)
            return session.run(None, {x.name: value for x, value in zip(session.get_inputs(), inputs, strict=True)})
        import torch

        from helios.methods.objects.steps import load_step

        with _torch_load_lock:
            if name not in self.modules:
                self.modules[name] = load_step(name, directory).to(self.device_name)
        with torch.no_grad(), torch.autocast(torch.device(self.device_name).type, enabled=False):
            outputs = self.modules[name](*(torch.from_numpy(x.copy()).to(self.device_name) for x in inputs))
        return [x.cpu().numpy() for x in outputs]
