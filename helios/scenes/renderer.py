"""Receiver-centric lighting maps: the geometry in diffuse white, under direct light with shadows."""

from collections.abc import Iterable
from dataclasses import replace
from threading import Lock
from typing import Any

import cv2
import numpy as np

from helios.scenes.lights import Light, compute_intensity, sample_positions
from helios.scenes.mitsuba_objects import make_rgb, make_sensor, make_shape, mi
from helios.scenes.scene import Camera, Mesh, make_pose

DIRECT_INTEGRATOR = {"type": "direct", "emitter_samples": 1, "bsdf_samples": 0}
ORIGIN_STEP = 100  # meters


class LightingRenderer:
    """Renders `mesh` from any camera, without noise.

    Mitsuba rebuilds its acceleration structure whenever a shape moves or an emitter is added. So the scene has one
    point emitter of unit intensity, which is moved to each sample of a light and scaled by that light's intensity.
    Mitsuba computes in float32, so its coordinates are relative to `origin`, which keeps georeferenced ones precise.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.origin = ORIGIN_STEP * np.round(np.median(mesh.vertices, axis=0) / ORIGIN_STEP)
        mesh = replace(mesh, vertices=mesh.vertices - self.origin)
        shape = make_shape(mesh, {"type": "diffuse", "reflectance": make_rgb((1, 1, 1))})
        emitter = {"type": "point", "intensity": make_rgb((1, 1, 1))}
        self.scene: Any = mi.load_dict({"type": "scene", "mesh": shape, "emitter": emitter})
        self.parameters, self.lock = mi.traverse(self.scene), Lock()

    def render_lighting_map(
        self, camera: Camera, lights: Iterable[Light], depth: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the radiance (H, W, 3; float32, linear). `depth` saves a pass: it is `render_depth(camera)`."""
        points = camera.unproject(self.render_depth(camera) if depth is None else depth)
        lighting_map = np.zeros((camera.height, camera.width, 3), np.float32)
        for light in lights:
            for position in (positions := sample_positions(light)):
                intensity = compute_intensity(light, points - position) / len(positions)
                if intensity.any():
                    lighting_map += intensity * self.render_point_emitter(camera, position)
        return lighting_map

    def recenter_camera(self, camera: Camera) -> Camera:
        return replace(camera, camera_to_world=make_pose(camera.camera_to_world[:3, :3], camera.position - self.origin))

    def render_point_emitter(self, camera: Camera, position: np.ndarray) -> np.ndarray:
        with self.lock:
            self.parameters["emitter.to_world"] = mi.ScalarTransform4f().translate((position - self.origin).tolist())
            self.parameters.update()
            return render_image(self.scene, self.recenter_camera(camera), DIRECT_INTEGRATOR)

    def render_depth(self, camera: Camera) -> np.ndarray:
        """Return the depth (H, W; float32) along the optical axis, which is 0 where a ray hits nothing."""
        camera = self.recenter_camera(camera)
        positions = render_image(self.scene, camera, {"type": "aov", "aovs": "p:position"})[..., -3:]
        return np.where(positions.any(2), camera.project(positions)[1], 0).astype(np.float32)

    def cast_rays(self, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance (N,; infinite for a miss) and the face normal (N, 3) along unit `directions` (N, 3)."""
        hits = [
            self.scene.ray_intersect(mi.Ray3f((origin - self.origin).tolist(), vector))
            for vector in directions.tolist()
        ]
        return np.array([hit.t for hit in hits]), np.array([list(hit.n) for hit in hits])


def render_image(scene: Any, camera: Camera, integrator: dict[str, Any], sample_count: int = 1) -> np.ndarray:
    if camera.distortion:  # Mitsuba has only pinholes
        pinhole = camera.make_covering_pinhole()
        pixels = pinhole.project(camera.position + camera.compute_rays())[0].round()
        columns, rows = pixels.clip(0, (pinhole.width - 1, pinhole.height - 1)).astype(int).transpose(2, 0, 1)
        return render_image(scene, pinhole, integrator, sample_count)[rows, columns]
    sensor = mi.load_dict(make_sensor(camera, sample_count))
    image = np.array(mi.load_dict(integrator).render(scene, sensor))
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
