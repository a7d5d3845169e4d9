"""Time-of-day classes, and altitude estimates for frames that have only a class."""

import hashlib

import numpy as np
from PIL import Image

MAX_NIGHT_ALTITUDE, MIN_DAY_ALTITUDE = -10.0, 4.0  # twilight lies between
MIN_FULL_DAY_ALTITUDE = 10.0
TIME_OF_DAY_TO_BDD = {"day": "daytime", "dusk": "dawn/dusk", "night": "night"}
TIME_OF_DAY_FROM_BDD = {bdd_name: name for name, bdd_name in TIME_OF_DAY_TO_BDD.items()}
TIME_OF_DAY_KEYS = {"timeofday", "time_of_day"}  # in label files and manifests


def classify_altitude(altitude: float) -> str:
    """Return `day`, `dusk` or `night` for a solar altitude in degrees."""
    return "night" if altitude < MAX_NIGHT_ALTITUDE else "dusk" if altitude < MIN_DAY_ALTITUDE else "day"


def measure_brightness(image: Image.Image) -> tuple[float, float]:
    """Return the mean of an RGB `image` and the mean of its top quarter, both in 0..1."""
    pixels = np.asarray(image.resize((64, 36), Image.Resampling.BOX)) / 255
    return float(pixels.mean()), float(pixels[:9].mean())


def estimate_time_of_day(image: Image.Image) -> str:
    """Return `day`, `dusk` or `night` from the brightness of an RGB `image`."""
    mean, top = measure_brightness(image)
    return "night" if mean + top < 0.58 else "dusk" if mean < 0.23 else "day"


def hash_to_unit_interval(text: str) -> float:
    """Return a deterministic, uniformly distributed hash of `text` in 0..1."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:6]) / 2**48


def estimate_altitude(time_of_day: str | None, image: Image.Image, name: str) -> float:
    """Return a plausible altitude in degrees for an RGB `image` whose `time_of_day` is given or else estimated.

    Twilight frames are ordered by sky brightness. Other frames are spread over their class's range by a hash of `name`.
    """
    time_of_day = time_of_day or estimate_time_of_day(image)
    pixels = np.asarray(image.resize((32, 18), Image.Resampling.BOX)) / 255
    top = pixels[:6].reshape(-1, 3)
    top = top[top.mean(1).argsort()]
    sky, (red, green, blue) = top[-48:].mean(), np.median(top[-96:], axis=0)
    dark_ground = pixels[9:].mean() < 0.19
    blue_sky = blue > 0.15 and blue > 1.4 * red and blue > 1.1 * green
    if (time_of_day == "dusk" and dark_ground) or (time_of_day == "night" and blue_sky):
        return float(np.interp(sky, [0.1, 0.4, 0.9], [MAX_NIGHT_ALTITUDE, -4, MIN_DAY_ALTITUDE - 0.1]))
    low, high = {
        "day": (MIN_FULL_DAY_ALTITUDE, 50),
        "dusk": (MIN_DAY_ALTITUDE, MIN_FULL_DAY_ALTITUDE - 0.1),
        "night": (-30, -12),
    }[time_of_day]
    return low + (high - low) * hash_to_unit_interval(name)
