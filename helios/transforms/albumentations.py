"""For albumentations."""

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from albumentations import ImageOnlyTransform
from torch.utils.data import get_worker_info

from helios.camera import LowLightCamera
from helios.transforms import NIGHT_ALTITUDES, Bounds, RandomRelightConfig


class RandomRelight(ImageOnlyTransform):
    """With probability `p`, relights an image to an altitude drawn from `sun`. Boxes and masks pass through.

    Images are (H, W, 3), uint8 or floats in 0..1, and RGB unless `bgr` is set. `lights` may be a range too.
    The other arguments are `Relighter`'s, and `variety` is on if the model supports it.
    """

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
        super().__init__(p=p)
        self.sun, self.lights, self.headlamps, self.model, self.device = sun, lights, headlamps, model, device
        self.variety, self.reference, self.camera = variety, reference, camera
        self.config = RandomRelightConfig.from_arguments(
            sun, p, lights, model, device, bgr, headlamps=headlamps, variety=variety, reference=reference, camera=camera
        )
        self.bgr, self.worker_seed = bgr, ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if worker := get_worker_info():  # each worker starts with a copy of the same generators
            seed = f"torch {worker.seed}" if self.seed is None else f"compose {self.seed} {worker.id}"
            if seed != self.worker_seed:
                self.worker_seed, self.py_random = seed, Random(seed)
        return super().__call__(*args, **kwargs)

    def get_params(self) -> dict[str, Any]:
        return self.config.draw_params(self.py_random.random)

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return self.config.relight(img, params)
