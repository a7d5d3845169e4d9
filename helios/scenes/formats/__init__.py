"""One module for each scene format, and `load_scene`, which detects the format."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from helios.core.errors import HeliosError, require_extra
from helios.scenes.formats.base import LoadOptions
from helios.scenes.scene import Scene

with require_extra("lights"):
    from helios.scenes.formats import kitti, mesh, nuscenes, rgbd

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "example"
FORMATS = (mesh, rgbd, nuscenes, kitti)


def find_format(path: Path) -> ModuleType | None:
    return next((scene_format for scene_format in FORMATS if scene_format.is_match(path)), None)


def load_scene(
    path: str | Path, views: Sequence[str] = (), *, sample: str | None = None, depth_scale: float = 1000
) -> Scene:
    """Load the views at `path`, and build their geometry.

    Args:
        path: A scene file, a directory in one of `FORMATS`, or `example` for the bundled street.
        views: Glob patterns that select views by name. Default: all. The geometry does not depend on them.
        sample: The token of a nuScenes sample, or the id of a KITTI frame, if `path` has several.
        depth_scale: The units of a depth image in one meter.
    """
    if (path := Path(path).expanduser()) == Path("example") and not find_format(path):
        path = EXAMPLE_DIRECTORY
    if not path.exists():
        raise HeliosError(f"{path} does not exist")
    if not (scene_format := find_format(path)):
        raise HeliosError(f"{path} is not a scene: expected a scene.yaml, or the layout of 7-Scenes, nuScenes or KITTI")
    try:
        return scene_format.load(path, LoadOptions([views] if isinstance(views, str) else views, sample, depth_scale))
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise HeliosError(f"{path}: a field is missing or malformed: {error}") from error
