"""Relight driving images from midnight to noon."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from helios.core.errors import HeliosError, require_extra

if TYPE_CHECKING:
    from helios.albedo_editing import recolour
    from helios.batch.api import relight_files
    from helios.camera import LowLightCamera
    from helios.core.solar import solar_altitude
    from helios.methods.objects.boxes import ObjectBox
    from helios.multiview.outputs import save_views
    from helios.multiview.scene_relighter import SceneRelighter
    from helios.relighter import Relighter
    from helios.scenes.formats import load_scene
    from helios.scenes.lights import AreaLight, PointLight, SpotLight
    from helios.scenes.lights_file import load_lights
    from helios.visualization import contact_sheet, write_sweep

__all__ = [
    "AreaLight",
    "HeliosError",
    "LowLightCamera",
    "ObjectBox",
    "PointLight",
    "Relighter",
    "SceneRelighter",
    "SpotLight",
    "contact_sheet",
    "load_lights",
    "load_scene",
    "recolour",
    "relight_files",
    "save_views",
    "solar_altitude",
    "write_sweep",
]

_MODULES = {
    "AreaLight": "helios.scenes.lights",
    "LowLightCamera": "helios.camera",
    "ObjectBox": "helios.methods.objects.boxes",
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
_EXTRAS = {"SceneRelighter": "lights", "load_scene": "lights"}


def _raise_error(message: str, /, *args: Any, **kwargs: Any) -> None:
    raise HeliosError(message)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'helios' has no attribute {name!r}")
    if name not in _EXTRAS:
        return getattr(import_module(_MODULES[name]), name)
    try:
        with require_extra(_EXTRAS[name]):
            return getattr(import_module(_MODULES[name]), name)
    except HeliosError as error:  # deferred to the call, so that `import *` and `help` work without the extra
        return partial(_raise_error, f"{name}(): {error}")


def __dir__() -> list[str]:
    return __all__
