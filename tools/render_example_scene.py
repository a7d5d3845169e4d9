"""Render the bundled example scene: `python tools/render_example_scene.py helios/scenes/example`.

It shows the street of `render_street.py` in a vehicle's frame: x is forward, y is left and z is up.
"""

from pathlib import Path
from typing import Any

import numpy as np
import render_street
import trimesh
import typer
import yaml

from helios.scenes.mitsuba_objects import make_sensor
from helios.scenes.scene import Camera, make_look_at_pose

STREET_TO_WORLD = np.array([[0, 0, -1, 0], [-1, 0, 0, 1.3], [0, 1, 0, 0], [0, 0, 0, 1]])
INTRINSICS = np.array([[660, 0, 399.5], [0, 660, 224.5], [0, 0, 1]])
POSITIONS_AND_TARGETS = {
    "left": ((0, 0.5, 1.5), (10, 5.5, 1.7)),
    "front": ((0, 0, 1.5), (20, 0, 1.8)),
    "right": ((0, -0.5, 1.5), (10, -5, 1.7)),
    "above": ((2, 4.5, 6), (14, -1, 0.5)),
}
MAX_DISTANCE = 50  # beyond it, only the road and the buildings are kept
CLUMP_VERTEX_COUNT = 780  # of `add_tree`


def simplify_shape(shape: Any) -> Any:
    """Return a coarse mesh of one of the street's shapes, or None for a detail."""
    if not isinstance(shape, dict):
        vertices, faces = np.array(shape.positions()), np.array(shape.faces())
        if len(vertices) < CLUMP_VERTEX_COUNT:
            return trimesh.Trimesh(vertices, faces)
        centers = vertices.reshape(-1, CLUMP_VERTEX_COUNT, 3).mean(1)
        return trimesh.util.concatenate([trimesh.creation.icosphere(0, 0.7).apply_translation(x) for x in centers])
    if shape["type"] == "cylinder":
        return trimesh.creation.cylinder(shape["radius"], segment=[shape["p0"], shape["p1"]], sections=12)
    if shape["type"] == "cube":
        box = trimesh.creation.box((2, 2, 2), np.array(shape["to_world"].matrix))
        return box if box.extents.min() > 0.15 else None
    return None


def main(output_directory: Path, samples: int = 25) -> None:
    output_directory.mkdir(exist_ok=True)
    render_street.add_street()
    meshes = [mesh for mesh in map(simplify_shape, render_street.shapes) if mesh]
    kept = [mesh for mesh in meshes if -mesh.bounds[1, 2] < MAX_DISTANCE or mesh.extents.min() > 5]
    trimesh.util.concatenate(kept).apply_transform(STREET_TO_WORLD).export(output_directory / "street.ply")
    views = []
    for name, (position, target) in POSITIONS_AND_TARGETS.items():
        pose = make_look_at_pose(position, target).round(6) + 0.0
        sensor = make_sensor(Camera(INTRINSICS, np.linalg.inv(STREET_TO_WORLD) @ pose, 800, 450), samples, jitter=True)
        render_street.render_photo(sensor, samples).save(output_directory / f"{name}.jpg", quality=88)
        views.append({"image": f"{name}.jpg", "intrinsics": INTRINSICS.tolist(), "camera_to_world": pose.tolist()})
    scene = {"mesh": "street.ply", "up": [0, 0, 1], "views": views}
    (output_directory / "scene.yaml").write_text(yaml.safe_dump(scene, sort_keys=False, default_flow_style=None))


if __name__ == "__main__":
    typer.run(main)
