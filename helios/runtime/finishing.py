"""What follows the scene model on each frame: the object stage, and then the camera."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from helios.runtime.arguments import count_images
from helios.runtime.frames import to_frames
from helios.runtime.object_stage import FrameEdits, ObjectRequest, ObjectStage, SourceObjects, has_lamps_on


class Camera(Protocol):
    def record_frame(
        self, frame: np.ndarray, altitude: float, seed: int, sequence: str, frame_index: int, unlit: np.ndarray | None
    ) -> np.ndarray: ...


def finish_frame(
    stage: ObjectStage | None,
    camera: Camera | None,
    source: np.ndarray,
    relit: np.ndarray,
    altitude: float,
    edits: FrameEdits | None,
    request: ObjectRequest,
    frame_index: int,
) -> np.ndarray:
    """Return `relit` (H, W, 3) with `edits`, as `camera` records it. `relit` is overwritten."""
    unlit = None
    if stage and edits:
        unlit, relit = stage.draw(edits, source, relit)
    return camera.record_frame(relit, altitude, request.seed, request.sequence, frame_index, unlit) if camera else relit


@dataclass(frozen=True)
class FrameFinisher:
    """Finishes any image that `Relighter` takes."""

    stage: ObjectStage | None
    camera: Camera | None
    lights: float
    headlamps: bool

    def finish_sweep(
        self, image: Any, results: Iterable[Any], suns: list[list[float]], requests: list[ObjectRequest]
    ) -> Iterator[Any]:
        """Yield each of `results`, the scene model's for `image`, finished. An image's objects are found only once."""
        found: dict[tuple[int, ...], SourceObjects] = {}

        def finish_images(images: Any, relit: Any, rows: list[tuple[float, ObjectRequest, int]], key: tuple) -> Any:
            if isinstance(images, list | tuple):
                items = enumerate(zip(images, relit, rows, strict=True))
                return type(images)(finish_images(x, y, [row] * count_images(x), (*key, i)) for i, (x, y, row) in items)
            has_objects = any(has_lamps_on(altitude) and (x.boxes or x.detect) for altitude, x, _ in rows)
            if not (self.camera or (self.stage and has_objects)):
                return relit
            sources, (frames, restore_type) = to_frames(images)[0], to_frames(relit)
            frames = np.require(frames, requirements=["C", "W"])
            for index, (altitude, request, frame_index) in enumerate(rows):
                source, edits = sources[index], None
                if self.stage and has_lamps_on(altitude):
                    if (*key, index) not in found:
                        found[*key, index] = self.stage.find_objects(source, request)
                    objects = found[*key, index] if suns[1:] else found.pop((*key, index))
                    edits = self.stage.predict_edits(objects, frames[index], altitude, self.lights, self.headlamps)
                frames[index] = finish_frame(
                    self.stage, self.camera, source, frames[index], altitude, edits, request, frame_index
                )
            return restore_type(frames)

        for relit, altitudes in zip(results, suns, strict=True):
            yield finish_images(image, relit, list(zip(altitudes, requests, range(len(requests)), strict=True)), ())
