"""One importer for each dataset layout. Each yields an `ImportedFrame` or a `SkippedFrame` for every frame."""

from collections.abc import Callable

from helios.data.importers.base import ImportOptions, ImportResults
from helios.data.importers.bdd100k import read_bdd100k, read_bdd100k_gps
from helios.data.importers.detected import read_detected_dataset
from helios.data.importers.exif import read_exif
from helios.data.importers.nuscenes import read_nuscenes
from helios.data.importers.pandaset import read_pandaset
from helios.data.importers.plain import read_csv, read_directories
from helios.data.importers.waymo import read_waymo

IMPORTERS: dict[str, Callable[[ImportOptions], ImportResults]] = {
    "dataset": read_detected_dataset,
    "bdd100k": read_bdd100k,
    "bdd100k-gps": read_bdd100k_gps,
    "nuscenes": read_nuscenes,
    "waymo": read_waymo,
    "pandaset": read_pandaset,
    "exif": read_exif,
    "folders": read_directories,
    "csv": read_csv,
}
