"""A lights file: YAML with a list of `lights`, and the `sun` and the `ambient` light that go with them."""

from collections.abc import Sequence
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from helios.core.config import BaseConfig
from helios.core.errors import HeliosError, format_truncated_list, prefix_errors
from helios.scenes.lamps import LAMPS, make_lamp_pair
from helios.scenes.lights import AreaLight, Light, PointLight, SpotLight, parse_color
from helios.scenes.scene import Scene, Vector, normalize_vectors, transform_points
from helios.scenes.yaml_config import YamlConfig

if TYPE_CHECKING:  # it needs the `lights` extra
    from helios.scenes.placement import SurfaceLocator

LIGHT_TYPES: dict[str, Any] = {"point": PointLight, "spot": SpotLight, "area": AreaLight}
MAX_LIGHT_COUNT = 100
PIXEL_KEYS = ("view", "pixel", "head", "height")


class LightConfig(BaseConfig):
    """The keys of every type. Those that are not set take the type's default."""

    type: Literal["point", "spot", "area", "street_lamp", "headlights", "tail_lights"]
    position: Vector | None = None
    view: str | None = None
    pixel: tuple[float, float] | None = None
    head: tuple[float, float] | None = None
    height: NonNegativeFloat | None = None
    direction: Vector | None = None
    power: float | None = None
    color: Vector | str | None = None
    size: float | None = None
    angle: float | None = None
    blend: float | None = None
    spacing: PositiveFloat | None = None

    @field_validator("color")
    @classmethod
    def check_color(cls, color: Vector | str | None) -> Vector | str:
        if color is None:
            raise ValueError('it is empty: quote a color such as "#ffd9a8", as # starts a comment')
        return color

    @property
    def is_pair(self) -> bool:
        return self.type in LAMPS and bool(LAMPS[self.type].spacing)

    def locate_light(self, locator: "SurfaceLocator | None") -> tuple[np.ndarray, np.ndarray]:
        """Return the world position and the default direction of a light that is given by a pixel."""
        if not (pixel := self.pixel or self.head) or self.view is None or (self.pixel and self.head):
            raise HeliosError("it needs a position, or a view and one of pixel and head")
        if not locator:
            raise HeliosError("a light at a pixel needs a scene")
        if self.height is None and self.type not in LAMPS:
            raise HeliosError(f"type {self.type} needs a height with a pixel")
        height = LAMPS[self.type].height if self.height is None else self.height
        position = (locator.locate_pixel if self.pixel else locator.locate_lamp_head)(self.view, *pixel, height)
        to_camera = locator.flatten_vector(locator.get_camera(self.view).position - position)
        return position, normalize_vectors(to_camera) if self.is_pair else -locator.up

    def convert_to_world(self, frame_to_world: np.ndarray, locator: "SurfaceLocator | None") -> Self:
        """Return this light with a position and a direction in the world frame, and without pixels."""
        if self.position is None:
            position, direction = self.locate_light(locator)
        elif unused := [key for key in PIXEL_KEYS if getattr(self, key) is not None]:
            raise HeliosError(f"a light with a position has no {unused[0]}")
        else:
            position, direction = transform_points(frame_to_world, np.array(self.position)), None
        if self.direction is not None:
            direction = frame_to_world[:3, :3] @ self.direction
        elif self.type == "point":
            direction = None
        vectors = {"position": position, "direction": direction}
        update = {key: None if vector is None else tuple(vector.tolist()) for key, vector in vectors.items()}
        return self.model_copy(update=dict.fromkeys(PIXEL_KEYS) | update)

    def build_lights(self, up: Vector) -> list[Light]:
        """Return the one or two lights of a result of `convert_to_world`."""
        values, lamp = self.model_dump(exclude={"type"}, exclude_none=True), LAMPS.get(self.type)
        if lamp:
            values = {"power": lamp.power, "angle": lamp.angle, "color": lamp.color} | values
            if self.is_pair:
                values.pop("spacing", None)
            else:
                values.setdefault("direction", np.negative(up))
        light_type = LIGHT_TYPES.get(self.type, SpotLight)
        defaults = {field.name: field.default for field in fields(light_type)}
        if unknown := values.keys() - defaults.keys():
            raise HeliosError(f"type {self.type} has no {min(unknown)}")
        if missing := [name for name, default in defaults.items() if default is MISSING and name not in values]:
            raise HeliosError(f"type {self.type} needs a {missing[0]}")
        if isinstance(values.get("color"), str):
            values["color"] = parse_color(values["color"])
        light = light_type(**values)
        if lamp and self.is_pair:
            return [*make_lamp_pair(light, self.spacing or lamp.spacing, lamp.dip, np.array(up))]
        return [light]


class LightsConfig(YamlConfig):
    frame: str = "world"
    sun: Annotated[float, Field(ge=-90, le=90)] | None = None
    ambient: Annotated[float, Field(ge=0, le=1)] = 1
    lights: Annotated[list[LightConfig], Field(max_length=MAX_LIGHT_COUNT)]

    def convert_to_world(self, locator: "SurfaceLocator | None") -> Self:
        """Return this file with every light given by its position in the world frame."""
        cameras = locator.cameras if locator else {}
        frames = {"world": np.eye(4)} | {name: camera.camera_to_world for name, camera in cameras.items()}
        if self.frame not in frames:
            names = format_truncated_list(list(frames), 8)
            raise HeliosError(f"frame must be world or a loaded view ({names}), got {self.frame!r}")
        lights = []
        for number, config in enumerate(self.lights, 1):
            with prefix_errors(f"light {number}"):
                lights.append(config.convert_to_world(frames[self.frame], locator))
        return self.model_copy(update={"frame": "world", "lights": lights})

    def build_light_groups(self, locator: "SurfaceLocator | None") -> list[list[Light]]:
        """Return the lights of each entry, in the world frame. Without `locator`, z is up."""
        groups = []
        for number, config in enumerate(self.convert_to_world(locator).lights, 1):
            with prefix_errors(f"light {number}"):
                groups.append(config.build_lights(locator.scene.up if locator else (0, 0, 1)))
        return groups

    def format_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json", exclude_none=True), sort_keys=False, default_flow_style=None)


def load_lights(path: str | Path, scene: Scene | None = None) -> list[Light]:
    """Return the lights of a YAML file, in the world frame. `scene` is needed if the file names a view."""
    config, locator = LightsConfig.load(Path(path).expanduser()), None
    if scene:
        from helios.scenes.placement import SurfaceLocator

        locator = SurfaceLocator(scene)
    with prefix_errors(path):
        return [light for group in config.build_light_groups(locator) for light in group]


def format_lights(lights: Sequence[Light]) -> str:
    """Return the YAML from which `load_lights` reads `lights`."""
    names = {light_type: name for name, light_type in LIGHT_TYPES.items()}
    entries = [{"type": names[type(light)]} | asdict(light) for light in lights]
    return LightsConfig.parse({"lights": entries}, "lights").format_yaml()
