"""The validation frames of a manifest, checked before evaluation starts."""

from dataclasses import dataclass
from pathlib import Path

from helios.core.errors import HeliosError, format_truncated_list
from helios.core.progress import track_progress
from helios.data.boxes import LabeledObject, load_objects
from helios.data.lighting import MAX_NIGHT_ALTITUDE, MIN_FULL_DAY_ALTITUDE
from helios.data.manifest import ManifestRow, read_manifest
from helios.data.masks import read_mask
from helios.media.images import load_image

MIN_FRAMES = 4  # two halves, each with a pair to compare


@dataclass
class DomainSplit:
    """The day or the night frames. `sizes` holds each image's upright (width, height)."""

    frames: list[ManifestRow]
    objects: list[list[LabeledObject] | None]
    sizes: dict[Path, tuple[int, int]]

    @property
    def sequences(self) -> list[str]:
        return [frame.sequence for frame in self.frames]


def load_split(frames: list[ManifestRow], lighting: str) -> DomainSplit:
    """Decode every image and mask of `frames`, and raise one `HeliosError` that lists the unusable ones."""
    sizes, errors = {}, []
    for frame in track_progress(frames, f"checking {lighting} frames", len(frames)):
        try:
            decoded = load_image(frame.image)
            size = sizes[frame.image] = decoded.oriented_rgb.size
            if frame.mask and decoded.orient_like_image(read_mask(frame.mask, frame.mask_classes)).size != size:
                errors.append(f"{frame.mask}: not the size of its frame")
        except HeliosError as error:
            errors.append(str(error))
    if errors:
        raise HeliosError(f"cannot use {format_truncated_list(errors)}")
    return DomainSplit(frames, load_objects(frames), sizes)


def load_validation_splits(manifest: Path) -> dict[str, DomainSplit]:
    """Return the `day` and `night` frames of the val split. Twilight is neither a source nor a target."""
    frames = [frame for frame in read_manifest(manifest) if frame.split == "val"]
    domains = {
        "day": [frame for frame in frames if frame.altitude >= MIN_FULL_DAY_ALTITUDE],
        "night": [frame for frame in frames if frame.altitude < MAX_NIGHT_ALTITUDE],
    }
    for lighting, rows in domains.items():
        if len(rows) < MIN_FRAMES:
            raise HeliosError(
                f"{manifest} holds out {len(rows)} {lighting} frames, and evaluation needs at least {MIN_FRAMES}. "
                "Import with --split val to hold out every frame"
            )
    if len({frame.mask_classes for frame in frames if frame.mask}) > 1:
        raise HeliosError(f"the masks of {manifest} must all have the same mask_classes")
    return {lighting: load_split(rows, lighting) for lighting, rows in domains.items()}
