"""Solar altitude from a time and a location."""

import warnings
from datetime import UTC, datetime

from helios.core.errors import HeliosError


def check_degrees(name: str, value: float, limit: int = 90) -> float:
    """Return `value`, or raise a `HeliosError` that names it `name` if it is outside ±`limit` degrees."""
    if not -limit <= value <= limit:  # NaN fails this too
        raise HeliosError(f"{name} must be between -{limit} and {limit} degrees, not {value}")
    return value


def parse_utc_time(time: datetime | str) -> datetime:
    """Convert a datetime or ISO 8601 string, which must have a time zone, to UTC."""
    if not isinstance(time, datetime):
        try:
            time = datetime.fromisoformat(time)
        except (ValueError, TypeError):
            raise HeliosError(f"{time!r} is not an ISO 8601 time, such as 2024-06-21T12:00+02:00") from None
    if time.utcoffset() is None:
        raise HeliosError(f"the time {time} has no time zone: add one, such as Z or +02:00")
    return time.astimezone(UTC)


def solar_altitude(time: datetime | str, latitude: float, longitude: float) -> float:
    """Return the sun's geometric altitude in degrees, -90..90. It is negative at night.

    Args:
        time: A datetime or an ISO 8601 string, with a time zone.
        latitude: Degrees north, -90..90.
        longitude: Degrees east, -180..180.
    """
    from pysolar.solar import get_altitude

    location = check_degrees("latitude", latitude), check_degrees("longitude", longitude, 180)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Leap seconds")  # a second moves the sun by 0.004°
        # pressure=0 disables refraction, which would leave a gap of 0.6° at the horizon.
        return float(get_altitude(*location, parse_utc_time(time), pressure=0))
