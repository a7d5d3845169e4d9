"""Render the example image: `python tools/render_street.py examples/street.jpg`.

Needs the `render` extra. Units are meters; x is right, y is up and the camera looks along −z.
"""

from pathlib import Path
from typing import Any

import cv2
import mitsuba as mi
import numpy as np
import typer
from PIL import Image

mi.set_variant("scalar_rgb")
Transform = mi.ScalarTransform4f
Vector = tuple[float, float, float]
Material = dict[str, Any]

rng = np.random.default_rng(4)
shapes: list[Any] = []
CURB = 7.2


def make_matte(*color: float) -> Material:
    return {"type": "diffuse", "reflectance": {"type": "rgb", "value": color}}


def make_glossy(*color: float) -> Material:
    return {"type": "roughplastic", "alpha": 0.06, "diffuse_reflectance": {"type": "rgb", "value": color}}


def make_textured(color: Vector, tile: Vector, strength: float) -> Material:
    """Return a diffuse material with multi-octave noise, repeated `tile` times."""
    octaves = (Image.fromarray(rng.normal(size=(n, n)).astype(np.float32)) for n in (6, 24, 96, 512))
    grain = sum(np.asarray(octave.resize((512, 512), Image.Resampling.BICUBIC)) for octave in octaves)
    texture = np.multiply.outer(np.exp(strength * grain), color).clip(0, 1).astype(np.float32)
    bitmap = {"type": "bitmap", "bitmap": mi.Bitmap(texture), "raw": True, "wrap_mode": "mirror"}
    return {"type": "diffuse", "reflectance": bitmap | {"to_uv": Transform().scale(tile)}}


WHITE, YELLOW, METAL = make_matte(0.6, 0.6, 0.57), make_matte(0.6, 0.4, 0.04), make_matte(0.09, 0.1, 0.1)
GLASS, RUBBER = make_glossy(0.015, 0.022, 0.03), make_matte(0.012, 0.012, 0.012)


def add_box(center: Vector, size: Vector, material: Material) -> None:
    shapes.append({"type": "cube", "to_world": Transform().translate(center).scale(np.divide(size, 2)), "m": material})


def add_rod(start: Vector, end: Vector, radius: float, material: Material) -> None:
    shapes.append({"type": "cylinder", "p0": start, "p1": end, "radius": radius, "m": material})


def add_mesh(vertices: np.ndarray, faces: np.ndarray, material: Material, smooth: bool = False) -> None:
    shape: Any = mi.Mesh("mesh", face_normals=not smooth)
    shape.from_fields(np.ascontiguousarray(faces, np.uint32), np.ascontiguousarray(vertices, np.float32))
    shape.set_bsdf(mi.load_dict({"type": "twosided", "m": material}))
    shapes.append(shape)


