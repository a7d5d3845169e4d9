"""Path tracing of a random layout from nearby cameras, under each of its lights separately."""

import zlib
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator

from helios.core.progress import track_progress
from helios.methods.lume.config import PALETTE_DIRECTIONS, VIEW_COUNT, CompactConfig
from helios.methods.lume.training.layouts import Layout, sample_room, sample_street
from helios.methods.lume.training.materials import Material
from helios.methods.lume.training.rendered_scenes import check_scene_size, list_scene_files
from helios.models.checkpoint import write_tensors
from helios.scenes.lights import AreaLight, Light, PointLight, SpotLight
from helios.scenes.mitsuba_objects import make_emitters, make_rgb, make_sensor, make_shape, mi
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Camera, Mesh, make_look_at_pose, normalize_vectors

LIGHT_COUNT = 4
PATH_TRACER = {"type": "path", "max_depth": 4}
PALETTE_FILL = 0.2  # ambient light in a palette image, as a bounced flash leaves no shadow black
ALBEDO_OFFSET = 0.02


def make_mesh(triangles: np.ndarray) -> Mesh:
    return Mesh(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3))


def make_textured_shape(triangles: np.ndarray, material: Material) -> Any:
    """Return a Mitsuba mesh, with the texture projected along the dominant axis of each triangle's normal."""
    texture = {"type": "bitmap", "bitmap": mi.Bitmap(material.texture), "raw": True, "wrap_mode": "mirror"}
    bsdf: dict[str, Any] = {"type": "diffuse", "reflectance": texture}
    if material.roughness:
        bsdf = {"type": "principled", "base_color": texture, "roughness": material.roughness}
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    axes = np.array([[1, 2], [0, 2], [0, 1]])[np.abs(normals).argmax(1)]
    coordinates = np.take_along_axis(triangles, axes[:, None], 2).reshape(-1, 2) / material.tile_size
    return make_shape(make_mesh(triangles), bsdf, coordinates)


def sample_cameras(rng: Generator, outdoor: bool, width: int, height: int) -> list[Camera]:
    """Return `VIEW_COUNT` cameras that pan in steps, so that each overlaps the next."""
    field_of_view = np.radians(rng.uniform(50, 80))
    focal_length = width / (2 * np.tan(field_of_view / 2))
    intrinsics = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])
    yaws = rng.uniform(0, 2 * np.pi) + field_of_view * np.cumsum(rng.uniform(0.2, 0.65, VIEW_COUNT))
    slope = rng.uniform(-0.15, 0.03) if outdoor else rng.uniform(-0.6, -0.05)
    cameras = []
    for yaw in yaws:
        position = rng.uniform((-0.35, -0.35, 1.3), (0.35, 0.35, 1.8))
        target = position + np.array([np.cos(yaw), np.sin(yaw), slope + rng.normal(0, 0.05)])
        cameras.append(Camera(intrinsics, make_look_at_pose(tuple(position), tuple(target)), width, height))
    return cameras


def apply_bilateral_filter(image: np.ndarray, guide: np.ndarray, dilation: int) -> np.ndarray:
    """Filter `image` (V, H, W, 3) over 3×3 taps, with weights of unit variance in `guide` (V, H, W, C)."""
    height, width = image.shape[1:3]
    margins = [(0, 0), (dilation, dilation), (dilation, dilation), (0, 0)]
    padded = np.pad(np.concatenate([image, np.ones_like(image[..., :1]), guide], -1), margins, "edge")
    total = np.zeros((*image.shape[:3], 4), np.float32)
    for row, column in product(range(3), repeat=2):
        window = padded[:, dilation * row :, dilation * column :][:, :height, :width]
        distance = np.einsum("...c,...c", difference := window[..., 4:] - guide, difference)
        total += np.exp(-(distance + (row - 1) ** 2 + (column - 1) ** 2) / 2)[..., None] * window[..., :4]
    return total[..., :3] / total[..., 3:]


