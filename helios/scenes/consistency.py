"""The photometric check of a scene: views must agree in color where the geometry says that they see the same point."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product
from typing import Any, NamedTuple

import cv2
import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.capture import MESH_AXES, Capture, Frame, estimate_calibrated_size, select_evenly
from helios.scenes.depth_map import DepthMap
from helios.scenes.filters import resize_image
from helios.scenes.point_cloud import render_point_depth
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, Mesh

MAX_FRAME_COUNT, MAX_POINT_COUNT = 10, 20_000
PIXEL_COUNT = 3000
MIN_SHARED_COUNT = 40  # of the points of one pair of views, which are every second pixel in both directions
MIN_CONTRAST = 0.01  # the standard deviation of the log color, below which a pair shows no texture
PRIOR_COUNT = 200  # of uncorrelated points, so that a small overlap cannot have a high correlation
GOOD_CORRELATION, MIN_CORRELATION, MIN_IMPROVEMENT = 0.6, 0.1, 0.25
MIN_CONCLUSIVE_COUNT = 500
MISTAKES = {
    "poses": "the poses are inverted",
    "axes": "the cameras' y and z axes are flipped",
    "mesh_up": "the mesh has another up axis",
    "image_size": "the images were resized",
}


class Agreement(NamedTuple):
    correlation: float
    point_count: int


def extract_texture(image: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the band-passed log color (h, w, 3) at the size of `camera`, which does not depend on the exposure."""
    log_color = np.log(resize_image(image, camera.width, camera.height).astype(np.float32) + 20)
    return cv2.GaussianBlur(log_color, (0, 0), 0.7) - cv2.GaussianBlur(log_color, (0, 0), 3)


def sample_texture(texture: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    values = cv2.remap(texture, pixels[None].astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return values.ravel()


class ConsistencyChecker:
    """Compares up to `MAX_FRAME_COUNT` frames of `capture`. `mesh` is its mesh or point cloud, before `mesh_up`."""

    def __init__(self, capture: Capture, mesh: Mesh | None) -> None:
        self.capture, self.mesh = capture, mesh
        self.frames = select_evenly(capture.list_usable_frames(needs_depth=not mesh), MAX_FRAME_COUNT)
        self.renderer = LightingRenderer(mesh) if mesh and len(mesh.faces) else None
        views = map(capture.load_view, self.frames)
        self.textures = [extract_texture(view.image, view.camera.limit_pixel_count(PIXEL_COUNT)) for view in views]
        self.agreement = self.measure_agreement(capture)

    def render_depth(self, capture: Capture, frame: Frame, camera: Camera) -> DepthMap:
        if not self.mesh:
            depth, depth_camera = capture.load_depth_map(frame)
            small = depth_camera.limit_pixel_count(PIXEL_COUNT)
            return DepthMap(
                cv2.resize(depth, (small.width, small.height), interpolation=cv2.INTER_NEAREST_EXACT), small
            )
        local = replace(camera, camera_to_world=capture.settings.mesh_to_world.T @ camera.camera_to_world)
        if self.renderer:
            return DepthMap(self.renderer.render_depth(local), camera)
        return DepthMap(render_point_depth(local, select_evenly(self.mesh.vertices, MAX_POINT_COUNT)), camera)

    def measure_agreement(self, capture: Capture) -> Agreement:
        """Return the mean correlation of the textures of two views, at the points of one that the other should see."""
        cameras = [capture.load_view(frame).camera.limit_pixel_count(PIXEL_COUNT) for frame in self.frames]
        depth_maps = [self.render_depth(capture, *pair) for pair in zip(self.frames, cameras, strict=True)]
        clouds = [depth_map.sample_points(2) for depth_map in depth_maps]
        total, point_count = 0.0, 0
        for first, second in permutations(range(len(cameras)), 2):
            measured, depth = depth_maps[second].look_up(clouds[first])
            points = clouds[first][(measured > 0) & (measured > 0.95 * depth)]
            if len(points) >= MIN_SHARED_COUNT:
                values = [sample_texture(self.textures[i], cameras[i].project(points)[0]) for i in (first, second)]
                if np.std(values, axis=1).min() > MIN_CONTRAST:
                    total += len(points) * np.corrcoef(values)[0, 1]
                    point_count += len(points)
        return Agreement(total / (point_count + PRIOR_COUNT), point_count)

    def list_corrections(self) -> Iterator[dict[str, Any]]:
        """Yield each combination of the settings in `MISTAKES` that differs from the declared one."""
        settings, color = self.capture.settings, self.frames[0].color
        choices: dict[str, list[Any]] = {"poses": ["camera_to_world", "world_to_camera"], "axes": ["opencv", "opengl"]}
        if settings.mesh:
            rotations = {
                axis: self.capture.override_settings(mesh_up=axis).settings.mesh_to_world for axis in MESH_AXES
            }
            choices["mesh_up"] = [axis for axis, x in rotations.items() if not np.allclose(x, settings.mesh_to_world)]
            choices["mesh_up"].append(settings.mesh_up)
        if not color.calibrated_size:
            size = estimate_calibrated_size(np.array(color.intrinsics), (color.rgb.shape[1], color.rgb.shape[0]))
            if abs(size[0] / (settings.image_size or color.rgb.shape[1:])[0] - 1) > 0.05:
                choices["image_size"] = [settings.image_size, list(size)]
        for values in product(*choices.values()):
            if changes := {k: v for k, v in zip(choices, values, strict=True) if v != getattr(settings, k)}:
                yield changes

    def check_conventions(self) -> None:
        """Raise `HeliosError` if the views agree much better under other conventions, and name those."""
        if len(self.frames) < 2 or (declared := self.agreement.correlation) > GOOD_CORRELATION:
            return
        scored = [
            (self.measure_agreement(self.capture.override_settings(**changes)).correlation, changes)
            for changes in self.list_corrections()
        ]
        best, changes = max(scored, key=lambda item: item[0])
        if best > max(declared, MIN_CORRELATION) + MIN_IMPROVEMENT:
            keys = " and ".join(f"`{key}: {value}`" for key, value in changes.items())
            raise HeliosError(
                f"{', and '.join(MISTAKES[key] for key in changes)}: declare {keys} in the scene file "
                f"(the colors of overlapping views correlate by {best:.2f} with that, and by {declared:.2f} without)"
            )

    def check_agreement(self) -> None:
        """Raise `HeliosError` if the views overlap, and their colors are unrelated."""
        if self.agreement.point_count > MIN_CONCLUSIVE_COUNT and self.agreement.correlation < MIN_CORRELATION:
            raise HeliosError(
                "the geometry does not fit the images: the colors of overlapping views correlate by "
                f"{self.agreement.correlation:.2f}; check the poses, the intrinsics and the geometry's unit, "
                "or declare `check: false` in the scene file"
            )
