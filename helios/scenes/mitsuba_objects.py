"""Conversion of cameras, lights and meshes to Mitsuba's objects and dictionaries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from helios.core.errors import require_extra
from helios.scenes.lights import (
    AreaLight,
    Light,
    SpotLight,
    compute_cone_angles,
    compute_intensity,
    make_light_pose,
    sample_positions,
)
from helios.scenes.scene import Camera, Mesh


@contextmanager
def discard_native_stderr() -> Iterator[None]:
    original = os.dup(2)
    with Path(os.devnull).open("wb") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


with require_extra("lights"), discard_native_stderr():  # Dr.Jit warns of an old LLVM, which scalar_rgb does not use
    import mitsuba as mi

mi.set_variant("scalar_rgb")


def make_rgb(values: Any) -> dict[str, Any]:
    return {"type": "rgb", "value": [float(value) for value in values]}


def make_sensor(camera: Camera, sample_count: int = 1, jitter: bool = False) -> dict[str, Any]:
    """Return the sensor of `camera`. Without `jitter`, a single sample lies at its pixel's center.

    Mitsuba's pixels are square, so the film has `camera.height * fx / fy` rows.
    """
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics
    film = {"width": camera.width, "height": max(1, round(camera.height * fx / fy)), "rfilter": {"type": "box"}}
    return {
        "type": "perspective",
        "to_world": mi.ScalarTransform4f(camera.camera_to_world @ np.diag([-1, -1, 1, 1])),  # x is left, y is up
        "fov": float(np.degrees(2 * np.arctan(camera.width / (2 * fx)))),
        "principal_point_offset_x": float(0.5 - (cx + 0.5) / camera.width),
        "principal_point_offset_y": float(0.5 - (cy + 0.5) / camera.height),
        "film": {"type": "hdrfilm", **film},
        "sampler": {"type": "multijitter", "sample_count": sample_count, "jitter": jitter},
    }


def make_emitters(light: Light) -> list[dict[str, Any]]:
    """Return the scene entries that together emit `light`, and that no camera sees."""
    pose, intensity = make_light_pose(light), compute_intensity(light)
    if isinstance(light, AreaLight):
        emitter: dict[str, Any] = {"type": "area", "radiance": make_rgb(intensity / light.size**2)}
        to_world = mi.ScalarTransform4f(pose).scale(light.size / 2)
        return [{"type": "rectangle", "to_world": to_world, "visibility": "secondary", "emitter": emitter}]
    positions = sample_positions(light)
    emitter = {"type": "point", "intensity": make_rgb(intensity / len(positions))}
    if isinstance(light, SpotLight):
        outer, inner = np.degrees(compute_cone_angles(light)).tolist()
        emitter |= {"type": "spot", "cutoff_angle": outer, "beam_width": inner}
    poses = np.tile(pose, (len(positions), 1, 1))
    poses[:, :3, 3] = positions
    return [emitter | {"to_world": mi.ScalarTransform4f(matrix)} for matrix in poses]


def make_shape(mesh: Mesh, bsdf: dict[str, Any], texcoords: np.ndarray | None = None) -> Any:
    """Return `mesh` as a `mi.Mesh`, with `bsdf` on both sides."""
    shape: Any = mi.Mesh("mesh", face_normals=mesh.normals is None)
    fields = {"positions": mesh.vertices, "normals": mesh.normals, "texcoords": texcoords}
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in fields.items() if array is not None}
    shape.from_fields(np.ascontiguousarray(mesh.faces, np.uint32), **arrays)
    shape.set_bsdf(mi.load_dict({"type": "twosided", "bsdf": bsdf}))
    return shape
