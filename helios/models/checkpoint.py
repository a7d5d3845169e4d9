"""Model directories, which hold `config.json` and `model.safetensors`, and other tensor files."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from helios.core.config import BaseConfig
from helios.core.errors import HeliosError, format_truncated_list
from helios.core.files import atomic_write
from helios.core.migrations import FORMAT_VERSIONS, StoredFormat, check_format_version, migrate_tensor_names
from helios.core.serialization import write_versioned_json
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME


@contextmanager
def wrap_load_errors(description: str, name: str) -> Iterator[None]:
    """Turn a library's failure to load the pretrained model `name` into a one-line `HeliosError`."""
    try:
        yield
    except HeliosError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise HeliosError(f"cannot load {description} from {name}: {str(error).strip().splitlines()[0]}") from None


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], stored_format: StoredFormat = "model", writer_id: object = None
) -> None:
    """Atomically write a safetensors file. Processes that may write the same path pass distinct `writer_id`."""
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(path, writer_id) as temporary:
        temporary.touch()
        default_mode = temporary.stat().st_mode  # safetensors sets mode 0600
        try:
            safetensors.torch.save_file(contiguous, temporary, {"format_version": str(FORMAT_VERSIONS[stored_format])})
        except SafetensorError as error:
            raise HeliosError(f"cannot write {path}: {error}") from None
        temporary.chmod(default_mode)


def read_tensors(path: Path, stored_format: StoredFormat = "model") -> dict[str, Tensor]:
    """Read a safetensors file of this or an earlier release onto the CPU."""
    if not path.is_file():
        raise HeliosError(f"{path} is missing")
    try:
        with safetensors.safe_open(path, "pt") as file:
            check_format_version(stored_format, version := int((file.metadata() or {}).get("format_version", 1)), path)
            return migrate_tensor_names({name: file.get_tensor(name) for name in file.keys()}, version)  # noqa: SIM118
    except SafetensorError as error:
        raise HeliosError(f"{path} is damaged: {error}") from None


def load_state_dict_checked(
    module: nn.Module, state_dict: Mapping[str, Tensor], path: Path, optional_prefixes: Iterable[str] = ()
) -> None:
    """Load `state_dict`, read from `path`. Only keys with one of `optional_prefixes` may be missing or unexpected."""
    expected = module.state_dict()
    mismatched = sorted(name for name in expected.keys() ^ state_dict if not name.startswith(tuple(optional_prefixes)))
    mismatched += [name for name in expected if name in state_dict and expected[name].shape != state_dict[name].shape]
    if mismatched:
        keys = format_truncated_list(mismatched, 3)
        raise HeliosError(f"the state dict in {path} has a different architecture than the config: check {keys}")
    module.load_state_dict(state_dict, strict=False)


def load_weights(module: nn.Module, path: Path, optional_prefixes: Iterable[str] = ()) -> None:
    """`load_state_dict_checked` with the file at `path`."""
    load_state_dict_checked(module, read_tensors(path), path, optional_prefixes)


def cast_to_float16(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Cast matrices and kernels to float16, which halves a file. Vectors keep their precision."""
    return {name: tensor.to(torch.float16) if tensor.ndim > 1 else tensor for name, tensor in tensors.items()}


def save_model(directory: Path, config: BaseConfig, state_dict: Mapping[str, Tensor]) -> None:
    """Write a model directory."""
    write_tensors(directory / WEIGHTS_NAME, state_dict)
    write_versioned_json(directory / CONFIG_NAME, "model", model=config.model_dump(mode="json"))
