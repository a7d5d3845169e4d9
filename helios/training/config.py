"""The config keys that the trainer reads, and the loading of presets, files and `--set` overrides."""

from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from helios.core.config import BaseConfig, parse_yaml
from helios.core.errors import HeliosError

Fraction = Annotated[float, Field(ge=0, le=1)]


class TrainerConfig(BaseConfig):
    """Settings of a whole run."""

    seed: NonNegativeInt = 0
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    checkpointing: bool = False
    workers: NonNegativeInt = 0
    save_every: PositiveInt = 250
    minutes: PositiveFloat | None = None  # the time budget of a stage's gradient phases
    compile: bool = False


class OptimizerConfig(BaseConfig):
    """Settings of one phase of gradient steps."""

    steps: PositiveInt
    accumulate: PositiveInt = 1
    learning_rate: PositiveFloat = 5e-4
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.01
    decay: Fraction = 0  # the final fraction of the phase, over which the learning rate decays
    average: PositiveInt = 1  # the EMA's window, in steps


def list_presets() -> dict[str, Path]:
    """Return the file of each installed preset, by name."""
    return {path.stem: path for path in sorted(Path(str(resources.files("helios.configs"))).glob("*.yaml"))}


def merge_configs(base: Any, overrides: Any) -> Any:
    """Merge `overrides` into `base` recursively. `false` removes a phase, which is a mapping with a `kind`."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    phases = {key for key, value in base.items() if isinstance(value, dict) and "kind" in value}
    merged = base | {key: merge_configs(base.get(key), value) for key, value in overrides.items()}
    return {key: value for key, value in merged.items() if not (value is False and key in phases)}


def read_config_values(name: str) -> dict[str, Any]:
    """Read a preset or a YAML file, merged into the preset that its `extends` names."""
    presets = list_presets()
    if not (path := presets.get(name, Path(name))).is_file():
        raise HeliosError(f"{name} is neither a config file nor a preset ({', '.join(presets)})")
    if not isinstance(values := parse_yaml(path.read_bytes(), path), dict):
        raise HeliosError(f"{path} must hold keys and values")
    if (parent := values.pop("extends", None)) is None:
        return values
    if str(parent) not in presets:
        raise HeliosError(f"{path} extends {parent}, which is not a preset ({', '.join(presets)})")
    return merge_configs(read_config_values(parent), values)


def find_missing_keys(values: Any, path: str = "") -> Iterator[str]:
    """Yield the dotted keys whose value is `???`."""
    if values == "???":
        yield path
    for key, value in values.items() if isinstance(values, dict) else ():
        yield from find_missing_keys(value, f"{path}.{key}".lstrip("."))


def resolve_config_values(source: str | dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return the values of `source`, a preset, a file or a mapping, with `key.path=value` overrides applied."""
    values = read_config_values(source) if isinstance(source, str) else source
    for override in overrides:
        path, separator, text = override.partition("=")
        if not separator:
            raise HeliosError(f"--set takes key=value, not {override!r}")
        update = parse_yaml(text, f"--set {path}")
        for key in reversed(path.strip().split(".")):
            update = {key: update}
        values = merge_configs(values, update)
    if missing := [f"--set {key}=..." for key in find_missing_keys(values)]:
        raise HeliosError(f"this config has no default for some keys: give {' and '.join(missing)}")
    return values
