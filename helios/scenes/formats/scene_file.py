"""A scene file: YAML with posed `views` and a mesh, or with the settings of the scene in its directory."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AllowInfNan, Field, PositiveInt

from helios.core.config import BaseConfig
from helios.core.errors import prefix_errors
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings
from helios.scenes.distortion import Distortion

SCENE_NAME = "scene.yaml"


class ViewConfig(BaseConfig):
    image: Path
    name: Annotated[str, Field(pattern=r"^\w[\w. +-]*$")] | None = None
    intrinsics: list[list[float]]
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    distortion: Annotated[tuple[float, ...], Field(max_length=8)] = ()
    camera_to_world: list[list[Annotated[float, AllowInfNan()]]]

    def make_frame(self, directory: Path) -> Frame:
        name, distortion = self.name or self.image.stem, Distortion(*self.distortion)  # type: ignore[arg-type]
        with prefix_errors(f"view {name}"):
            pose = np.array(self.camera_to_world)
        return Frame(name, pose, CalibratedImage(directory / self.image, self.intrinsics, self.image_size, distortion))


class SceneFile(SceneSettings):
    views: Annotated[list[ViewConfig], Field(min_length=1)] | None = None

    def get_declared_settings(self, directory: Path) -> dict[str, Any]:
        """Return the settings that the file in `directory` states."""
        values = self.model_dump(include=set(SceneSettings.model_fields), exclude_unset=True)
        return values | ({"mesh": directory / self.mesh} if self.mesh else {})

    def make_capture(self, directory: Path) -> Capture | None:
        return Capture([view.make_frame(directory) for view in self.views]) if self.views else None


def find_scene_file(path: Path) -> Path | None:
    """Return `path` if it is a YAML file, or else the `scene.yaml` in it or beside it."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return path
    candidate = (path if path.is_dir() else path.parent) / SCENE_NAME
    return candidate if candidate.exists() else None
