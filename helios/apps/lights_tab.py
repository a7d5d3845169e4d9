"""The demo's tab for lights in 3D. The server holds the scene, and the browser holds the lights file."""

import base64
import shutil
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, HTMLResponse
from PIL import Image

from helios.apps.demo import Upload
from helios.core.errors import HeliosError, prefix_errors
from helios.core.files import hash_values
from helios.media.color import encode_srgb
from helios.media.images import encode_image
from helios.multiview.outputs import save_views
from helios.scenes.lamps import LAMPS
from helios.scenes.lights import Light
from helios.scenes.lights_file import LightConfig, LightsConfig
from helios.scenes.scene import Scene

if TYPE_CHECKING:  # the demo starts without the `lights` extra
    from helios.multiview.scene_relighter import SceneRelighter

PREVIEW_SIZE = (960, 960)
POWER_FACTORS = {"spot": 8, "point": 60, "area": 15}  # watts for each m² of squared height; they light a floor to 1.5


def describe_types(scene: Scene) -> dict[str, dict[str, Any]]:
    """Return the defaults of each type, with the scene's default type first. `shape` holds keys that have no field."""
    height, down = 4 if scene.has_sky else 0.7, np.negative(scene.up).tolist()
    shapes = {"spot": {"angle": 120}, "point": {}, "area": {"size": round(height / 3, 2)}}
    types = {
        name: {"height": height, "power": round(factor * height**2), "color": "#ffd9a8", "shape": shapes[name]}
        for name, factor in POWER_FACTORS.items()
    }
    lamps = {name: {"height": x.height, "power": x.power, "color": x.color} for name, x in LAMPS.items()}
    across = np.cross(scene.views[0].camera.camera_to_world[:3, 0], scene.up).tolist()  # towards the first camera
    return {
        name: values | {"direction": across if name in LAMPS and LAMPS[name].spacing else down}
        for name, values in (lamps | types if scene.has_sky else types | lamps).items()
    }


def describe_entry(relighter: "SceneRelighter", entry: LightConfig, number: int) -> tuple[list[Light], dict[str, Any]]:
    """Return the lights of `entry`, and its form values and markers. An invalid entry gives no light, and its error."""
    locator, lights, description = relighter.locator, [], dict[str, Any]()
    try:
        with prefix_errors(f"light {number}"):
            world_entry = entry.convert_to_world(np.eye(4), locator)
            lights = world_entry.build_lights(relighter.scene.up)
        position, color = np.array(world_entry.position), encode_srgb(np.array(lights[0].color))
        height = round(locator.measure_height(position), 3) if entry.height is None else entry.height
        anchor = position if entry.head else position - height * locator.up
        projections = {name: (x.project(anchor), (x.width, x.height)) for name, x in locator.cameras.items()}
        markers = {
            name: pixel.tolist()
            for name, ((pixel, depth), size) in projections.items()
            if depth > 0 and ((pixel > -1) & (pixel < size)).all()
        }
        markers |= {entry.view: entry.pixel or entry.head} if entry.view else {}
        description = {
            "height": height,
            "power": lights[0].power,
            "color": f"#{color.tobytes().hex()}",
            "markers": markers,
        }
        for light in lights:
            relighter.validator.check_light(light, number)
    except HeliosError as error:
        return [], description | {"error": str(error)}
    return lights, description


def encode_preview(pixels: np.ndarray) -> str:
    (image := Image.fromarray(pixels)).thumbnail(PREVIEW_SIZE)
    return f"data:image/jpeg;base64,{base64.b64encode(encode_image(Path('preview.jpg'), image)).decode()}"


def build_lights_tab(get_relighter: Callable[[], "SceneRelighter"]) -> APIRouter:
    """Return the routes under /lights. `get_relighter` loads the scene at its first call."""
    router, lock = APIRouter(prefix="/lights"), Lock()

    def read_lights_file(upload: Path, name: str = "lights") -> LightsConfig:
        """Return the checked file, which is YAML or its subset JSON, with world positions."""
        config = LightsConfig.parse_yaml(upload.read_bytes(), name)
        with lock, prefix_errors(name):
            get_relighter().build_lights(config)
            return config.convert_to_world(get_relighter().locator)

    @router.get("")
    def get_page() -> HTMLResponse:
        return HTMLResponse(resources.read_binary("helios.apps", "lights_tab.html"))

    @router.post("/scene")
    def describe_scene() -> dict[str, Any]:
        with lock:
            scene = get_relighter().scene
        return {
            "id": hash_values(*((x.name, x.camera.camera_to_world.tolist(), int(x.image.sum())) for x in scene.views)),
            "views": [{"name": x.name, "width": x.camera.width, "height": x.camera.height} for x in scene.views],
            "up": scene.up,
            "types": describe_types(scene),
            "document": {"lights": []} | ({"sun": -12, "ambient": 1} if scene.has_sky else {"ambient": 0.08}),
        }

    @router.post("/render")
    def render(upload: Upload) -> dict[str, Any]:
        config = LightsConfig.parse_yaml(upload.read_bytes(), "lights")
        with lock:
            relighter = get_relighter()
            results = [describe_entry(relighter, entry, number) for number, entry in enumerate(config.lights, 1)]
            images = relighter([light for lights, _ in results for light in lights], config.sun, ambient=config.ambient)
        return {"images": list(map(encode_preview, images.values())), "lights": [values for _, values in results]}

    @router.post("/load")
    def load_lights(upload: Upload, name: str) -> dict[str, Any]:
        return read_lights_file(upload, name).model_dump(exclude_none=True)

    @router.post("/save")
    def save_lights(upload: Upload) -> Response:
        headers = {"content-disposition": 'attachment; filename="lights.yaml"'}
        return Response(read_lights_file(upload).format_yaml(), headers=headers, media_type="application/yaml")

    @router.post("/views")
    def download_views(upload: Upload) -> FileResponse:
        config, directory = read_lights_file(upload), upload.with_name("views")
        with lock:
            images = get_relighter()(get_relighter().build_lights(config), config.sun, ambient=config.ambient)
        save_views(images, directory)
        shutil.rmtree(directory / ".helios")  # the records of provenance
        return FileResponse(shutil.make_archive(str(directory), "zip", directory), filename="views.zip")

    return router
