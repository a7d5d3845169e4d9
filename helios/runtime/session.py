"""ONNX Runtime sessions that send no telemetry and are safe to use after a fork."""

import ctypes
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

# By process ID. A forked child has none of its parent's threads, so it can neither run nor free the parent's sessions.
_session_caches: dict[int, tuple[Lock, Callable[[Path, int, str], Any]]] = {}


def leak_sessions() -> None:
    """Keep the interpreter from freeing the sessions at exit, where each would wait for its thread pool."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_session_caches.values())))


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=leak_sessions)


@cache
def import_onnxruntime() -> Any:
    """Return the module, or None if it is not installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when the library initializes
    try:
        import onnxruntime
    except ImportError:
        return None
    onnxruntime.disable_telemetry_events()  # for Windows, and for a library that the caller initialized
    return onnxruntime


def create_session(path: Path, thread_count: int, fingerprint: str) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the next session needs the cores
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def get_session(path: Path, thread_count: int, fingerprint: str) -> Any:
    """Return this process's session of the graph at `path`. A new `fingerprint` of its files reloads it."""
    lock, create_cached = _session_caches.setdefault(os.getpid(), (Lock(), cache(create_session)))
    with lock:
        return create_cached(path, thread_count, fingerprint)


def run_session(session: Any, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Run `session` on those of `values` that it takes, and return its outputs by name."""
    outputs = session.run(None, {x.name: values[x.name] for x in session.get_inputs()})
    return dict(zip((x.name for x in session.get_outputs()), outputs, strict=True))
