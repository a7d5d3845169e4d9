"""Operations on triangle meshes."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from helios.scenes.scene import Mesh, normalize_vectors


def triangulate_quads(quads: np.ndarray) -> np.ndarray:
    """Split `quads` (N, 4) into faces (2N, 3) with the same winding."""
    return np.vstack([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])


def make_grid_faces(height: int, width: int) -> np.ndarray:
    """Return the faces of a row-major grid of vertices. They face a camera whose pixels the vertices are."""
    corners = np.arange(height * width).reshape(height, width)[:-1, :-1].reshape(-1, 1)
    return triangulate_quads(corners + np.array([0, width, width + 1, 1]))


def select_faces(mesh: Mesh, mask: np.ndarray) -> Mesh:
    """Return the faces of `mesh` in `mask` (F,), without unused vertices."""
    faces, is_used = mesh.faces[mask], np.zeros(len(mesh.vertices), bool)
    is_used[faces] = True
    normals = None if mesh.normals is None else mesh.normals[is_used]
    return Mesh(mesh.vertices[is_used], (np.cumsum(is_used) - 1)[faces], normals)


def concatenate_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Join `meshes`, all of which have normals."""
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    faces = np.vstack([mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=True)])
    normals = np.vstack([mesh.normals for mesh in meshes if mesh.normals is not None])
    return Mesh(np.vstack([mesh.vertices for mesh in meshes]), faces, normals)


def smooth_mesh(mesh: Mesh, position_steps: int, normal_steps: int) -> Mesh:
    """Return `mesh` after Laplacian smoothing, with vertex normals that are smoothed further."""
    face_indices = np.arange(mesh.faces.size) // 3
    shape = (len(mesh.vertices), len(mesh.faces))
    incidence = sparse.csr_array((np.ones(mesh.faces.size, np.float32), (mesh.faces.ravel(), face_indices)), shape)
    adjacency = incidence @ incidence.T
    averaging = sparse.diags_array(1 / np.maximum(adjacency.sum(1), 1)) @ adjacency
    vertices = mesh.vertices
    for _ in range(position_steps):
        vertices = averaging @ vertices
    first, second, third = vertices[mesh.faces.T]
    normals = incidence @ normalize_vectors(np.cross(second - first, third - first))
    for _ in range(normal_steps):
        normals = averaging @ normals
    return Mesh(vertices, mesh.faces, normalize_vectors(normals))
