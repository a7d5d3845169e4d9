"""One module for each scene format, and `load_scene`, which detects the format."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from helios.core.errors import HeliosError, require_extra
from helios.scenes.scene import Scene

with require_extra("lights"):
    from helios.scenes.assembly import assemble_scene
    from helios.scenes.capture import Capture, SceneSettings
    from helios.scenes.formats import colmap, kitti, nerfstudio, nuscenes, rgbd, scannet, tum
    from helios.scenes.formats.scene_file import SCENE_NAME, YAML_SUFFIXES, read_scene_file

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "example"
FORMATS = (rgbd, nuscenes, kitti, nerfstudio, colmap, scannet, tum)


def find_format(path: Path) -> ModuleType | None:
    return next((scene_format for scene_format in FORMATS if scene_format.is_match(path)), None)


def load_directory(path: Path, sample: str | None) -> Capture:
    if not (scene_format := find_format(path)):
        raise HeliosError(
            f"{path} is not a scene: expected a scene.yaml with views, or the layout of COLMAP, nerfstudio, ScanNet, "
            "TUM RGB-D, 7-Scenes, nuScenes or KITTI"
        )
    try:
        return scene_format.load(path, sample)
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise HeliosError(f"{path}: a field is missing or malformed: {error}") from error


def drop_none(**values: float | None) -> dict[str, float]:
    return {key: value for key, value in values.items() if value is not None}


def load_scene(
    path: str | Path,
    views: Sequence[str] = (),
    *,
    sample: str | None = None,
    depth_scale: float | None = None,
    scale: float | None = None,
    horizon: float | None = None,
    camera_height: float | None = None,
) -> Scene:
    """Load the views at `path`, build their geometry, and check that the two fit.

    Args:
        path: A scene file, a driving photo, a directory in one of `FORMATS`, or `example` for the bundled street.
        views: Glob patterns that select views by name. Default: all. The geometry does not depend on them.
        sample: The token of a nuScenes sample, or the id of a KITTI frame, if `path` has several.
        depth_scale: The units of a depth image in one meter. Default: the format's.
        scale: The meters in one unit of the scene. A format without a metric scale requires it.
        horizon: The row of a single photo's horizon. Default: the middle one.
        camera_height: The meters from the road to the camera of a single photo. Default: 1.4.
    """
    path = Path(path).expanduser()
    if path == Path("example") and not (find_format(path) or (path / SCENE_NAME).exists()):
        path = EXAMPLE_DIRECTORY
    if not path.exists():
        raise HeliosError(f"{path} does not exist")
    file, directory = read_scene_file(path), path if path.is_dir() else path.parent
    options = drop_none(depth_scale=depth_scale, scale=scale)
    photo_options = drop_none(horizon=horizon, camera_height=camera_height)
    if file.photo:
        if unused := options.keys() | (file.model_fields_set - {"photo"}):
            raise HeliosError(f"{min(unused)} does not apply to a single photo")
        return file.photo.model_copy(update=photo_options).load_scene(directory)
    if photo_options:
        raise HeliosError(f"{min(photo_options)} applies only to a single photo")
    SceneSettings.parse(options, "options")
    is_yaml = path.suffix.lower() in YAML_SUFFIXES
    capture = file.make_capture(directory) or load_directory(directory if is_yaml else path, sample)
    capture = capture.override_settings(**file.get_declared_settings(directory) | options)
    return assemble_scene(capture, [views] if isinstance(views, str) else views)
