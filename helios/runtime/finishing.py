"""What follows the scene model on each frame: the object stage, and then the camera."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from helios.runtime.arguments import count_images
from helios.runtime.frames import to_frames
from helios.runtime.object_stage import FrameEdits, ObjectRequest, ObjectStage, SourceObjects, has_lamps_on

type FrameRow = tuple[float, ObjectRequest, int]  # a frame's altitude, request and index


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

    def finish_sweep(
        self, image: Any, results: Iterable[tuple[Any, Any]], suns: list[list[float]], requests: list[ObjectRequest]
    ) -> Iterator[Any]:
        """Yield each of `results` finished. An image's objects are found only once.

        A result is the scene model's for `image`, with and without an edit of the albedo. The object network sees the
        second, so that an edit changes nothing outside itself.
        """
        found: dict[tuple[int, ...], SourceObjects] = {}

        def finish_images(images: Any, relit: Any, unedited: Any, rows: list[FrameRow], key: tuple) -> Any:
            if isinstance(images, list | tuple):
                items = enumerate(zip(images, relit, unedited, rows, strict=True))
                return type(images)(
                    finish_images(x, y, z, [row] * count_images(x), (*key, index)) for index, (x, y, z, row) in items
                )
            has_objects = any(has_lamps_on(altitude) and (x.boxes or x.detect) for altitude, x, _ in rows)
            if not (self.camera or (self.stage and has_objects)):
                return relit
            sources, (frames, restore_type) = to_frames(images)[0], to_frames(relit)
            frames = np.require(frames, requirements=["C", "W"])
            scenes = frames if unedited is relit else to_frames(unedited)[0]
            for index, (altitude, request, frame_index) in enumerate(rows):
                source, edits = sources[index], None
                if self.stage and has_lamps_on(altitude):
                    if (*key, index) not in found:
                        found[*key, index] = self.stage.find_objects(source, request)
                    objects = found[*key, index] if suns[1:] else found.pop((*key, index))
                    edits = self.stage.predict_edits(objects, scenes[index], altitude, self.lights)
                frames[index] = finish_frame(
                    self.stage, self.camera, source, frames[index], altitude, edits, request, frame_index
                )
            return restore_type(frames)

        for (relit, unedited), altitudes in zip(results, suns, strict=True):
            yield finish_images(
                image, relit, unedited, list(zip(altitudes, requests, range(len(requests)), strict=True)), ()
            )
