"""The geometry of one driving photo: a flat ground, with its objects' boxes standing on it.

The world's origin is on the ground under the camera: x is forward, y is left and z is up.
"""

from collections.abc import Sequence

import numpy as np

from helios.core.errors import HeliosError
from helios.scenes.lights import check_range
from helios.scenes.meshing import triangulate_quads
from helios.scenes.scene import Camera, Mesh, Scene, View, make_look_at_pose

type Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels

CAMERA_HEIGHT, FIELD_OF_VIEW = 1.4, 60  # of a dashboard camera: meters, and horizontal degrees
GROUND_RADIUS, MAX_BOX_LENGTH = 500, 4
BOX_QUADS = np.array([[0, 1, 2, 3], [5, 4, 7, 6], [4, 0, 3, 7], [1, 5, 6, 2], [3, 2, 6, 7]])  # open at the bottom


def make_photo_camera(
    width: int,
    height: int,
    horizon: float | None = None,
    camera_height: float = CAMERA_HEIGHT,
    field_of_view: float = FIELD_OF_VIEW,
) -> Camera:
    """Return a level camera whose horizon is the row `horizon`. Default: the middle row."""
    horizon = (height - 1) / 2 if horizon is None else horizon
    check_range("horizon", horizon, -height, 0.95 * height)
    if 0 < horizon < 1:
        raise HeliosError(f"horizon is a row in pixels, not a fraction: got {horizon:g} for {height} rows")
    check_range("camera_height", camera_height, 0.1, 50)
    check_range("field_of_view", field_of_view, 5, 150)
    focal_length = width / 2 / np.tan(np.radians(field_of_view / 2))
    intrinsics = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, horizon], [0, 0, 1]])
    return Camera(intrinsics, make_look_at_pose((0, 0, camera_height), (1, 0, camera_height)), width, height)


def make_box_vertices(camera: Camera, box: Box) -> np.ndarray:
    """Return the corners (8, 3) of a solid that stands on the ground, and whose outline in the image is `box`."""
    left, top, right, bottom = box
    if not (left < right and top < bottom and bottom > camera.intrinsics[1, 2]):
        raise HeliosError(f"a box must be [left, top, right, bottom] and end below the horizon, got {list(box)}")
    rays = camera.compute_rays(np.array([[left, bottom], [right, bottom], [right, top], [left, top]]))
    distance = -camera.position[2] / rays[0, 2]
    front = camera.position + distance * rays
    back = camera.position + (distance + min(MAX_BOX_LENGTH, front[0, 1] - front[1, 1])) * rays
    back[:, 2] = np.minimum(back[:, 2], front[:, 2]).clip(min=0)
    return np.vstack([front, back])


def make_photo_scene(view: View, boxes: Sequence[Box] = ()) -> Scene:
    """Return the scene of `view`, whose camera is from `make_photo_camera`."""
    ground = GROUND_RADIUS * np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    vertices = np.vstack([ground, *(make_box_vertices(view.camera, box) for box in boxes)])
    quads = np.vstack([np.arange(4), *(4 + 8 * index + BOX_QUADS for index in range(len(boxes)))])
    return Scene((view,), Mesh(vertices, triangulate_quads(quads)))
