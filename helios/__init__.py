"""Relight driving images from midnight to noon."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from helios.core.errors import HeliosError

if TYPE_CHECKING:
    from helios.albedo_editing import recolour
    from helios.batch.api import relight_files
    from helios.camera import LowLightCamera
    from helios.core.solar import solar_altitude
    from helios.multiview.outputs import save_views
    from helios.multiview.scene_relighter import SceneRelighter as SceneRelighter
    from helios.relighter import Relighter
    from helios.scenes.formats import load_scene as load_scene
    from helios.scenes.lights import AreaLight, PointLight, SpotLight
    from helios.scenes.lights_file import load_lights
    from helios.visualization import contact_sheet, write_sweep

__all__ = [  # without the names that need the `lights` extra, so that `import *` works in every installation
    "AreaLight",
    "HeliosError",
    "LowLightCamera",
    "PointLight",
    "Relighter",
    "SpotLight",
    "contact_sheet",
    "load_lights",
    "recolour",
    "relight_files",
    "save_views",
    "solar_altitude",
    "write_sweep",
]

_MODULES = {
    "AreaLight": "helios.scenes.lights",
    "LowLightCamera": "helios.camera",
    "PointLight": "helios.scenes.lights",
    "Relighter": "helios.relighter",
    "SceneRelighter": "helios.multiview.scene_relighter",
    "SpotLight": "helios.scenes.lights",
    "contact_sheet": "helios.visualization",
    "load_lights": "helios.scenes.lights_file",
    "load_scene": "helios.scenes.formats",
    "recolour": "helios.albedo_editing",
    "relight_files": "helios.batch.api",
    "save_views": "helios.multiview.outputs",
    "solar_altitude": "helios.core.solar",
    "write_sweep": "helios.visualization",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'helios' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
