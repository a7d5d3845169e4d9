"""For albumentations."""

from collections.abc import Mapping
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from albumentations import ImageOnlyTransform
from torch.utils.data import get_worker_info

from helios.camera import LowLightCamera
from helios.transforms import NIGHT_ALTITUDES, Bounds, ClassNames, RandomRelightConfig, check_transform_arguments

MAX_WORKER_COUNT = 4096


class RandomRelight(ImageOnlyTransform):
    """With probability `p`, relights an image to an altitude drawn from `sun`. Boxes and masks pass through.

    Images are (H, W, 3), uint8 or floats in 0..1, and RGB unless `bgr` is set. `lights` may be a range too.
    A sample's boxes are lit if their labels are names, or numbers that `classes` names.
    The other arguments are `Relighter`'s, and `variety` is on if the model supports it.
    """

    epoch_counts: torch.Tensor | None = None  # for each DataLoader worker, if there is a seed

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
        super().__init__(p=p)
        self.sun, self.lights, self.headlamps, self.model, self.device = sun, lights, headlamps, model, device
        self.variety, self.reference, self.camera = variety, reference, camera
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
        self.bgr = bgr
        self.objects = objects
        self.classes = classes
        self.class_map = class_map

    def set_random_seed(self, seed: int | None) -> None:
        super().set_random_seed(seed)
        self.worker_seed: int | None = None
        # A DataLoader's workers restart each epoch from a copy of this object, so they count epochs in shared memory.
        self.epoch_counts = None if seed is None else torch.zeros(MAX_WORKER_COUNT, dtype=torch.int32).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        if self.epoch_counts is not None:
            self.epoch_counts.share_memory_()  # pickle and deepcopy return private memory

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (worker := get_worker_info()) and worker.seed != self.worker_seed:  # the first call in this worker
            self.worker_seed = worker.seed
            if self.epoch_counts is None:
                self.py_random = Random(f"torch {worker.seed}")
            else:
                self.epoch_counts[worker.id] += 1
                self.py_random = Random(f"compose {self.seed} {worker.id} {self.epoch_counts[worker.id].item()}")
        return super().__call__(*args, **kwargs)

    def get_params(self) -> dict[str, Any]:
        return self.config.draw_params(self.py_random.random)

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        processor, table = self.get_processor("bboxes"), data.get("bboxes")
        if processor is None or table is None or "image" not in data:
            return {"boxes": None}
        if not len(table):
            return {"boxes": self.config.name_boxes([], [])}
        if fields := processor.params.label_fields:  # Compose has appended them as columns
            labels = processor.label_manager.restore_field("bboxes", fields[0], table[:, -len(fields)])
        elif table.shape[1] > 4:
            labels = table[:, 4]
        else:
            return {"boxes": None}
        corners = table[:, :4] * np.tile(params["shape"][1::-1], 2)
        return {"boxes": self.config.name_boxes(corners.tolist(), np.asarray(labels).tolist())}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return self.config.relight(img, params)
