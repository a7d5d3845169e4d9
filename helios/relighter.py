"""The public API: argument validation, and the choice of a backend. torch is imported only when a call needs it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

import numpy as np
from PIL import Image

from helios.core.errors import HeliosError
from helios.core.files import hash_file
from helios.core.serialization import read_versioned_json
from helios.media.inputs import list_image_files, load_paths, restore_kept_pixels, to_keep_mask
from helios.methods.helios.variation import ReferenceLight, build_variation, read_descriptor_offsets
from helios.methods.objects.boxes import broadcast_boxes
from helios.methods.objects.categories import check_class_map
from helios.models.directory import CONFIG_NAME, DESCRIPTORS_NAME, WEIGHTS_NAME, resolve_model_directory
from helios.runtime.arguments import (
    Altitudes,
    Sequences,
    broadcast_altitudes,
    broadcast_sequences,
    check_fraction,
    check_lights,
    count_images,
)
from helios.runtime.finishing import FrameFinisher
from helios.runtime.graph_backend import load_graph_backend, to_uint8_batch
from helios.runtime.object_stage import ObjectStage, build_request
from helios.runtime.signatures import (
    BOOLEAN,
    IMAGES,
    INTEGER,
    NUMBER,
    ArgumentType,
    check_arguments,
    is_image_input,
    is_numeric,
)

if TYPE_CHECKING:
    import torch

    from helios.camera import LowLightCamera
    from helios.methods.helios.model import HeliosModel
    from helios.runtime.torch_backend import TorchBackend

Images = TypeVar("Images", bound="Image.Image | np.ndarray | torch.Tensor | list | tuple")

type ImagePath = str | os.PathLike[str]

_torch_load_lock = Lock()  # loading forks and restores torch's global generator


class RelightOptions(TypedDict, total=False):
    """The keyword arguments of `Relighter.__call__` and `Relighter.sweep`.

    Attributes:
        lights: Scales the artificial light that is added after sunset, 0..1. Default: 1.
        headlamps: Whether the road ahead is lit at night. Default: true.
        albedo: An edit of `Relighter.albedo(image)`.
        variety: From 0, the default, for the typical light, to 1, for that of a training frame that `seed` and
            `sequence` select. None is 1 if the model supports it, and otherwise 0.
        sequence: One name, or one for each image. Images with the same name share the draws of `variety` and `camera`.
        reference: An image whose light the requested time of day takes: an image, a path, or the result of
            `Relighter.measure_light`. From a directory, `seed` and `sequence` select one image.
        camera: A camera model to apply to the result, or true for the default one.
        keep: A mask of the upright image's size, white where nothing may change: a path, a PIL image, or an array or
            tensor (H, W).
        boxes: The image's objects, each a `helios.ObjectBox` or a tuple (category, left, top, right, bottom) in pixels
            of the upright image. A batch takes one list, or None, for each image.
        detect: The classes that the bundled detector adds, of vehicle, person, signal and sign; or true for all.
            Default: all for an image whose `boxes` is None, and otherwise none.
        class_map: The class of each category whose name does not say it, or `none`.
    """

    lights: float
    headlamps: bool
    albedo: Any
    variety: float | None
    sequence: Sequences
    reference: Any
    camera: LowLightCamera | bool | None
    keep: Any
    boxes: Any
    detect: bool | Iterable[str] | None
    class_map: Mapping[str, str] | None


def is_single_image(value: Any) -> bool:
    return is_image_input(value) and not isinstance(value, list | tuple)


def is_camera(value: Any) -> bool:
    from helios.camera import LowLightCamera

    return isinstance(value, LowLightCamera) or BOOLEAN.accepts(value)


REFERENCE = ArgumentType(
    "one image, a path or the result of measure_light",
    lambda value: isinstance(value, ReferenceLight) or is_single_image(value),
)
ARGUMENT_TYPES = {
    "model": ArgumentType("a name or a path", lambda value: isinstance(value, str | os.PathLike)),
    "device": ArgumentType(
        "a name or a torch.device", lambda value: isinstance(value, str | int) or hasattr(value, "type")
    ).allow_none(),
    "image": IMAGES,
    "sun": ArgumentType("a number of degrees, or one for each image", is_numeric),
    "altitudes": ArgumentType(
        "an iterable of degrees",
        lambda value: np.iterable(value) and (is_numeric(value) or not isinstance(value, str | list | tuple)),
    ),
    "steps": INTEGER.allow_none(),
    "seed": INTEGER,
    "lights": NUMBER,
    "headlamps": BOOLEAN,
    "albedo": IMAGES.allow_none(),
    "variety": NUMBER.allow_none(),
    "reference": REFERENCE.allow_none(),
    "camera": ArgumentType("True, False or a LowLightCamera", is_camera).allow_none(),
    "keep": ArgumentType("a path, a PIL image, an array or a tensor", is_single_image).allow_none(),
    "objects": ArgumentType("True, False or a path", lambda x: isinstance(x, bool | str | os.PathLike)).allow_none(),
    "boxes": ArgumentType("a list", lambda value: isinstance(value, list | tuple)).allow_none(),
    "detect": ArgumentType(
        "True, False or a list of classes", lambda value: isinstance(value, bool | str | list | tuple | set)
    ).allow_none(),
    "class_map": ArgumentType("a dict of names", lambda value: isinstance(value, Mapping)).allow_none(),
}


def has_gpu_driver() -> bool:
    """Whether torch may find a GPU: CUDA's or ROCm's driver is installed, and the environment does not hide it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return Path("/dev/kfd").exists()


