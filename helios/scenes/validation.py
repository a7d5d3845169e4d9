"""Checks of views and lights against a scene's geometry."""

import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.lights import Light
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Scene, make_sphere_lattice, normalize_vectors

MEDIAN_DEPTH_RANGE = (0.1, 300)
DIRECTIONS = make_sphere_lattice(200)


class SceneValidator:
    """Raises `HeliosError` for a view without plausible geometry, and then checks lights."""

    def __init__(self, scene: Scene, renderer: LightingRenderer) -> None:
        self.renderer, self.is_upward = renderer, DIRECTIONS @ scene.up > 0.1
        self.camera_positions = np.array([view.camera.position for view in scene.views])
        points = np.vstack([scene.mesh.vertices, self.camera_positions])
        self.low, self.high = points.min(0), points.max(0)
        for view in scene.views:
            depth = renderer.render_depth(view.camera.limit_pixel_count(1000))
            if not depth.any():
                raise HeliosError(
                    f"view {view.name} has no geometry: check the mesh's unit, and that the pose is camera-to-world "
                    "with z forward"
                )
            if not MEDIAN_DEPTH_RANGE[0] <= (median := np.median(depth[depth > 0])) <= MEDIAN_DEPTH_RANGE[1]:
                raise HeliosError(f"view {view.name}: depth is in the wrong unit: its median is {median:.3g} m")
        # Cameras are outside the geometry, so they tell which winding is the front.
        self.front_sign = np.sign(self.list_face_signs(scene.views[0].camera.position).sum())

    def list_face_signs(self, position: np.ndarray) -> np.ndarray:
        """Return the sign of the dot product of each ray from `position` and the face that it hits, or 0."""
        distances, normals = self.renderer.cast_rays(position, DIRECTIONS)
        return np.where(np.isfinite(distances), np.sign((normals * DIRECTIONS).sum(1)), 0)

    def check_light(self, light: Light, number: int) -> None:
        """Raise `HeliosError` if `light` is inside the geometry, or farther from it than its diagonal."""
        position = np.array(light.position, float)
        name = f"light {number} at {position.round(2).tolist()}"
        distance = np.linalg.norm(position - position.clip(self.low, self.high))
        if distance > np.linalg.norm(self.high - self.low):
            raise HeliosError(
                f"{name} is {distance:.0f} m outside the scene, which spans {self.low.round(1).tolist()} to "
                f"{self.high.round(1).tolist()}: check its unit and its frame"
            )
        offsets = self.camera_positions - position
        if (self.renderer.cast_rays(position, normalize_vectors(offsets))[0] > np.linalg.norm(offsets, axis=1)).any():
            return  # a camera sees it
        signs = self.list_face_signs(position)
        is_back = signs * self.front_sign < 0
        is_covered = is_back[self.is_upward].mean() > 0.95  # an object may be open where it stands on the floor
        if is_covered or is_back.mean() > max(0.2, 0.9 * (signs != 0).mean()):
            raise HeliosError(f"{name} is inside the geometry: in an object, behind a wall or under the ground")