def add_hull(x: float, z: float, slices: list[Vector], material: Material) -> None:
    """Add a smooth surface through rounded rectangles, each (height, half width, half length)."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    across, along = (np.sign(wave) * np.abs(wave) ** 0.3 for wave in (np.cos(angles), np.sin(angles)))
    rings = [np.stack([x + w * across, np.full(48, y), z + length * along], 1) for y, w, length in slices]
    current = np.arange(48 * (len(slices) - 1))
    neighbor = current - current % 48 + (current + 1) % 48
    faces = np.hstack([[current, current + 48, neighbor], [neighbor, current + 48, neighbor + 48]]).T
    add_mesh(np.concatenate(rings), faces, material, smooth=True)


def add_car(x: float, z: float, paint: Material) -> None:
    add_hull(x, z, [(0.22, 0.8, 2.05), (0.42, 0.89, 2.21)], RUBBER)
    body = [(0.4, 0.9, 2.24), (0.62, 0.92, 2.26), (0.66, 0.9, 2.18), (0.97, 0.87, 2.14), (1.05, 0.7, 1.7)]
    add_hull(x, z, body, paint)
    add_hull(x, z, [(1.0, 0.81, 1.6), (1.41, 0.64, 0.95)], GLASS)
    add_hull(x, z, [(1.39, 0.66, 1.0), (1.45, 0.6, 0.9), (1.48, 0.01, 0.01)], paint)
    add_box((x, 0.76, z + 2.17), (0.34, 0.15, 0.03), WHITE)
    for side in (-1, 1):
        add_box((x + 0.6 * side, 0.86, z + 2.05), (0.38, 0.14, 0.16), make_glossy(0.5, 0.01, 0.01))
        add_box((x + 0.97 * side, 1.06, z - 0.8), (0.2, 0.12, 0.08), paint)
        add_rod((x + 0.73 * side, 1.02, z + 1.4), (x + 0.58 * side, 1.41, z + 0.86), 0.05, paint)
        for axle in (-1.4, 1.35):
            wheel = Transform().translate((x + 0.81 * side, 0.33, z + axle)).rotate((0, 1, 0), 90 * side)
            add_rod((x + 0.68 * side, 0.33, z + axle), (x + 0.93 * side, 0.33, z + axle), 0.33, RUBBER)
            for radius, depth, material in ((0.33, 0.12, RUBBER), (0.2, 0.125, make_matte(0.3, 0.3, 0.3))):
                shapes.append({"type": "disk", "to_world": wheel.translate((0, 0, depth)).scale(radius), "m": material})


def add_tree(x: float, z: float) -> None:
    add_rod((x, 0, z), (x, 4.5, z), 0.14, make_matte(0.06, 0.04, 0.03))
    clumps = rng.uniform(-1, 1, (36, 1, 1, 3)) * (1.5, 1.6, 1.5) + (x, 5.4, z)
    leaves = clumps + rng.normal(0, 0.36, (36, 260, 1, 3)) + rng.normal(0, 0.08, (36, 260, 3, 3))
    add_mesh(leaves.reshape(-1, 3), np.arange(36 * 260 * 3).reshape(-1, 3), make_matte(0.09, 0.16, 0.035))


def add_building(side: int, near: float, length: float) -> None:
    walls = [(0.3, 0.13, 0.08), (0.45, 0.38, 0.28), (0.33, 0.32, 0.3), (0.22, 0.11, 0.08), (0.5, 0.45, 0.38)]
    floors, front, z = rng.integers(3, 7), side * (CURB + 3.6), near - length / 2
    height = 3.1 * floors + 1.4
    wall = make_textured(walls[rng.integers(5)], (2, 2, 1), 0.06)
    add_box((front + 6 * side, height / 2, z), (12, height, length), wall)
    for level in (3.9, height):
        add_box((front + 6 * side, level, z), (12.5, 0.3, length + 0.1), make_matte(0.35, 0.33, 0.3))
    for bay in np.arange(near - 1.5, near - length + 1, -2.4):
        add_box((front, 1.6, bay), (0.1, 2.3, 2), GLASS)
        for level in 3.1 * np.arange(1, floors) + 2.5:
            pane = GLASS if rng.random() < 0.75 else make_glossy(0.3, 0.28, 0.22)
            add_box((front, level, bay), (0.08, 1.7, 1.1), pane)
            add_box((front, level - 0.92, bay), (0.3, 0.12, 1.3), WHITE)
    add_box((front, 3.25, z), (0.9, 0.6, length - 3), make_matte(*rng.uniform(0.02, 0.6, 3) ** 2))


def add_street() -> None:
    add_box((0, -0.5, -150), (80, 1, 400), make_textured((0.085, 0.083, 0.082), (10, 16, 1), 0.06))
    add_box((0, 20, -260), (26, 40, 10), make_matte(0.3, 0.33, 0.38))
    for stripe in np.arange(-6.3, 6.4, 1.05):
        add_box((stripe, 0, -26), (0.5, 0.01, 3), WHITE)
    for z in np.arange(-3, -200, -7.0):
        add_box((3.3, 0, z), (0.13, 0.01, 2.6), WHITE)
        add_box((-3.3, 0, z), (0.13, 0.01, 2.6), WHITE)
    for side in (-1, 1):
        add_box((0.13 * side, 0, -100), (0.11, 0.01, 220), YELLOW)
        add_box((side * (CURB + 2), 0, -100), (4, 0.3, 260), make_textured((0.3, 0.29, 0.27), (1, 30, 1), 0.05))
        near = 2.0
        while near > -190:
            length = rng.uniform(10, 17)
            add_building(side, near, length)
            near -= length + 0.2
        for z in np.arange(-21 + 3 * side, -150, -23.0):
            add_tree(side * (CURB + 1), z - 9)
            add_rod((side * (CURB + 0.5), 0, z), (side * (CURB + 0.5), 7, z), 0.08, METAL)
            add_rod((side * (CURB + 0.5), 7, z), (side * (CURB - 1.6), 7.5, z), 0.05, METAL)
            add_box((side * (CURB - 1.8), 7.45, z), (0.7, 0.18, 0.3), WHITE)
        paints = [(0.5, 0.5, 0.5), (0.02, 0.02, 0.025), (0.25, 0.02, 0.02), (0.2, 0.21, 0.23), (0.03, 0.07, 0.2)]
        for index, z in enumerate((-12, -18.5, -33, -39.5, -46, -58, -65, -78)):
            add_car(side * (CURB - 1.2), z + side, make_glossy(*paints[(index + side) % 5]))
    add_car(1.9, -11.5, make_glossy(0.42, 0.43, 0.45))
    add_car(1.5, -44, make_glossy(0.6, 0.4, 0.02))
    add_rod((CURB + 0.4, 0, -29), (CURB + 0.4, 5.8, -29), 0.1, METAL)
    add_rod((CURB + 0.4, 5.7, -29), (1, 5.9, -29), 0.07, METAL)
    for x in (1.4, 4.4):
        add_box((x, 5.4, -28.8), (0.42, 1.15, 0.3), make_matte(0.25, 0.17, 0.02))
        glow = {"type": "area", "sampling_weight": 0.01, "radiance": {"type": "rgb", "value": (0.02, 1.2, 0.7)}}
        shapes.append({"type": "sphere", "center": (x, 5.03, -28.65), "radius": 0.14, "e": glow})


def render_photo(sensor: dict[str, Any], sample_count: int) -> Image.Image:
    """Render `shapes` by day, with automatic exposure and denoising."""
    sky = {"type": "sunsky", "sun_direction": (0.25, 0.8, 0.55), "turbidity": 3, "sun_scale": 0.25}
    scene = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 4},
        "camera": sensor,
        "sky": sky | {"to_world": Transform().rotate((1, 0, 0), -90)},
    }
    scene |= {f"s{index}": shape for index, shape in enumerate(shapes)}
    light = np.array(mi.render(mi.load_dict(scene), spp=sample_count)).clip(0)
    image = (1 - np.exp(-0.17 * light / np.median(light))) ** (1 / 2.2)
    return Image.fromarray(cv2.fastNlMeansDenoisingColored((255 * image).round().astype(np.uint8), None, 6, 10, 5, 15))


def main(output_path: Path, width: int = 1280, samples: int = 36) -> None:
    add_street()
    film = {"type": "hdrfilm", "width": width, "height": width * 9 // 16, "rfilter": {"type": "tent"}}
    view = Transform().look_at((1.3, 1.45, 0), (1.1, 1.75, -20), (0, 1, 0))
    sensor = {"type": "perspective", "fov": 62, "to_world": view, "film": film, "s": {"type": "multijitter"}}
    render_photo(sensor, samples).save(output_path, quality=92)


if __name__ == "__main__":
    typer.run(main)