class LayoutRenderer:
    """Renders `layout` from `cameras`. Results are (V, H, W, C), and every render has the same pixel samples."""

    def __init__(self, layout: Layout, cameras: list[Camera], sample_count: int) -> None:
        groups = defaultdict(list)
        for triangles, material, _ in layout.solids:
            groups[material].append(triangles)
        self.cameras, self.sample_count = cameras, sample_count
        self.shapes = [make_textured_shape(np.concatenate(parts), material) for material, parts in groups.items()]
        coarse_triangles = [triangles for triangles, _, is_detail in layout.solids if not is_detail]
        self.coarse = LightingRenderer(make_mesh(np.concatenate(coarse_triangles)))
        self.depth = np.stack([self.coarse.render_depth(camera) for camera in cameras])
        buffers = self.render([], {"type": "aov", "aovs": "a:albedo,n:sh_normal,p:position"}, cameras)[..., -9:]
        self.albedo, self.normals, self.positions = np.split(buffers, 3, -1)

    def render(self, emitters: list[dict[str, Any]], integrator: dict[str, Any], cameras: list[Camera]) -> np.ndarray:
        entries = {f"entry_{index}": entry for index, entry in enumerate(self.shapes + emitters)}
        scene = mi.load_dict({"type": "scene", "integrator": integrator, **entries}, optimize=False)
        sensors = [mi.load_dict(make_sensor(camera, self.sample_count)) for camera in cameras]
        return np.stack([np.array(mi.render(scene, sensor=sensor)) for sensor in sensors])

    def render_radiance(
        self, emitters: list[dict[str, Any]], lighting_maps: np.ndarray | None = None, background: Any = 0
    ) -> np.ndarray:
        """Return the radiance less `background`, denoised within the edges of the normals and `lighting_maps`."""
        guide = 4 * self.normals
        if lighting_maps is not None:
            luminance = lighting_maps.mean(-1, keepdims=True)
            guide = np.concatenate([guide, 6 * np.log(luminance + 0.3 * luminance.mean() + 1e-12)], -1)
        shading = (self.render(emitters, PATH_TRACER, self.cameras) - background) / (self.albedo + ALBEDO_OFFSET)
        for dilation in (1, 2) if lighting_maps is None else (1, 2, 3):  # an à-trous filter
            shading = apply_bilateral_filter(shading, guide, dilation)
        return shading * (self.albedo + ALBEDO_OFFSET)

    def render_lighting_maps(self, light: Light) -> np.ndarray:
        """Return the maps of the coarse geometry. A light with no size gets one sample, so it is supersampled."""
        scale, size = 1 if light.size else 2, (self.cameras[0].width, self.cameras[0].height)
        maps = (
            self.coarse.render_lighting_map(x.resize(*np.multiply(scale, size).tolist()), [light]) for x in self.cameras
        )
        return np.stack([cv2.resize(lighting_map, size, interpolation=cv2.INTER_AREA) for lighting_map in maps])

    def limit_position(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return `end`, moved towards `start` if a surface is between them or close behind it."""
        direction, distance = normalize_vectors(end - start), np.linalg.norm(end - start)
        hit = self.coarse.scene.ray_intersect(mi.Ray3f(start.tolist(), direction.tolist()))
        return start + direction * min(distance, 0.75 * hit.t)

    def render_palette(self, index: int) -> np.ndarray:
        """Return (4, H, W, 3): view `index` under a light from each palette direction, without falloff."""
        camera, depth, images = self.cameras[index], self.depth[index], []
        distance = float(np.median(depth[depth > 0]))
        for direction in PALETTE_DIRECTIONS.values():
            offset = camera.camera_to_world[:3, :3] @ (distance * np.add(direction.vector, (0, 0, 1)))
            position = self.limit_position(camera.position, camera.position + offset)
            emitters = make_emitters(PointLight(position=tuple(position), power=4 * np.pi**2))
            radiance = self.render(emitters, {"type": "direct", "bsdf_samples": 0}, [camera])[0]
            squared_distance = np.square(self.positions[index] - position).sum(-1, keepdims=True)
            images.append(radiance * squared_distance + PALETTE_FILL * self.albedo[index])
        return np.stack(images)

    def sample_light(self, rng: Generator, outdoor: bool) -> Light:
        """Return a white light of 100 W, near a visible point and in line of sight of its camera."""
        visible = np.argwhere((self.depth > 0) & (self.depth <= max(15, np.median(self.depth))))
        index = tuple(visible[rng.integers(len(visible))])
        target, camera = self.positions[index], self.cameras[index[0]]
        end = target + rng.uniform(-0.2, 0.9) * (camera.position - target) + rng.normal(0, 2 if outdoor else 0.7, 3)
        end[2] = rng.uniform(0.6, 7 if outdoor else 2.6)
        position = self.limit_position(camera.position, end)
        common: dict[str, Any] = {"position": tuple(position), "power": 100}
        direction = tuple(normalize_vectors(target - position) + rng.normal(0, 0.2, 3))
        match rng.choice(["point", "spot", "area"], p=[0.4, 0.4, 0.2]):
            case "point":
                return PointLight(**common)
            case "spot":
                return SpotLight(**common, direction=direction, angle=rng.uniform(35, 140), blend=rng.random())
        return AreaLight(**common, direction=direction, size=rng.uniform(0.2, 0.7))

    def render_daylight(self, rng: Generator, outdoor: bool) -> np.ndarray:
        """Return (2, V, H, W, 3): the sky and the sun outdoors, and indoors a ceiling panel and a low panel."""
        if outdoor:
            sky = self.render([{"type": "constant"}], PATH_TRACER | {"max_depth": 1}, self.cameras)
            sun = {"type": "directional", "direction": [*rng.normal(size=2), -1.0], "irradiance": make_rgb((3, 3, 3))}
            sky_light = self.render_radiance([{"type": "constant"}], background=sky) + sky * rng.uniform(
                (0.4, 0.5, 0.7), 0.8
            )
            return np.stack([sky_light, self.render([sun], PATH_TRACER, self.cameras)]).astype(np.float32)
        x, y, z = self.cameras[0].position
        panels: list[Any] = [((x, y, 2.45), (0, 0, -1)), ((x, y, z), (*rng.normal(size=2), 0))]
        lights = [AreaLight(position=position, direction=direction, power=100) for position, direction in panels]
        return np.stack([self.render_radiance(make_emitters(light)) for light in lights])


def render_scene(seed: list[int], width: int, height: int, sample_count: int) -> dict[str, np.ndarray]:
    """Return the fields of a `RenderedScene`. `seed` determines the scene, whatever its size and sample count."""
    rng = np.random.default_rng(seed)
    layout = sample_street(rng) if rng.random() < 0.4 else sample_room(rng)
    cameras = sample_cameras(rng, layout.outdoor, width, height)
    renderer = LayoutRenderer(layout, cameras, sample_count)
    lights = [renderer.sample_light(rng, layout.outdoor) for _ in range(LIGHT_COUNT)]
    lighting_maps = np.stack([renderer.render_lighting_maps(light) for light in lights])
    images = {
        "radiance": np.stack(list(map(renderer.render_radiance, map(make_emitters, lights), lighting_maps))),
        "lighting_maps": lighting_maps,
        "daylight": renderer.render_daylight(rng, layout.outdoor),
        "palette": np.stack([renderer.render_palette(index) for index in range(VIEW_COUNT)], 1),
        "albedo": renderer.albedo,
    }
    return {name: np.moveaxis(image, -1, -3).clip(0, 1e4).astype(np.float16) for name, image in images.items()} | {
        "positions": np.moveaxis(renderer.positions, -1, -3),
        "depth": renderer.depth,
        "intrinsics": cameras[0].intrinsics,
        "camera_to_world": np.stack([camera.camera_to_world for camera in cameras]),
    }


def render_dataset(directory: Path, split: str, count: int, size: tuple[int, int], sample_count: int) -> None:
    """Write scenes 0 to `count` − 1 of `split` to `directory/split`. Existing files are kept."""
    CompactConfig.parse({"size": size}, "--size")
    if paths := list_scene_files(directory, split):
        check_scene_size(paths[0], size)
    for index in track_progress(range(count), f"rendering {split}", count):
        if not (path := directory / split / f"scene-{index:05}.safetensors").exists():
            arrays = render_scene([zlib.crc32(split.encode()), index], *size, sample_count)
            write_tensors(path, {name: torch.from_numpy(array) for name, array in arrays.items()}, "rendering")
