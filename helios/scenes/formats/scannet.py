"""ScanNet's export: `color/N.jpg`, `depth/N.png`, `pose/N.txt` and `intrinsic/`. z is up."""

from pathlib import Path

from helios.core.errors import prefix_errors
from helios.scenes.capture import CalibratedImage, Capture, Frame, SceneSettings, Size
from helios.scenes.formats.base import find_image, load_matrix, read_lines


def is_match(path: Path) -> bool:
    return (path / "color").is_dir() and any(path.glob("pose/[!.]*.txt"))


def load_calibration(directory: Path, sensor: str) -> tuple[object, Size | None]:
    """Return the intrinsics of `sensor`, and the size that the scan's `sceneXXXX_XX.txt` states for them."""
    intrinsics = load_matrix(directory / "intrinsic" / f"intrinsic_{sensor}.txt")[:3, :3]
    for path in directory.glob("scene????_??.txt"):
        values = {key.strip(): value for key, _, value in (line.partition("=") for line in read_lines(path))}
        with prefix_errors(path):
            return intrinsics, (int(values[f"{sensor}Width"]), int(values[f"{sensor}Height"]))
    return intrinsics, None


def load(path: Path, sample: str | None) -> Capture:
    names = sorted((file.stem for file in path.glob("color/[!.]*.[jp][pn]g")), key=lambda name: (len(name), name))
    color = load_calibration(path, "color")
    depth = load_calibration(path, "depth") if (path / "depth").is_dir() else None
    frames = [
        Frame(
            name,
            load_matrix(path / "pose" / f"{name}.txt"),
            CalibratedImage(find_image(path / "color", name), *color),
            CalibratedImage(path / "depth" / f"{name}.png", *depth) if depth else None,
        )
        for name in names
    ]
    return Capture(frames, SceneSettings(mesh=min(path.glob("[!.]*_vh_clean_2.ply"), default=None), sky=False))
