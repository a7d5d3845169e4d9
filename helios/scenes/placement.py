"""World positions from the pixels of a scene's views."""

import numpy as np

from helios.core.errors import HeliosError, format_truncated_list
from helios.scenes.filters import fill_holes, resize_image
from helios.scenes.lights import check_range
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, Scene, normalize_vectors

HOLE_PIXEL_COUNT = 40_000
WALL_CLEARANCE = 0.3  # meters between a light and the surface that it is mounted on


class SurfaceLocator:
    """`renderer` is that of the scene's mesh, if one exists."""

    def __init__(self, scene: Scene, renderer: LightingRenderer | None = None) -> None:
        self.scene, self.up = scene, np.array(scene.up, float)
        self.renderer = renderer or LightingRenderer(scene.mesh)
        self.cameras = {view.name: view.camera for view in scene.views}

    def get_camera(self, view_name: str) -> Camera:
        if view_name not in self.cameras:
            names = format_truncated_list(list(self.cameras), 8)
            raise HeliosError(f"there is no view named {view_name!r}; the loaded views are {names}")
        return self.cameras[view_name]

    def flatten_vector(self, vector: np.ndarray) -> np.ndarray:
        """Return the horizontal component of `vector`."""
        return vector - (vector @ self.up) * self.up

    def cast_pixel(self, camera: Camera, x: float, y: float) -> tuple[np.ndarray, float, np.ndarray]:
        """Return a pixel's unit ray, the distance to its surface (infinite for none), and a normal that faces it."""
        check_range("x", x, -0.5, camera.width - 0.5)
        check_range("y", y, -0.5, camera.height - 0.5)
        (ray,) = rays = normalize_vectors(camera.compute_rays(np.array([[x, y]])))
        (distance,), (normal,) = self.renderer.cast_rays(camera.position, rays)
        return ray, distance, -np.sign(normal @ ray) * normal

    def locate_pixel(self, view_name: str, x: float, y: float, height: float = 0) -> np.ndarray:
        """Return the world point `height` meters above the surface at a pixel, and clear of it if it is a wall."""
        ray, distance, normal = self.cast_pixel(camera := self.get_camera(view_name), x, y)
        if distance == np.inf:
            if self.scene.has_sky:
                raise HeliosError(
                    f"view {view_name} has no geometry at ({x:.0f}, {y:.0f}): choose a surface, not the sky, "
                    "or give the pixel as a lamp's head"
                )
            depth = self.renderer.render_depth(camera.limit_pixel_count(HOLE_PIXEL_COUNT))
            depth = resize_image(fill_holes(depth, depth > 0), camera.width, camera.height)
            row, column = min(round(y), camera.height - 1), min(round(x), camera.width - 1)
            distance = depth[row, column] / (ray @ camera.camera_to_world[:3, 2])
        clearance = min(height, WALL_CLEARANCE) * self.flatten_vector(normal)
        return camera.position + distance * ray + height * self.up + clearance

    def measure_height(self, position: np.ndarray) -> float:
        """Return the distance down to a surface, or else the height above the lowest vertices, or 0 below those."""
        (distance,), _ = self.renderer.cast_rays(position, -self.up[None])
        if distance == np.inf:
            distance = max(np.quantile((position - self.scene.mesh.vertices) @ self.up, 0.98), 0)
        return float(distance)

    def locate_lamp_head(self, view_name: str, x: float, y: float, height: float) -> np.ndarray:
        """Return the point on a pixel's ray that is `height` meters above the ground under the camera.

        Coarse geometry seldom has the lamp. If the ray meets a surface first, the lamp is mounted on it.
        """
        ray, distance, _ = self.cast_pixel(camera := self.get_camera(view_name), x, y)
        rise, slope = height - self.measure_height(camera.position), ray @ self.up
        distance = min(max(distance - WALL_CLEARANCE, distance / 2), rise / slope if rise * slope > 0 else np.inf)
        if distance == np.inf:
            raise HeliosError(
                f"the ray of ({x:.0f}, {y:.0f}) in view {view_name} never reaches a height of {height:g} m"
            )
        return camera.position + distance * ray
