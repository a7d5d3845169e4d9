"""The demo's tab for lights in 3D. The server holds the scene, and the browser holds the lights."""

import base64
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from PIL import Image
from pydantic import Field

from helios.core.config import BaseConfig
from helios.media.images import encode_image
from helios.scenes.lights import Light, compute_intensity
from helios.scenes.lights_file import LightConfig, LightsConfig, describe_light, format_lights
from helios.scenes.scene import normalize_vectors

if TYPE_CHECKING:  # the demo starts without the `lights` extra
    from helios.multiview.scene_relighter import SceneRelighter

PREVIEW_SIZE = (960, 960)


class PlaceRequest(BaseConfig):
    view: str
    x: float
    y: float
    type: Literal["point", "spot", "area"]
    height: Annotated[float, Field(gt=0, le=100)]
    brightness: Annotated[float, Field(gt=0, le=100)]
    color: str


class RenderRequest(BaseConfig):
    lights: list[Any]
    sun: float | None
    ambient: float


def place_light(relighter: "SceneRelighter", request: PlaceRequest) -> Light:
    """Return a light above the clicked surface, whose power gives a white floor there the radiance `brightness`."""
    point, up = relighter.locate_pixel(request.view, request.x, request.y), np.array(relighter.scene.up)
    offset = relighter.caches[request.view].camera.position - point
    away_from_wall = 0.2 * normalize_vectors(offset - (offset @ up) * up)
    values = {"type": request.type, "position": (point + request.height * (up + away_from_wall)).tolist()}
    values |= {
        "point": {},
        "spot": {"direction": (-up).tolist(), "angle": 120},
        "area": {"direction": (-up).tolist(), "size": request.height / 3},
    }[request.type]
    unit_light = LightConfig.parse(values | {"power": 1}, "light").build_light(np.eye(4))
    power = np.pi * request.brightness * request.height**2 / compute_intensity(unit_light)[0]
    config = LightsConfig.parse(
        {"frame": "world", "lights": [values | {"power": power, "color": request.color}]}, "click"
    )
    relighter.validator.check_lights(lights := config.build_lights(None, "click"))
    return lights[0]


def encode_preview(pixels: np.ndarray) -> str:
    (image := Image.fromarray(pixels)).thumbnail(PREVIEW_SIZE)
    return f"data:image/jpeg;base64,{base64.b64encode(encode_image(Path('preview.jpg'), image)).decode()}"


def build_lights_tab(get_relighter: Callable[[], "SceneRelighter"]) -> APIRouter:
    """Return the routes under /lights. `get_relighter` loads the scene at its first call."""
    router, lock = APIRouter(prefix="/lights"), Lock()

    @router.get("")
    def get_page() -> HTMLResponse:
        return HTMLResponse(resources.read_binary("helios.apps", "lights_tab.html"))

    @router.get("/scene")
    def describe_scene() -> dict[str, Any]:
        with lock:
            scene = get_relighter().scene
        views = [{"name": view.name, "width": view.camera.width, "height": view.camera.height} for view in scene.views]
        return {"views": views, "has_sky": scene.has_sky}

    @router.post("/place")
    def place(request: dict[str, Any]) -> dict[str, Any]:
        with lock:
            return describe_light(place_light(get_relighter(), PlaceRequest.parse(request, "click")))

    @router.post("/render")
    def render(request: dict[str, Any]) -> dict[str, Any]:
        settings, lights = RenderRequest.parse(request, "settings"), []
        if settings.lights:
            lights = LightsConfig.parse({"frame": "world", "lights": settings.lights}, "lights").build_lights(
                None, "lights"
            )
        with lock:
            images = get_relighter()(lights, settings.sun, ambient=settings.ambient)
        return {"images": list(map(encode_preview, images.values())), "yaml": format_lights(lights)}

    return router
