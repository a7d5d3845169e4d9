"""The base of the configs in scene files and lights files."""

import re
from pathlib import Path
from typing import Any, Self

import yaml

from helios.core.config import BaseConfig
from helios.core.errors import HeliosError, prefix_errors


class TextLoader(yaml.SafeLoader):
    """Refuses duplicate keys, and leaves scalars as text for the config's types to convert.

    YAML 1.1 would read `0010` as 8, and YAML 1.2 as 10, although it may be the name of a view.
    """

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, names = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if (name := str(key.value)) in names:
                raise HeliosError(f"line {key.start_mark.line + 1}: the key {name} is repeated")
            names.add(name)
        return node

    def construct_text(self, node: Any) -> str:
        return re.sub(r"(?i)^([-+]?)\.(inf|nan)$", r"\1\2", node.value)


for tag in ("int", "float", "bool", "timestamp"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{tag}", TextLoader.construct_text)


class YamlConfig(BaseConfig):
    @classmethod
    def parse_yaml(cls, content: bytes, origin: object) -> Self:
        """Validate the YAML document `content`. Errors name `origin`."""
        try:
            with prefix_errors(origin):
                values = yaml.load(content, TextLoader)
        except yaml.YAMLError as error:
            raise HeliosError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None
        return cls.parse(values, origin)

    @classmethod
    def load(cls, path: Path) -> Self:
        with prefix_errors(path):
            content = path.read_bytes()
        return cls.parse_yaml(content, path)
