"""For `torchvision.transforms.v2`."""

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
from helios.transforms import NIGHT_ALTITUDES, Bounds, RandomRelightConfig, check_transform_arguments


class RandomRelight(v2.Transform):
    """With probability `p`, relights a sample's images to one altitude drawn from `sun`.

    Tensors are (..., 3, H, W), uint8 or floats in 0..1, and RGB unless `bgr` is set.
    Boxes, masks and key points pass through, as does an image with one channel, which is a mask in all but type.
    `lights` may be a range too. The other arguments are `Relighter`'s, and `variety` is on if the model supports it.
    """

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
    ) -> None:
        super().__init__()
        self.p = p
        self.config = RandomRelightConfig.from_arguments(
            sun, p, lights, model, device, bgr, headlamps=headlamps, variety=variety, reference=reference, camera=camera
        )

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return self.config.draw_params(lambda: torch.rand(()).item()) if torch.rand(()) < self.p else {}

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
