"""Meshes and point clouds in trimesh's file formats."""

import io
import re
from pathlib import Path

import numpy as np

from helios.core.errors import HeliosError, prefix_errors, require_extra
from helios.scenes.scene import Mesh

CREASE_ANGLE = np.radians(30)  # sharper edges are not smoothed
MAX_FILE_BYTES = 500_000_000
MAX_COUNTS = {"face": 5_000_000, "vertex": 20_000_000}
MAX_ROUNDING_STEP = 0.02  # meters between the float32 values of a coordinate


def check_count(element: str, count: int) -> None:
    if count > MAX_COUNTS.get(element, count):
        raise HeliosError(f"its {element} count, {count:,}, exceeds the limit of {MAX_COUNTS[element]:,}: decimate it")


def check_ply(content: bytes) -> None:
    """Raise `HeliosError` if the header states too many elements, or more than an ASCII body has."""
    header, _, body = content.partition(b"end_header")
    counts = {name.decode(): int(count) for name, count in re.findall(rb"(?m)^element +(\w+) +(\d+)", header)}
    for element, count in counts.items():
        check_count(element, count)
    if b"format ascii" in header:
        rows, expected = body.strip(), sum(counts.values())
        row_count, last_row = rows.count(b"\n") + bool(rows), rows.rpartition(b"\n")[2].split()
        if row_count == expected and list(counts)[-1] == "face" and counts["face"]:
            row_count -= len(last_row) <= int(last_row[0])  # a face's row starts with its vertex count
        if row_count < expected:
            raise HeliosError(f"the file is truncated: its header states {expected} rows, and it has {row_count}")


def load_mesh(path: Path, scale: float) -> Mesh:
    """Load a mesh, or a point cloud as a mesh without faces, and multiply its coordinates by `scale`."""
    with require_extra("lights"):
        import trimesh

    with prefix_errors(path):
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise HeliosError(f"its {size // 10**6} MB exceed the limit of {MAX_FILE_BYTES // 10**6} MB: decimate it")
        content, file_type = path.read_bytes(), path.suffix[1:].lower()
        if file_type == "ply":
            check_ply(content)
        try:
            resolver = trimesh.resolvers.FilePathResolver(str(path))
            parts = trimesh.load_scene(io.BytesIO(content), file_type, resolver, skip_materials=True)
        except (NotImplementedError, KeyError, IndexError, TypeError):
            raise HeliosError("not a PLY, OBJ, GLB, STL or OFF mesh") from None
        # trimesh fills a primitive that it cannot decode with zeros.
        if b"KHR_draco_mesh_compression" in content and not all(x.vertices.any() for x in parts.geometry.values()):
            raise HeliosError("its Draco compression cannot be decoded: install DracoPy, or export it uncompressed")
        clouds = [part.vertices for part in parts.dump() if isinstance(part, trimesh.PointCloud)]
        mesh = parts.to_mesh()
        check_count("face", len(mesh.faces))
        vertices = mesh.vertices if len(mesh.faces) else np.vstack([np.zeros((0, 3)), *clouds])
        if not len(vertices := vertices[np.isfinite(vertices).all(1)]):
            raise HeliosError("it has no faces and no points")
        is_float32 = file_type == "stl" or re.search(rb"property float(32)? x", content[:4096])
        if is_float32 and (step := scale * np.spacing(np.float32(np.abs(vertices).min(0).max()))) > MAX_ROUNDING_STEP:
            raise HeliosError(f"its float32 coordinates are rounded to {step:.2g} m: export doubles, or recenter it")
    if not len(mesh.faces):
        return Mesh(scale * vertices, np.zeros((0, 3), int))
    mesh = trimesh.graph.smooth_shade(mesh, CREASE_ANGLE, facet_minarea=None)
    return Mesh(scale * np.asarray(mesh.vertices), np.asarray(mesh.faces), np.asarray(mesh.vertex_normals))
