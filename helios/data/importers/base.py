"""The options and result types that all importers share."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from helios.core.solar import check_degrees, solar_altitude


@dataclass(frozen=True)
class ImportOptions:
    source: Path
    extraction_directory: Path  # a directory for frames that the dataset does not store as files
    all_cameras: bool = False
    zone: str | None = None


@dataclass(frozen=True, slots=True)
class GeoTimestamp:
    time: datetime  # in UTC
    latitude: float
    longitude: float
    source: str = "time-and-place"

    def __post_init__(self) -> None:
        check_degrees("latitude", self.latitude)
        check_degrees("longitude", self.longitude, 180)

    def compute_altitude(self, offset_hours: float = 0) -> float:
        return solar_altitude(self.time + timedelta(hours=offset_hours), self.latitude, self.longitude)


@dataclass(frozen=True, slots=True)
class ImportedFrame:
    image: Path
    lighting: GeoTimestamp | str | None  # without a timestamp, "day", "dusk" or "night"; None to go by brightness
    sequence: str
    labels: Path | None = None
    class_names: Path | None = None


@dataclass(frozen=True)
class SkippedFrame:
    reason: str
    example: str


ImportResults = Iterator[ImportedFrame | SkippedFrame]
