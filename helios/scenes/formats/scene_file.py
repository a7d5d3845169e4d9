"""A scene file: YAML with posed `views` and a mesh, one `photo`, or the settings of the scene in its directory."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AllowInfNan, Field, PositiveInt

from helios.core.config import BaseConfig
from helios.core.errors import prefix_errors
from helios.media.images import is_image, load_image
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings
from helios.scenes.distortion import Distortion
from helios.scenes.photo import CAMERA_HEIGHT, FIELD_OF_VIEW, Box, make_photo_camera, make_photo_scene
from helios.scenes.scene import Scene, View

SCENE_NAME = "scene.yaml"
YAML_SUFFIXES = (".yaml", ".yml")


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


class PhotoConfig(BaseConfig):
    image: Path
    horizon: float | None = None
    camera_height: float = CAMERA_HEIGHT
    field_of_view: float = FIELD_OF_VIEW
    boxes: tuple[Box, ...] = ()

    def load_scene(self, directory: Path) -> Scene:
        image = load_image(directory / self.image).oriented_rgb
        camera = make_photo_camera(*image.size, self.horizon, self.camera_height, self.field_of_view)
        return make_photo_scene(View(self.image.stem, np.asarray(image), camera), self.boxes)


class SceneFile(SceneSettings):
    photo: PhotoConfig | None = None
    views: Annotated[list[ViewConfig], Field(min_length=1)] | None = None

    def get_declared_settings(self, directory: Path) -> dict[str, Any]:
        """Return the settings that the file in `directory` states."""
        values = self.model_dump(include=set(SceneSettings.model_fields), exclude_unset=True)
        return values | ({"mesh": directory / self.mesh} if self.mesh else {})

    def make_capture(self, directory: Path) -> Capture | None:
        return Capture([view.make_frame(directory) for view in self.views]) if self.views else None


def read_scene_file(path: Path) -> SceneFile:
    """Return the YAML file `path`, the file that would describe the photo `path`, or the directory's `scene.yaml`."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return SceneFile.load(path)
    if path.is_file() and is_image(path):
        return SceneFile(photo=PhotoConfig(image=Path(path.name)))
    file_path = (path if path.is_dir() else path.parent) / SCENE_NAME
    return SceneFile.load(file_path) if file_path.exists() else SceneFile()
