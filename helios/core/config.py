"""The base of every typed config."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from helios.core.errors import HeliosError, format_suggestion, prefix_errors

MESSAGES = {"extra_forbidden": "unknown key", "union_tag_not_found": "unknown key, or a new phase with no kind"}

type KeyPath = tuple[str, ...]


def parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise HeliosError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def iter_key_paths(annotation: Any, values: Any, parent: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield each key that the type `annotation` admits. `values` give a mapping's keys and a union member's `kind`."""
    values = values if isinstance(values, dict) else {}
    children: dict[str, Any] = {}
    if get_origin(annotation) is dict:
        children = dict.fromkeys(values, get_args(annotation)[1])
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        kind = annotation.model_fields.get("kind")
        if not kind or kind.default == values.get("kind"):
            children = {name: field.annotation for name, field in annotation.model_fields.items()}
    else:
        for member in get_args(annotation):
            yield from iter_key_paths(member, values, parent)
    for name, child in children.items():
        yield (path := (*parent, str(name)))
        yield from iter_key_paths(child, values.get(name), path)


def to_key_path(location: Sequence[str | int], values: Any) -> KeyPath:
    """Return pydantic's error `location` without the `kind` that it inserts for a union's member."""
    path = []
    for part in location:
        values = values if isinstance(values, dict) else {}
        if part in values or part != values.get("kind"):
            path.append(str(part))
            values = values.get(part)
    return tuple(path)


def find_nearest_keys(unknown: KeyPath, known: set[KeyPath]) -> list[str]:
    """Return the dotted `known` keys with a name like that of `unknown`: its siblings, or else keys at any level."""
    others = sorted(known - {unknown})
    for paths in ([path for path in others if path[:-1] == unknown[:-1]], others):
        if names := get_close_matches(unknown[-1], {path[-1] for path in paths}, cutoff=0.7):
            return [".".join(path) for name in names for path in paths if path[-1] == name]
    return []


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validate `values`. On failure, raise a one-line `HeliosError` that names `origin` and each invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = []
            for detail in error.errors():
                path, message = to_key_path(detail["loc"], values), MESSAGES.get(detail["type"], detail["msg"])
                if detail["type"] in MESSAGES and path:
                    message += format_suggestion(find_nearest_keys(path, set(iter_key_paths(cls, values))))
                messages.append(f"{'.'.join(path) or 'top level'}: {message}")
            raise HeliosError(f"{origin}: {'; '.join(messages)}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate the YAML file at `path`."""
        with prefix_errors(path):
            content = path.read_bytes()
        return cls.parse(parse_yaml(content, path), path)
