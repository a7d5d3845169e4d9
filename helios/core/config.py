"""The base of every typed config."""

from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from helios.core.errors import HeliosError, prefix_errors

MESSAGES = {"extra_forbidden": "unknown key", "union_tag_not_found": "unknown key, or a new phase with no kind"}


def parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise HeliosError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validate `values`. On failure, raise a one-line `HeliosError` that names `origin` and each invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = (
                f"{'.'.join(map(str, detail['loc'])) or 'top level'}: " + MESSAGES.get(detail["type"], detail["msg"])
                for detail in error.errors()
            )
            raise HeliosError(f"{origin}: {'; '.join(messages)}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate the YAML file at `path`."""
        with prefix_errors(path):
            content = path.read_bytes()
        return cls.parse(parse_yaml(content, path), path)
