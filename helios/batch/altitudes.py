"""The solar altitudes that `--sun` and `--time` request."""

from typing import NamedTuple, Self

from helios.core.errors import HeliosError
from helios.core.solar import check_degrees, solar_altitude
from helios.data.lighting import hash_to_unit_interval

type Numbers = float | tuple[float, float] | str


class AltitudeRange(NamedTuple):
    """A range in degrees, or one altitude if both ends are equal."""

    first: float
    last: float

    @property
    def name(self) -> str:
        return f"sun{self.first:+g}" + (f"..{self.last:+g}" if self.last != self.first else "")

    def interpolate(self, fraction: float) -> float:
        return self.first + fraction * (self.last - self.first)

    def sample(self, seed: int, key: str) -> Self:
        """Return one altitude from this range, which depends only on `seed` and `key`."""
        if self.first == self.last:
            return self
        altitude = round(self.interpolate(hash_to_unit_interval(f"sun {seed} {key}")), 2)
        return self._replace(first=altitude, last=altitude)


def parse_numbers(value: Numbers, separator: str, message: str, counts: tuple[int, ...]) -> list[float]:
    parts = value if isinstance(value, tuple) else str(value).replace("−", "-").split(separator)
    try:
        numbers = [float(part) for part in parts]
    except ValueError:
        numbers = []
    if len(numbers) not in counts:
        raise HeliosError(message)
    return numbers


def parse_altitude_ranges(sun: Numbers | None, time: str | None, location: Numbers | None) -> list[AltitudeRange]:
    """Return the distinct ranges in `sun`, or the altitude at the ISO 8601 `time` and (latitude, longitude)."""
    if sun is None and time is not None and location is not None:
        message = f"--at takes LAT,LON, such as 48.86,2.35, not {location!r}"
        sun = round(solar_altitude(time, *parse_numbers(location, ",", message, (2,))), 2)
    elif sun is None or time is not None or location is not None:
        raise HeliosError("give either --sun, or --time with --at")
    message = f"--sun takes degrees, such as -12, a list, such as -20,-5, or a range, such as -20..-5, not {sun!r}"
    bounds = [
        parse_numbers(part, "..", message, (1, 2)) for part in (sun.split(",") if isinstance(sun, str) else [sun])
    ]
    ranges = (AltitudeRange(check_degrees("--sun", ends[0]), check_degrees("--sun", ends[-1])) for ends in bounds)
    return list(dict.fromkeys(ranges))
