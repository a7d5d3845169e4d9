"""Street lamps and the lamps of vehicles, as spot lights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.lights import SpotLight, parse_color
from helios.scenes.scene import Scene, normalize_vectors

MAX_VEHICLE_COUNT, MAX_VEHICLE_DISTANCE = 6, 60  # each vehicle adds four rendering passes to each view
BUMPER_CLEARANCE = 0.3  # meters outside a vehicle's box, so that its coarse surface does not cover a lamp


class Lamp(NamedTuple):
    """The defaults of a type of lamp. A `spacing` in meters makes it a pair, with `power` in each of the two."""

    power: float
    angle: float
    color: str
    height: float
    spacing: float = 0
    dip: float = 0  # of the beam, in meters for each meter


LAMPS = {
    "street_lamp": Lamp(power=800, angle=130, color="#ffd9a8", height=6),
    "headlights": Lamp(power=100, angle=50, color="#e6eeff", height=0.7, spacing=1.4, dip=0.1),
    "tail_lights": Lamp(power=12, angle=150, color="#ff1e14", height=0.85, spacing=1.4),
}


def make_lamp_pair(light: SpotLight, spacing: float, dip: float, up: np.ndarray) -> list[SpotLight]:
    """Return two copies of `light`, `spacing` apart across its direction, which is lowered by `dip`."""
    forward = normalize_vectors(np.array(light.direction, float))
    if not (across := normalize_vectors(np.cross(up, forward))).any():
        raise HeliosError(f"the direction of a pair of lamps must not be vertical, got {light.direction}")
    positions = (light.position + side * spacing * across for side in (0.5, -0.5))
    return [replace(light, position=tuple(position), direction=tuple(forward - dip * up)) for position in positions]


def make_vehicle_lights(scene: Scene) -> Sequence[SpotLight]:
    """Return the headlights and the tail lights of the vehicles that are nearest to the cameras."""
    center, up, lights = np.mean([view.camera.position for view in scene.views], axis=0), np.array(scene.up), []
    distances = np.array([np.linalg.norm(vehicle.position - center) for vehicle in scene.vehicles])
    for index in distances.argsort()[: min(MAX_VEHICLE_COUNT, (distances < MAX_VEHICLE_DISTANCE).sum())]:
        position, forward, length, width = scene.vehicles[index]
        for lamp, direction in ((LAMPS["headlights"], forward), (LAMPS["tail_lights"], -forward)):
            light = SpotLight(
                position=position + (length / 2 + BUMPER_CLEARANCE) * direction + lamp.height * up,
                direction=direction,
                power=lamp.power,
                angle=lamp.angle,
                color=parse_color(lamp.color),
            )
            lights += make_lamp_pair(light, 0.75 * width, lamp.dip, up)
    return lights