def resolve_device_name(device: str | torch.device | None) -> str:
    """Return the name of a usable device. None is a GPU if there is one, or else the CPU."""
    if str(device) == "cpu" or (device is None and not has_gpu_driver()):
        return "cpu"
    from helios.runtime.torch_backend import resolve_device

    return str(resolve_device(device))


def raise_mmap_threshold() -> None:
    """Free a 31 MiB block, so that glibc serves smaller ones from the heap instead of mapping them for each frame."""
    np.empty(31 * 2**20, np.uint8)


class Relighter:
    """Relights images to any solar altitude. `Relighter()` is the bundled model, on a GPU if there is one.

    An image is a PIL image, an RGB array (H, W, 3) or an RGB tensor (3, H, W); arrays and tensors
    are uint8, uint16 or floats in 0..1, and may have a leading batch dimension. A list is a batch too.
    A path is read as a PIL image.

    `objects` selects the object stage, which lights vehicles, people, signals and signs after sunset: true for the
    bundled one, false for none, or a run of `helios-train --stage objects`. Default: the model's `objects` setting.
    """

    @check_arguments(ARGUMENT_TYPES)
    def __init__(
        self,
        model: str | Path = "bundled",
        device: str | torch.device | None = None,
        objects: bool | str | Path | None = None,
    ) -> None:
        self.device_name, self.directory = resolve_device_name(device), resolve_model_directory(model)
        self.graph_backend = load_graph_backend(self.directory) if self.device_name == "cpu" else None
        self._torch_backend: TorchBackend | None = None
        if not self.graph_backend:
            self.load_torch_backend()
        if objects is None:
            objects = read_versioned_json(self.directory / CONFIG_NAME, "model")["model"].get("objects", False)
        self.object_stage = (
            ObjectStage("bundled" if objects is True else objects, self.device_name) if objects else None
        )
        raise_mmap_threshold()

    @classmethod
    @check_arguments(ARGUMENT_TYPES)
    def from_pretrained(cls, model: str | Path, device: str | torch.device | None = None) -> Self:
        """Load a training run, a model directory or a Hugging Face repository."""
        return cls(model, device)

    def load_torch_backend(self) -> TorchBackend:
        """Return the torch backend, which the first call loads."""
        with _torch_load_lock:
            if not self._torch_backend:
                from helios.runtime.torch_backend import TorchBackend, resolve_device

                self._torch_backend = TorchBackend(self.directory, resolve_device(self.device_name))
            return self._torch_backend

    @property
    def model(self) -> HeliosModel:
        return self.load_torch_backend().pipeline.model

    @property
    def device(self) -> torch.device:
        return self.load_torch_backend().device

    @cached_property
    def weights_sha256(self) -> str:
        """The SHA-256 of the model's weights file."""
        return hash_file(self.directory / WEIGHTS_NAME)

    def resolve_num_inference_steps(self, steps: int | None) -> int:
        """Return `steps` if the model was trained for it, or the model's default for None."""
        return 1 if self.graph_backend and steps in (None, 1) else self.model.resolve_num_inference_steps(steps)

    @cached_property
    def descriptor_offsets(self) -> dict[str, np.ndarray]:
        """What `variety` draws from. Empty for a model that stores no descriptors of its training frames."""
        return read_descriptor_offsets(self.directory)

    def resolve_variety(self, variety: float | None) -> float:
        """Return `variety` if the model supports it. None is 1, or 0 for a model that does not."""
        if variety is None:
            return float(bool(self.descriptor_offsets))
        if check_fraction("variety", variety) and not self.descriptor_offsets:
            raise HeliosError(f"variety={variety:g} needs {DESCRIPTORS_NAME}, which {self.directory} lacks")
        return float(variety)

    @check_arguments({"reference": REFERENCE})
    def measure_light(self, reference: Any) -> ReferenceLight:
        """Return the light of an image, an image file or a directory of images, for repeated use as `reference`."""
        if isinstance(reference, ReferenceLight):
            return reference
        if count_images(reference) != 1:
            raise HeliosError(f"reference must be one image, not a batch of {count_images(reference)}")
        images = list_image_files(Path(reference)) if isinstance(reference, str | os.PathLike) else [reference]
        return ReferenceLight(tuple(value for image in images for value in self.measure_descriptor(load_paths(image))))

    def measure_descriptor(self, image: Any) -> list[float]:
        """Return the illumination descriptor of one image."""
        if self.graph_backend and (batch := to_uint8_batch(image)):
            return self.graph_backend.measure_descriptor(batch[0][0])
        return self.load_torch_backend().measure_descriptor(image)

    @overload
    def __call__(
        self,
        image: ImagePath,
        sun: Altitudes,
        steps: int | None = ...,
        seed: int = ...,
        **options: Unpack[RelightOptions],
    ) -> Image.Image: ...

    @overload
    def __call__(
        self, image: Images, sun: Altitudes, steps: int | None = ..., seed: int = ..., **options: Unpack[RelightOptions]
    ) -> Images: ...

    @check_arguments(ARGUMENT_TYPES, RelightOptions.__optional_keys__)
    def __call__(
        self, image: Any, sun: Altitudes, steps: int | None = None, seed: int = 0, **options: Unpack[RelightOptions]
    ) -> Any:
        """Return `image` relit, with its type, shape, dtype and device.

        Args:
            sun: The solar altitude in degrees, −90..90: one value, or one for each image.
            steps: The number of sampling steps. Default: the model's own.
            seed: Seeds `variety`, `camera`, and sampling with more than one step.
            options: See `RelightOptions`.
        """
        return next(self.sweep(image, [sun], steps, seed, **options))

    @check_arguments(ARGUMENT_TYPES)
    def sweep(
        self,
        image: Images | ImagePath,
        altitudes: Iterable[Altitudes],
        steps: int | None = None,
        seed: int = 0,
        *,
        lights: float = 1,
        headlamps: bool = True,
        albedo: Any = None,
        variety: float | None = 0,
        sequence: Sequences = "",
        reference: Any = None,
        camera: LowLightCamera | bool | None = None,
        keep: Any = None,
        boxes: Any = None,
        detect: bool | Iterable[str] | None = None,
        class_map: Mapping[str, str] | None = None,
    ) -> Iterator[Any]:
        """Yield `self(image, sun, ...)` for each of `altitudes`. One image's albedo is estimated only once.

        `reference` applies to one time of day throughout, which `altitudes` select together.
        """
        image, albedo = load_paths(image), load_paths(albedo)
        suns = [broadcast_altitudes(count_images(image), sun) for sun in altitudes]
        keep_mask = None if keep is None else to_keep_mask(keep)
        options: dict[str, Any] = {"steps": self.resolve_num_inference_steps(steps), "seed": seed}
        options |= {"lights": check_lights(lights), "headlamps": bool(headlamps)}
        variety, sequences = self.resolve_variety(variety), broadcast_sequences(count_images(image), sequence)
        light = None if reference is None else self.measure_light(reference).resolve_time_of_day([*chain(*suns)])
        variation = build_variation(self.descriptor_offsets if variety else {}, variety, seed, sequences, light)
        if camera:
            from helios.camera import resolve_camera

            camera = resolve_camera(camera)
        if (boxes is not None or detect) and not self.object_stage:
            raise HeliosError(f"boxes and detect need the object stage: load {self.directory} with objects=True")
        is_batch = isinstance(image, list | tuple) or getattr(image, "ndim", 3) == 4
        requests = [
            build_request(rows, detect, check_class_map(class_map or {}), variety=variety, seed=seed, sequence=name)
            for rows, name in zip(broadcast_boxes(count_images(image), is_batch, boxes), sequences, strict=True)
        ]
        finisher = FrameFinisher(self.object_stage, camera or None, options["lights"])
        results = self.run_backend(image, suns, variation, albedo, options)
        if albedo is not None and self.object_stage:
            pairs: Iterable = zip(results, self.run_backend(image, suns, variation, None, options), strict=True)
        else:
            pairs = ((relit, relit) for relit in results)
        for recorded in finisher.finish_sweep(image, pairs, suns, requests):
            yield recorded if keep_mask is None else restore_kept_pixels(image, recorded, keep_mask)

    def run_backend(
        self, image: Any, altitudes: Iterable[Altitudes], variation: np.ndarray, albedo: Any, options: dict[str, Any]
    ) -> Iterator[Any]:
        """Yield `image` relit to each of `altitudes`, by the graphs if they can take it and otherwise by torch."""
        if isinstance(image, list | tuple):
            if albedo is not None and len(albedo) != len(image):
                raise HeliosError(f"there are {len(albedo)} albedos for {len(image)} images")
            edits = [None] * len(image) if albedo is None else albedo
            for sun in altitudes:
                items = zip(image, broadcast_altitudes(len(image), sun), variation[:, None], edits, strict=True)
                yield type(image)(
                    next(self.run_backend(item, [altitude], rows.repeat(count_images(item), 0), edit, options))
                    for item, altitude, rows, edit in items
                )
        elif self.graph_backend and albedo is None and (batch := to_uint8_batch(image)):
            pixels, restore_input_type = batch
            results = self.graph_backend.sweep(pixels, altitudes, variation, options["lights"], options["headlamps"])
            yield from map(restore_input_type, results)
        else:
            yield from self.load_torch_backend().sweep(image, altitudes, variation, albedo, **options)

    @check_arguments(ARGUMENT_TYPES)
    def albedo(self, image: Images | ImagePath) -> Any:
        """Return the estimated albedo of `image`, upsampled to its size, with its type and dtype."""
        if isinstance(image, list | tuple):
            return type(image)(map(self.albedo, image))
        image = load_paths(image)
        if self.graph_backend and (batch := to_uint8_batch(image)) and len(batch[0]):
            return batch[1](np.stack([self.graph_backend.estimate_albedo(pixels) for pixels in batch[0]]))
        return self.load_torch_backend().estimate_albedo(image)
