"""For `torchvision.transforms.v2`."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from helios.camera import LowLightCamera
from helios.media.images import DecodedImage
from helios.methods.objects.boxes import ObjectBox
from helios.transforms import NIGHT_ALTITUDES, Bounds, ClassNames, RandomRelightConfig, check_transform_arguments


def find_labeled_boxes(sample: Any) -> Iterator[tuple[tv_tensors.BoundingBoxes, Any]]:
    """Yield the boxes and the `labels` of each dict in `sample` that has both."""
    values = sample.values() if isinstance(sample, Mapping) else sample if isinstance(sample, list | tuple) else ()
    for value in values:
        if isinstance(value, tv_tensors.BoundingBoxes) and isinstance(sample, Mapping) and "labels" in sample:
            yield value, sample["labels"]
        yield from find_labeled_boxes(value)


class RandomRelight(v2.Transform):
    """With probability `p`, relights a sample's images to one altitude drawn from `sun`.

    Tensors are (..., 3, H, W), uint8 or floats in 0..1, and RGB unless `bgr` is set.
    Boxes, masks and key points pass through, as does an image with one channel, which is a mask in all but type.
    `lights` may be a range too. The other arguments are `Relighter`'s, and `variety` is on if the model supports it.
    The boxes of a sample's one target are lit if its `labels` are names, or numbers that `classes` names.
    """

    boxes: list[ObjectBox] | None = None  # of the sample, in the copy that `forward` makes for it

    @check_transform_arguments
    def __init__(
        self,
        sun: Bounds = NIGHT_ALTITUDES,
        p: float = 0.5,
        lights: Bounds = 1,
        headlamps: bool = True,
        model: str | Path = "bundled",
        device: str = "cpu",
        bgr: bool = False,
        variety: float | None = None,
        reference: Any = None,
        camera: LowLightCamera | bool = False,
        objects: bool | str | Path | None = None,
        classes: ClassNames | None = None,
        class_map: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.p = p
        self.config = RandomRelightConfig.from_arguments(
            sun,
            p,
            lights,
            model,
            device,
            bgr,
            objects,
            classes,
            headlamps=headlamps,
            variety=variety,
            reference=reference,
            camera=camera,
            class_map=class_map,
        )

    def forward(self, *inputs: Any) -> Any:
        bound, targets = copy(self), list(find_labeled_boxes(inputs))
        if len(targets) == 1 and targets[0][0].shape[-1] == 4:  # not rotated
            ((boxes, labels),) = targets
            corners = v2.functional.convert_bounding_box_format(boxes, new_format=tv_tensors.BoundingBoxFormat.XYXY)
            bound.boxes = self.config.name_boxes(
                corners.tolist(), labels.tolist() if hasattr(labels, "tolist") else labels
            )
        return v2.Transform.forward(bound, *inputs)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        if torch.rand(()) >= self.p:
            return {}
        return self.config.draw_params(lambda: torch.rand(()).item()) | {"boxes": self.boxes}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, Image.Image):
            is_label = len(inpt.getbands()) == 1
        else:
            is_label = not (isinstance(inpt, tv_tensors.Image | tv_tensors.Video) or type(inpt) is torch.Tensor)
            is_label = is_label or inpt.ndim < 3 or inpt.shape[-3] == 1
        if is_label or not params:
            return inpt
        if isinstance(inpt, Image.Image):
            decoded = DecodedImage.of(inpt)
            relit = replace(self.config, bgr=False).relight(np.asarray(decoded.oriented_rgb), params)
            return decoded.with_pixels(Image.fromarray(relit))
        if not isinstance(inpt, tv_tensors.TVTensor):
            return self.config.relight(inpt, params)
        return tv_tensors.wrap(self.config.relight(inpt.as_subclass(torch.Tensor), params), like=inpt)
