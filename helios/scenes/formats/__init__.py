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
    from helios.scenes.formats.scene_file import SceneFile, find_scene_file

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


def load_capture(path: Path, sample: str | None) -> Capture:
    """Return the capture at `path`, with the settings that its scene file declares."""
    if not (file_path := find_scene_file(path)):
        return load_directory(path, sample)
    file, directory = SceneFile.load(file_path), file_path.parent
    capture = file.make_capture(directory) or load_directory(directory if path == file_path else path, sample)
    return capture.override_settings(**file.get_declared_settings(directory))


def load_scene(
    path: str | Path,
    views: Sequence[str] = (),
    *,
    sample: str | None = None,
    depth_scale: float | None = None,
    scale: float | None = None,
) -> Scene:
    """Load the views at `path`, build their geometry, and check that the two fit.

    Args:
        path: A scene file, a directory in one of `FORMATS`, or `example` for the bundled street.
        views: Glob patterns that select views by name. Default: all. The geometry does not depend on them.
        sample: The token of a nuScenes sample, or the id of a KITTI frame, if `path` has several.
        depth_scale: The units of a depth image in one meter. Default: the format's.
        scale: The meters in one unit of the scene. A format without a metric scale requires it.
    """
    if (path := Path(path).expanduser()) == Path("example") and not (
        find_format(path) or (path / "scene.yaml").exists()
    ):
        path = EXAMPLE_DIRECTORY
    if not path.exists():
        raise HeliosError(f"{path} does not exist")
    overrides = {key: value for key, value in (("depth_scale", depth_scale), ("scale", scale)) if value is not None}
    SceneSettings.parse(overrides, "options")
    capture = load_capture(path, sample).override_settings(**overrides)
    return assemble_scene(capture, [views] if isinstance(views, str) else views)
