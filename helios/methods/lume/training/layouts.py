"""Random rooms and streets. Units are meters, z is up, the ground is z = 0, and the cameras are above the origin."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from helios.methods.lume.training.materials import Material, sample_material

# Profiles of solids of revolution: (radius, height) pairs in a unit cube.
PRISM: list = [(0, 0), (1, 0), (1, 1), (0, 1)]
SPHERE: list = [(0, 0), (0.7, 0.15), (1, 0.5), (0.7, 0.85), (0, 1)]
FRUSTUM: list = [(0, 0), (1, 0), (0.7, 1), (0, 1)]
CAMERA_CLEARANCE = 1.0  # meters between the origin and any furniture


@dataclass
class Layout:
    """`solids` are triangles (N, 3, 3), a material, and whether a coarse reconstruction would miss the solid."""

    outdoor: bool
    solids: list[tuple[np.ndarray, Material, bool]] = field(default_factory=list)

    def add_solid(
        self,
        base: np.ndarray | tuple,
        size: np.ndarray | tuple,
        material: Material,
        profile: list = PRISM,
        side_count: int = 4,
        yaw: float = 0,
        is_detail: bool = False,
    ) -> None:
        """Add a solid of revolution, by default a box, that stands on the point `base`."""
        angles = np.pi * (2 * np.arange(side_count + 1) + 1) / side_count
        outline = np.stack([np.cos(angles), np.sin(angles)], 1) / (2 * np.cos(np.pi / side_count))
        rings = np.array([[(*(radius * point), height) for point in outline] for radius, height in profile])
        a, b, c, d = rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]
        triangles = np.concatenate([np.stack([a, b, c], 2)[1:], np.stack([a, c, d], 2)[:-1]]).reshape(-1, 3, 3)
        rotation = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        self.solids.append((triangles * size @ rotation + base, material, is_detail))


def add_object(rng: Generator, layout: Layout, base: np.ndarray | tuple, size: np.ndarray, material: Material) -> None:
    """Add a solid of a random shape. A small one may be missing from the coarse geometry."""
    profile, side_count = [PRISM, PRISM, SPHERE, FRUSTUM][rng.integers(4)], int(rng.choice([4, 12]))
    is_detail = size.max() < 0.3 and rng.random() < 0.5
    layout.add_solid(base, size, material, profile, side_count, rng.uniform(0, np.pi), is_detail)


def add_furniture(rng: Generator, layout: Layout, x: float, y: float, materials: list[Material]) -> None:
    """Add a table, a chair, shelves or a cabinet, with objects on top."""
    material = materials[rng.integers(len(materials))]
    (width, depth), height = rng.uniform(0.45, 1.4, 2), rng.uniform(0.4, 1)
    if np.hypot(max(abs(x) - width / 2, 0), max(abs(y) - depth / 2, 0)) < CAMERA_CLEARANCE:
        return
    category = rng.choice(["table", "chair", "shelves", "cabinet"])
    if category == "cabinet":
        height *= rng.choice([1, 2])
        layout.add_solid((x, y, 0), (width, depth, height), material)
    else:
        height *= 2 if category == "shelves" else 1
        for level in np.linspace(height, 0.2, 4 if category == "shelves" else 1):
            layout.add_solid((x, y, level - 0.06), (width, depth, 0.06), material)
        for u, v in 0.45 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
            layout.add_solid((x + u * width, y + v * depth, 0), (0.06, 0.06, height - 0.01), material)
    if category == "chair":
        layout.add_solid((x, y + rng.choice([-0.45, 0.45]) * depth, height), (width, 0.08, 0.45), material)
    for u, v in rng.uniform(-0.4, 0.4, (rng.integers(5), 2)):
        base, size = (x + u * width, y + v * depth, height), rng.uniform(0.08, 0.4, 3)
        add_object(rng, layout, base, size, materials[rng.integers(len(materials))])


def sample_room(rng: Generator) -> Layout:
    layout, materials = Layout(outdoor=False), [sample_material(rng) for _ in range(12)]
    low, high, height = -rng.uniform(1.3, 3.5, 2), rng.uniform(1.8, 4.5, 2), rng.uniform(2.5, 3.4)
    center, extent = np.append((low + high) / 2, 0), np.append(high - low, height)
    up = np.array([0, 0, 1])
    layout.add_solid(center - 0.1 * up, (*extent[:2], 0.1), sample_material(rng, (0.05, 0.6), 0.3))
    layout.add_solid(center + height * up, (*extent[:2], 0.1), sample_material(rng, (0.5, 0.85), 0.05, 0.2))
    wall = sample_material(rng, (0.3, 0.85), 0.15, 0.2)
    for axis, side in ((0, -1), (0, 1), (1, -1), (1, 1)):
        normal, tangent = np.eye(3)[axis], np.eye(3)[1 - axis]
        base = center + side * normal * extent / 2
        material = wall if rng.random() < 0.7 else sample_material(rng, (0.1, 0.8), 0.3)
        layout.add_solid(base, np.where(normal, 0.02, extent), material)
        for _ in range(rng.integers(2, 7)):  # pictures, doors and wall cabinets
            offset = rng.uniform(-0.45, 0.45) * extent * tangent + rng.choice([0, rng.uniform(0.8, 1.8)]) * up
            size = np.where(normal, rng.uniform(0.03, 0.08) * rng.choice([1, 1, 9]), rng.uniform(0.3, 1.3, 3))
            layout.add_solid(base + offset, size, materials[rng.integers(len(materials))])
    for x, y in rng.uniform(low + 0.3, high - 0.3, (int(rng.uniform(0.4, 0.8) * extent[:2].prod()), 2)):
        add_furniture(rng, layout, x, y, materials)
    return layout


def add_vehicle(rng: Generator, layout: Layout, x: float, y: float, dark: Material) -> None:
    paint = replace(sample_material(rng, (0.02, 0.8), 0.5, 0.1), roughness=0.2)
    length, height = (rng.uniform(5, 8), rng.uniform(1.8, 2.8)) if rng.random() < 0.2 else (4.4, 0.7)
    layout.add_solid((x, y, 0.3), (1.8, length, height), paint)
    layout.add_solid((x, y, 1), (1.7, 2.8, 0.5), dark, FRUSTUM)
    for u, v in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        layout.add_solid((x + 0.8 * u, y + 0.32 * v * length, 0), (0.3, 0.7, 0.7), dark, SPHERE, 8)


def sample_street(rng: Generator) -> Layout:
    layout, materials = Layout(outdoor=True), [sample_material(rng) for _ in range(6)]
    dark, foliage = sample_material(rng, (0.02, 0.05), 0.1, 0), sample_material(rng, (0.1, 0.25), 0, 1)
    foliage = replace(foliage, texture=foliage.texture * np.float32([0.6, 1, 0.3]), roughness=None)
    marking, sidewalk = sample_material(rng, (0.5, 0.85), 0.2, 0), sample_material(rng, (0.15, 0.5), 0.1)
    layout.add_solid((0, 0, -1), (160, 160, 1), replace(sample_material(rng, (0.06, 0.25), 0.05, 0.1), tile_size=8))
    for x in (rng.uniform(-2, -1) + 3.3 * np.arange(-1, 3)).tolist():
        for y in map(float, range(-40, 40, 7)):
            layout.add_solid((x, y, 0), (0.18, 3, 0.004), marking, is_detail=True)
    y = rng.uniform(-20, 20)
    for x in np.arange(-4, 4, 1.1):  # a crosswalk
        layout.add_solid((x, y, 0), (0.5, 3, 0.006), marking, is_detail=True)
    for side in (-1, 1):
        curb, setback, y = rng.uniform(4, 9), rng.uniform(2, 8), -50.0
        layout.add_solid((side * (curb + 10), 0, 0), (20, 160, 0.14), sidewalk)
        while (y := y + (length := rng.uniform(8, 18))) < 60:
            facade = replace(sample_material(rng, (0.1, 0.7), 0.3, 0.9), tile_size=rng.uniform(5, 14))
            base = (side * (curb + setback + 5 + rng.uniform(0, 2)), y - length / 2, 0)
            layout.add_solid(base, (10, length * rng.uniform(0.7, 1), rng.uniform(3, 16)), facade)
        for y in rng.uniform(-30, 30, rng.integers(2, 9)):  # trees, and poles with signs
            x, height, is_tree = side * (curb + rng.uniform(0.5, 2)), rng.uniform(2, 4), rng.random() < 0.6
            layout.add_solid((x, y, 0), (0.2, 0.2, height + 0.5), materials[0])
            for offset in rng.normal(0, 0.7, (7, 3)) if is_tree else ():
                layout.add_solid(np.add(offset, (x, y, height)), rng.uniform(1, 2.5, 3), foliage, SPHERE, 6)
            layout.add_solid((x, y, height), (0.8, 0.25, 0.8), materials[1], is_detail=rng.random() < 0.5)
        for y in rng.uniform(-20, 20, 8):
            base, size = (side * (curb + rng.uniform(-1, 2)), y, 0), rng.uniform(0.4, (1, 2, 1.8))
            add_object(rng, layout, base, size, materials[rng.integers(len(materials))])
    for x, y in rng.uniform((-5, -25), (5, 25), (rng.integers(3, 12), 2)):
        if abs(x) > 2.5 or abs(y) > 6.5:
            add_vehicle(rng, layout, x, y, dark)
    return layout
