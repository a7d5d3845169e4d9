"""Lights as YAML: a `frame`, and a list of `lights` with a `type` and the fields of that type's dataclass."""

from collections.abc import Sequence
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from PIL import ImageColor
from pydantic import Field

from helios.core.config import BaseConfig
from helios.core.errors import HeliosError, format_truncated_list, prefix_errors
from helios.media.color import decode_srgb
from helios.scenes.lights import AreaLight, Light, PointLight, SpotLight
from helios.scenes.scene import Scene, Vector, transform_points

LIGHT_TYPES: dict[str, Any] = {"point": PointLight, "spot": SpotLight, "area": AreaLight}
MAX_LIGHT_COUNT = 100


class LightConfig(BaseConfig):
    """The fields of every type. Those that are not set take the dataclass's default."""

    type: Literal["point", "spot", "area"]
    position: Vector
    power: float
    direction: Vector = (0, 0, 0)
    color: Vector | str = "white"
    size: float = 0
    angle: float = 0
    blend: float = 0

    def build_light(self, frame_to_world: np.ndarray) -> Light:
        values = self.model_dump(exclude={"type"}, exclude_unset=True)
        defaults = {field.name: field.default for field in fields(LIGHT_TYPES[self.type])}
        if unknown := values.keys() - defaults.keys():
            raise HeliosError(f"type {self.type} has no {min(unknown)}")
        if missing := [name for name, default in defaults.items() if default is MISSING and name not in values]:
            raise HeliosError(f"type {self.type} needs a {missing[0]}")
        values["position"] = transform_points(frame_to_world, np.array(self.position))
        if "direction" in values:
            values["direction"] = frame_to_world[:3, :3] @ self.direction
        if isinstance(self.color, str):
            values["color"] = decode_srgb(np.array(ImageColor.getrgb(self.color)[:3], np.uint8)).ravel()
        return LIGHT_TYPES[self.type](**values)


class LightsConfig(BaseConfig):
    frame: Annotated[str, Field(coerce_numbers_to_str=True)]
    lights: Annotated[list[LightConfig], Field(min_length=1, max_length=MAX_LIGHT_COUNT)]

    def build_lights(self, scene: Scene | None, origin: object) -> list[Light]:
        """Return the lights in the world frame."""
        views = scene.views if scene else ()
        frames = {"world": np.eye(4)} | {view.name: view.camera.camera_to_world for view in views}
        if self.frame not in frames:
            names = format_truncated_list(list(frames), 8)
            raise HeliosError(f"{origin}: frame must be world or a loaded view ({names}), got {self.frame!r}")
        lights = []
        for number, config in enumerate(self.lights, 1):
            with prefix_errors(f"{origin}: light {number}"):
                lights.append(config.build_light(frames[self.frame]))
        return lights


def load_lights(path: str | Path, scene: Scene | None = None) -> list[Light]:
    """Return the lights of a YAML file, in the world frame. `scene` is needed if the file's frame is a view."""
    return LightsConfig.load(Path(path).expanduser()).build_lights(scene, path)


def describe_light(light: Light) -> dict[str, Any]:
    """Return the entry of `light` in a file, with six significant digits."""
    name = next(name for name, light_type in LIGHT_TYPES.items() if isinstance(light, light_type))
    round_digits = np.vectorize(lambda value: float(f"{value:.6g}"))
    return {"type": name} | {key: round_digits(value).tolist() for key, value in asdict(light).items()}


def format_lights(lights: Sequence[Light]) -> str:
    """Return the YAML from which `load_lights` reads `lights`."""
    document = {"frame": "world", "lights": list(map(describe_light, lights))}
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
