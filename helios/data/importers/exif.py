"""Photos that carry their own time and location. A UTC date is a sequence."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from helios.core.errors import HeliosError
from helios.data.importers.base import GeoTimestamp, ImportedFrame, ImportOptions, ImportResults, SkippedFrame
from helios.data.importers.parsing import has_gps_fix, list_directory
from helios.media.images import is_image, open_image

Tags = dict[int, Any]
TAG_ERRORS = (KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError)


def parse_time_zone(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "%z").tzinfo if name[:1] in "+-" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise HeliosError(f"{name!r} is not a time zone, such as Europe/Paris or +02:00") from None


def parse_sexagesimal(parts: tuple[float, ...]) -> float:
    return sum(float(part) / 60**index for index, part in enumerate(parts))


def parse_location(gps: Tags) -> tuple[float, float] | None:
    with suppress(*TAG_ERRORS):
        latitude = parse_sexagesimal(gps[GPS.GPSLatitude]) * {"N": 1, "S": -1}[gps[GPS.GPSLatitudeRef][0]]
        longitude = parse_sexagesimal(gps[GPS.GPSLongitude]) * {"E": 1, "W": -1}[gps[GPS.GPSLongitudeRef][0]]
        if has_gps_fix(latitude, longitude) and abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    return None


def parse_time(camera: Tags, gps: Tags, zone: tzinfo | None) -> datetime | None:
    """The camera's time with its own offset; or else the GPS date and time; or else the camera's time in `zone`."""

    def parse_local_time() -> datetime:
        return datetime.strptime(camera[Tag.DateTimeOriginal].strip("\0 "), "%Y:%m:%d %H:%M:%S")

    with suppress(*TAG_ERRORS):
        offset = datetime.strptime(camera[Tag.OffsetTimeOriginal].strip("\0 "), "%z")
        return parse_local_time().replace(tzinfo=offset.tzinfo)
    with suppress(*TAG_ERRORS):
        date = datetime.strptime(gps[GPS.GPSDateStamp].strip("\0 "), "%Y:%m:%d").replace(tzinfo=UTC)
        return date + timedelta(hours=parse_sexagesimal(gps[GPS.GPSTimeStamp]))
    with suppress(*TAG_ERRORS):
        return parse_local_time().replace(tzinfo=zone) if zone else None
    return None


def read_exif(options: ImportOptions) -> ImportResults:
    zone = parse_time_zone(options.zone) if options.zone else None
    for file in filter(is_image, list_directory(options.source)):
        try:
            with open_image(file) as image:
                camera, gps = (image.getexif().get_ifd(group) for group in (IFD.Exif, IFD.GPSInfo))
        except HeliosError as error:
            yield SkippedFrame("unreadable image", str(error))
            continue
        if not (location := parse_location(gps)):
            yield SkippedFrame("no GPS position", str(file))
        elif not (time := parse_time(camera, gps, zone)):
            yield SkippedFrame("no time zone; give --zone" if Tag.DateTimeOriginal in camera else "no time", str(file))
        else:
            time = time.astimezone(UTC)
            yield ImportedFrame(file, GeoTimestamp(time, *location), f"day-{time.date()}")
