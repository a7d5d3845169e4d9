"""Relighting as an augmentation: `helios.transforms.torchvision` and `helios.transforms.albumentations`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from helios.camera import resolve_camera
from helios.core.errors import HeliosError
from helios.core.solar import check_degrees
from helios.methods.objects.boxes import ObjectBox
from helios.methods.objects.categories import check_class_map, list_missing_classes
from helios.relighter import ARGUMENT_TYPES, Relighter
from helios.runtime.arguments import check_fraction
from helios.runtime.signatures import BOOLEAN, NUMBER, ArgumentType, check_arguments, is_numeric

NIGHT_ALTITUDES = (-25.0, -8.0)
MAX_OVERSHOOT = 0.5  # bicubic resizing stays within it, and normalized images do not

get_cached_relighter = cache(Relighter)  # each process loads a model once, so a transform pickles without one


type Bounds = float | tuple[float, float]  # one value, or a range to draw from
type ClassNames = Sequence[str] | Mapping[int, str]  # by label

BOUNDS = ArgumentType("one number or a range of two", is_numeric)
CLASS_NAMES = ArgumentType("a list or a dict of names", lambda value: isinstance(value, list | tuple | Mapping))
check_transform_arguments = check_arguments(
    ARGUMENT_TYPES | {"sun": BOUNDS, "lights": BOUNDS, "p": NUMBER, "bgr": BOOLEAN, "classes": CLASS_NAMES.allow_none()}
)


@dataclass(frozen=True)
class RandomRelightConfig:
    """The settings that both transforms share. `options` are the relighter's arguments that are not drawn."""

    sun: tuple[float, float]
    lights: tuple[float, float]
    model: str | Path
    device: str
    bgr: bool
    objects: bool | str | Path | None
    classes: dict[int, str]
    options: dict[str, Any]

    @classmethod
    def from_arguments(
        cls,
        sun: Bounds,
        p: float,
        lights: Bounds,
        model: str | Path,
        device: str,
        bgr: bool,
        objects: bool | str | Path | None,
        classes: ClassNames | None,
        **options: Any,
    ) -> Self:
        """Raise `HeliosError` for an invalid argument. A reference is measured here, once."""
        check_fraction("p", p)
        check_fraction("variety", options["variety"] or 0)
        options["camera"] = resolve_camera(options["camera"])
        ranges = parse_bounds("sun", sun, check_degrees), parse_bounds("lights", lights, check_fraction)
        if options["reference"] is not None:
            light = get_cached_relighter(model, "cpu", objects).measure_light(options["reference"])
            options["reference"] = light.resolve_time_of_day(ranges[0])
        options["class_map"] = check_class_map(options["class_map"] or {})
        names = dict(classes if isinstance(classes, Mapping) else enumerate(classes or ()))
        return cls(*ranges, model, device, bgr, objects, names, options)

    def name_boxes(self, corners: Iterable[Any], labels: Sequence[Any]) -> list[ObjectBox] | None:
        """Return a sample's boxes, in pixels, or None if its `labels` are numbers that `classes` does not name."""
        if not self.classes and not (len(labels) and all(isinstance(label, str) for label in labels)):
            return None
        if unknown := [label for label in labels if not isinstance(label, str) and label not in self.classes]:
            raise HeliosError(f"RandomRelight: classes has no name for the label {unknown[0]}")
        return [ObjectBox(self.classes.get(label, label), *box) for label, box in zip(labels, corners, strict=True)]

    def draw_params(self, random: Callable[[], float]) -> dict[str, Any]:
        """Return the arguments of one call. `random` returns uniform values in 0..1."""
        altitude, lights = (low + (high - low) * random() for low, high in (self.sun, self.lights))
        return {"altitude": altitude, "lights": lights, "sequence": str(random())}

    def relight(self, image: Any, params: dict[str, Any]) -> Any:
        """Relight an array (..., H, W, 3) or a tensor (..., 3, H, W), with any leading dimensions.

        The `boxes` in `params` apply to a single image. The bundled detector serves any other.
        """
        relighter = get_cached_relighter(self.model, self.device, self.objects)
        batch: Any = image.reshape(-1, *image.shape[-3:]) if image.ndim > 4 else image
        if "float" in str(batch.dtype) and batch.min() > -MAX_OVERSHOOT and batch.max() < 1 + MAX_OVERSHOOT:
            batch = batch.clip(0, 1)
        options = self.options | {"lights": params["lights"], "sequence": params["sequence"]}
        if relighter.object_stage and params["boxes"] is not None and image.ndim == 3:
            missing = list_missing_classes(self.classes.values(), options["class_map"]) if self.classes else []
            options |= {"boxes": params["boxes"], "detect": missing}
        relit = relighter(self.reorder_channels(batch), params["altitude"], **options)
        return self.reorder_channels(relit).reshape(image.shape)

    def reorder_channels(self, pixels: Any) -> Any:
        if not self.bgr:
            return pixels
        return np.ascontiguousarray(pixels[..., ::-1]) if isinstance(pixels, np.ndarray) else pixels.flip(-3)


def parse_bounds(name: str, value: Bounds, check: Callable[[str, float], float]) -> tuple[float, float]:
    """Return the argument `name` as a range, whose ends pass `check`."""
    bounds = np.ravel(value).tolist()
    if len(bounds) not in (1, 2) or not all(isinstance(bound, int | float) for bound in bounds):
        raise HeliosError(f"{name} must be one number or a range of two, not {value!r}")
    return check(name, bounds[0]), check(name, bounds[-1])
