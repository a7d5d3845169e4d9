"""Validation of a dataset's timestamps against the brightness of its images."""

from contextlib import suppress

import numpy as np

from helios.core.errors import HeliosError
from helios.data.importers.base import GeoTimestamp, ImportedFrame
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_FULL_DAY_ALTITUDE, measure_brightness
from helios.media.images import load_image

SAMPLE_SIZE, MIN_CONTRADICTIONS = 100, 4  # frames
MAX_DARK, MIN_BRIGHT = 0.2, 0.35  # mean brightness of the top quarter, in 0..1
MAX_CONTRADICTION_FRACTION = 0.25  # the fraction of frames that may be in tunnels or under floodlights
HOUR_OFFSETS = np.arange(-12, 12)


def validate_timestamps(frames: list[ImportedFrame]) -> None:
    """Raise `HeliosError`, with the likely UTC offset, if many `frames` are dark by day or bright by night."""
    timed = [(frame.image, frame.lighting) for frame in frames if isinstance(frame.lighting, GeoTimestamp)]
    timestamps, sky_brightness = [], []
    for index in np.random.default_rng(0).permutation(len(timed))[:SAMPLE_SIZE]:
        with suppress(HeliosError):
            sky_brightness.append(measure_brightness(load_image(timed[index][0]).oriented_rgb)[1])
            timestamps.append(timed[index][1])
    dark, bright = np.less(sky_brightness, MAX_DARK), np.greater(sky_brightness, MIN_BRIGHT)

    def count_contradictions(
        hours: float, day: float = MIN_FULL_DAY_ALTITUDE, night: float = MAX_NIGHT_ALTITUDE
    ) -> int:
        altitudes = np.array([timestamp.compute_altitude(hours) for timestamp in timestamps])
        return int((dark & (altitudes > day) | bright & (altitudes < night)).sum())

    contradiction_count = count_contradictions(0)
    if contradiction_count < MIN_CONTRADICTIONS or contradiction_count <= MAX_CONTRADICTION_FRACTION * len(timestamps):
        return
    counts = np.array([count_contradictions(hours, 0, 0) for hours in HOUR_OFFSETS.tolist()])
    best_offsets = HOUR_OFFSETS[counts == counts.min()].tolist()
    zone_offset = round(float(np.median([timestamp.longitude for timestamp in timestamps])) / 15)
    if counts.min() > MAX_CONTRADICTION_FRACTION * len(timestamps):
        cause = "No one shift of the clock explains it: check the dates, the units and the longitude's sign"
    elif near := [hours for hours in best_offsets if abs(hours + zone_offset) <= 1]:
        shift = min(near, key=lambda hours: abs(hours + zone_offset))
        cause = f"Local time was probably taken for UTC: they agree if the times are moved by about {shift:+} hours"
    else:
        cause = f"The clock's zone is probably wrong: they agree if the times are moved by any of {best_offsets} hours"
    raise HeliosError(
        f"{contradiction_count} of {len(timestamps)} frames are dark by day or bright by night. {cause}. "
        "If the times are right, pass --trust-clock"
    )
