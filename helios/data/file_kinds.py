"""Recognition of the files that no format describes, but that are known to hold no camera pixels."""

import re
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

HEAD_SIZE = 65_536  # bytes
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
# Point clouds, meshes, optical flow, disparity, GPS tracks and sound.
SENSOR_FILE = re.compile(r".*\.(pcd(\.bin)?|ply|la[sz]|label|flo|pfm|fit|ubx|wav|flac)")
# Formats that can hold anything are trusted only in a directory that is named after such data.
GENERIC_SENSOR_FILE = re.compile(
    r"(.*/)?[^/]*(lidar|velodyne|ouster|hesai|livox|radar|point|cloud|scans|sweeps|voxel|sparse|panoptic|annotation"
    r"|label|calib|pose)[^/]*/.*\.(bin|mat|pkl(\.gz)?)"
)
MIN_IMAGE_SIDE = 16  # pixels; smaller arrays are poses or calibration


def is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return not CONTROL_BYTE.search(file.read(HEAD_SIZE))


def may_be_image(array: np.ndarray) -> bool:
    """Return whether `array` has the shape of color images, with the channels first or last, or of encoded bytes."""
    if array.ndim < 3:
        return array.dtype.kind == "S" or (array.dtype == np.uint8 and array.ndim == 1 and array.size > 1024)
    first, middle, last = array.shape[-3:]
    channel_counts = (3, 4) if array.dtype == np.uint8 else (3,)
    return any(
        channels in channel_counts and min(middle, side) >= MIN_IMAGE_SIDE
        for channels, side in ((first, last), (last, first))
    )


def is_sensor_data(path: Path, root: Path) -> bool:
    """Return whether `path`, in the dataset at `root`, holds measurements or labels in a known binary format."""
    name = path.relative_to(root).as_posix().lower()
    with suppress(ValueError, EOFError, BadZipFile):  # pickled objects, or not NumPy's format
        if name.endswith(".npy"):
            return not may_be_image(np.load(path, mmap_mode="r"))
        if name.endswith(".npz"):
            with path.open("rb") as file:
                return not any(may_be_image(np.asarray(array)) for array in np.lib.npyio.NpzFile(file).values())
    return bool(SENSOR_FILE.fullmatch(name) or GENERIC_SENSOR_FILE.fullmatch(name))
