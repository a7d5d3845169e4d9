"""One mesh from a lidar sweep: the ground, and the visible side of the objects in each view."""

from collections.abc import Sequence

import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.completion import complete_depth, rasterize_points
from helios.scenes.filters import resize_image
from helios.scenes.ground import fit_ground, make_ground_mesh, measure_clearance
from helios.scenes.meshing import concatenate_meshes, make_grid_faces, select_faces, smooth_mesh
from helios.scenes.scene import Camera, Mesh, View

PIXEL_COUNT = 60_000  # of each view's depth map
MEDIAN_RANGE = (1, 100)
VEHICLE_RADIUS = 2.5  # nearer points are returns from the sensor's own vehicle
GROUND_CLEARANCE, OBJECT_CLEARANCE = 0.12, 0.3  # points between these heights are ambiguous, and not used
MAX_DEPTH_RATIO = 1.06  # between neighboring pixels of one surface
THICKNESS = 0.5  # of an object, behind its outline


def triangulate_depth(depth: np.ndarray, camera: Camera) -> Mesh:
    """Return the surfaces in `depth` (H, W; 0 for none). At a discontinuity, the nearer one extends backwards."""
    rays, depth = camera.compute_rays().reshape(-1, 3), depth.ravel()
    faces = make_grid_faces(camera.height, camera.width)
    faces = faces[depth[faces].any(1)]
    corner_depths = np.where(depth > 0, depth, np.inf)[faces]
    nearest = corner_depths.min(1, keepdims=True)
    is_continuous = corner_depths.max(1) < MAX_DEPTH_RATIO * nearest[:, 0]
    surface = smooth_mesh(Mesh(camera.position + depth[:, None] * rays, faces[is_continuous]), 0, normal_steps=12)

    faces, corner_depths, nearest = (array[~is_continuous] for array in (faces, corner_depths, nearest))
    vertices = camera.position + np.minimum(corner_depths, nearest + THICKNESS)[..., None] * rays[faces]
    nearest_vertices = faces[range(len(faces)), corner_depths.argmin(1)]
    assert surface.normals is not None
    normals = (surface.normals - 1e-3 * rays)[nearest_vertices].repeat(3, 0)  # an isolated vertex faces the camera
    return concatenate_meshes([surface, Mesh(vertices.reshape(-1, 3), np.arange(faces.size).reshape(-1, 3), normals)])


def measure_eccentricity(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Return each point's horizontal distance from the image's center: 1 at its border, and infinite outside it."""
    pixels, depth = camera.project(points)
    offsets = np.abs(2 * (pixels + 0.5) / (camera.width, camera.height) - 1)
    return np.where((depth > 0) & (offsets.max(1) < 1.05), offsets[:, 0], np.inf)


def reconstruct_sweep(points: np.ndarray, sensor_position: np.ndarray, views: Sequence[View]) -> Mesh:
    """Return the mesh of the lidar `points` (N, 3), in a world whose z is up and whose origin is near the sensor."""
    points = points[np.isfinite(points).all(1)]
    ranges = np.linalg.norm((points - sensor_position)[:, :2], axis=1)
    if not MEDIAN_RANGE[0] <= (median_range := np.median(ranges) if len(ranges) else 0) <= MEDIAN_RANGE[1]:
        raise HeliosError(f"the lidar sweep is empty or not in meters: its median range is {median_range:.3g}")
    points = points[ranges > VEHICLE_RADIUS]
    heights = fit_ground(points)
    clearance = measure_clearance(heights, points)
    meshes = [make_ground_mesh(heights)]
    for view in views:
        camera = view.camera.limit_pixel_count(PIXEL_COUNT)
        if not rasterize_points(camera, points).any():
            raise HeliosError(f"view {view.name} has no geometry: no lidar point projects into it")
        image = resize_image(view.image, camera.width, camera.height)
        depth = complete_depth(
            image, camera, points[clearance > OBJECT_CLEARANCE], points[clearance < GROUND_CLEARANCE]
        )
        # Padding covers the image to its border. Rays leak through edges, so these are offset from pixel centers.
        intrinsics = camera.intrinsics + np.outer((1.02, 1.07, 0), (0, 0, 1))
        padded_camera = Camera(intrinsics, camera.camera_to_world, camera.width + 2, camera.height + 2)
        mesh = triangulate_depth(np.pad(depth, 1, "edge"), padded_camera)
        # Where views overlap, the more central one supplies the surface.
        lowest = np.min([measure_eccentricity(other.camera, mesh.vertices) for other in views], axis=0)
        is_kept = measure_eccentricity(view.camera, mesh.vertices) <= lowest + 0.01
        is_kept &= measure_clearance(heights, mesh.vertices) > 0
        meshes.append(select_faces(mesh, is_kept[mesh.faces].any(1)))
    return concatenate_meshes(meshes)
