"""The options of `helios-relight` and `relight_files`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from helios.camera import LowLightCamera
from helios.core.config import BaseConfig


class BatchOptions(BaseConfig):
    """Each field is the option of `helios-relight` with its name. docs/datasets.md describes them."""

    sun: float | tuple[float, float] | str | None = None  # degrees, a range to draw from, or the text of --sun
    time: str | None = None
    at: tuple[float, float] | str | None = None
    per_frame: bool = False
    ramp: bool = False
    only: Literal["day", "dusk", "night"] | None = None
    labels: Sequence[str] = ()
    frames: Sequence[str] = ()
    label_edits: Literal["flag", "ignore", "none"] = "flag"
    combine: bool = False
    all_splits: bool = False
    prune: bool = False
    lights: float = Field(1.0, ge=0, le=1)
    headlamps: bool | None = None  # None: on, except for a rig's side and rear cameras
    variety: float | None = Field(None, ge=0, le=1)  # None: an output directory's own, or else 1 for datasets
    reference: Path | None = None
    camera: bool | LowLightCamera = False
    objects: str | Path | None = None  # "bundled", "none" or a run; None: the model's own setting
    detector: str = "bundled"
    classes: Sequence[str] = ()  # the detector's
    class_map: dict[str, str] = Field(default_factory=dict)
    keep: Path | None = None
    steady: float | None = Field(None, ge=0, le=1)  # None: 1 for videos and 0 for stills
    model: str | Path = "bundled"
    device: str | None = None
    steps: int | None = None
    seed: int = Field(0, ge=0, lt=2**63)
