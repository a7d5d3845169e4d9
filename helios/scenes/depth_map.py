"""A depth image with its camera."""

from typing import NamedTuple

import numpy as np

from helios.scenes.scene import Camera


class DepthMap(NamedTuple):
    """`depth` (H, W) in meters along the optical axis of `camera`. 0 is invalid."""

    depth: np.ndarray
    camera: Camera

    def sample_rays(self, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rays (N, 3) and depths (N, 1) of the valid pixels in every `stride`-th row and column."""
        rows, columns = stride * np.array(np.nonzero(self.depth[::stride, ::stride]))
        return self.camera.compute_rays(np.column_stack([columns, rows])), self.depth[rows, columns, None]

    def sample_image(self, image: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the nearest pixel of `image` (H, W) to each of the world `points`, or 0 outside the image."""
        pixels, depth = self.camera.project(points)
        columns = pixels[..., 0].clip(-1, self.camera.width).round().astype(int)
        rows = pixels[..., 1].clip(-1, self.camera.height).round().astype(int)
        return np.pad(image, (0, 1))[rows, columns] * (depth > 0)

    def look_up(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the measured depth (0 for none) along the rays to world `points`, and the points' own depth."""
        return self.sample_image(self.depth, points), (points - self.camera.position) @ self.camera.camera_to_world[
            :3, 2
        ]

    def is_visible(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of the world `points` lies on the surface that the camera sees, within 2%."""
        measured, depth = self.look_up(points)
        return np.abs(measured - depth) < 0.02 * depth

    def sample_points(self, stride: int) -> np.ndarray:
        """Return the world points (N, 3) of `sample_rays`."""
        rays, depths = self.sample_rays(stride)
        return self.camera.position + depths * rays
