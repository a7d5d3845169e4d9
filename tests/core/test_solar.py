from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from helios import HeliosError, solar_altitude


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("time", "latitude", "longitude", "pvlib"),
    [
        ("2024-06-21T14:00+02:00", 48.8566, 2.3522, 64.5363),
        ("2018-08-01T23:55Z", 42.3368, -71.0579, 0.6177),
        ("2018-11-14T11:10Z", 1.2882, 103.7848, -5.3253),
        ("2023-12-21T11:00Z", 78.2232, 15.6267, -11.6644),
        ("2024-03-20T18:30Z", -16.8, 179.99, 5.3636),
        ("2027-01-01T14:00Z", -33.8688, 151.2093, -33.1432),
    ],
)
def test_solar_altitude_matches_pvlib(time, latitude, longitude, pvlib):
    assert solar_altitude(time, latitude, longitude) == pytest.approx(pvlib, abs=0.02)


def test_solar_altitude_is_continuous_at_the_horizon():
    start = datetime(2018, 8, 1, 23, 50, tzinfo=UTC)
    altitudes = [solar_altitude(start + timedelta(minutes=minute), 42.3, -71.1) for minute in range(20)]
    assert altitudes[0] > 0 > -1 > altitudes[-1]
    assert np.abs(np.diff(altitudes)).max() < 0.2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((datetime(2024, 1, 1), 0, 0), "no time zone"),
        (("01/02/2024", 0, 0), "ISO 8601"),
        (("2024-01-01T00:00Z", 95, 0), "latitude"),
        (("2024-01-01T00:00Z", 0, float("nan")), "longitude"),
    ],
)
def test_solar_altitude_names_invalid_input(arguments, cause):
    with pytest.raises(HeliosError, match=cause):
        solar_altitude(*arguments)
