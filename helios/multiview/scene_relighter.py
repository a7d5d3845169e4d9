"""The public API for lights in 3D."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from helios.core.errors import HeliosError
from helios.core.solar import check_degrees
from helios.media.color import decode_srgb, encode_srgb
from helios.multiview.compositing import (
    add_light,
    compute_albedo_gain,
    compute_log_luminance,
    reflect_light,
    render_glow,
)
from helios.multiview.exposure import compute_exposure_gains
from helios.relighter import Relighter
from helios.runtime.threads import get_thread_count
from helios.scenes.depth_map import DepthMap
from helios.scenes.filters import fill_holes, resize_image, upsample_guided
from helios.scenes.lights import Light, check_range
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Scene, View, normalize_vectors
from helios.scenes.validation import SceneValidator

if TYPE_CHECKING:
    from helios.methods.lume import Caster

DEFAULT_MODEL, PHYSICAL = "lume-compact", "physical"
MAP_PIXEL_COUNT = 160_000
SOFT_MAP_PIXEL_COUNT = 40_000  # a light with a size takes several passes, and has no sharp shadows


class ViewCache:
    """What one view needs that stays the same when a light moves. Maps are at most `MAP_PIXEL_COUNT` pixels."""

    def __init__(self, view: View, renderer: LightingRenderer, relighter: Relighter, has_sky: bool) -> None:
        self.view, self.renderer, self.relighter, self.has_sky = view, renderer, relighter, has_sky
        self.camera = view.camera.limit_pixel_count(MAP_PIXEL_COUNT)
        self.soft_camera = view.camera.limit_pixel_count(SOFT_MAP_PIXEL_COUNT)
        self.small_image = self.downsample(view.image)
        self.light_maps: dict[Light, np.ndarray] = {}
        self.sunlit_images: dict[float | None, np.ndarray] = {None: view.image}

    @cached_property
    def depth(self) -> np.ndarray:
        return self.renderer.render_depth(self.camera)

    @cached_property
    def soft_depth(self) -> np.ndarray:
        return self.renderer.render_depth(self.soft_camera)

    def estimate_albedo_gain(self) -> np.ndarray:
        return compute_albedo_gain(self.small_image, self.relighter.albedo(self.small_image))

    def render_light_map(self, light: Light) -> np.ndarray:
        camera, depth = (self.soft_camera, self.soft_depth) if light.size else (self.camera, self.depth)
        light_map = self.renderer.render_lighting_map(camera, [light], depth)
        if not self.has_sky:
            light_map = fill_holes(light_map, cv2.erode((depth > 0).astype(np.uint8), np.ones((3, 3), np.uint8)))
        # The median removes the thin false shadows of coarse geometry, whose outlines then snap to the image's.
        light_map = cv2.medianBlur(np.sqrt(light_map), 3 if light.size else 5)
        guide = compute_log_luminance(self.small_image)
        return upsample_guided(light_map, guide, radius=1, epsilon=0.02).clip(min=0) ** 2

    def render_lighting_map(self, lights: Sequence[Light]) -> np.ndarray:
        """Return the sum of the maps of `lights`, and render only those that the previous call did not have."""
        cached = self.light_maps
        self.light_maps = maps = {x: cached[x] if x in cached else self.render_light_map(x) for x in lights}
        return sum((maps[light] for light in lights), np.zeros(self.small_image.shape, np.float32))

    def relight_to_sun(self, sun: float | None) -> np.ndarray:
        """Return the uint8 view under `sun`, without the lamps that the network would invent for each view."""
        images = self.sunlit_images
        if sun is not None and sun not in images:
            relit = self.relighter(self.view.image, sun, lights=0, headlamps=False)
            self.sunlit_images = images = {None: self.view.image, sun: relit}
        return images[sun]

    def downsample(self, image: np.ndarray) -> np.ndarray:
        return resize_image(image, self.camera.width, self.camera.height)

    def upsample(self, image: np.ndarray) -> np.ndarray:
        return resize_image(image, self.view.camera.width, self.view.camera.height)

    def composite(
        self, reflected: np.ndarray, lights: Sequence[Light], sun: float | None, ambient: float
    ) -> np.ndarray:
        glow = sum(render_glow(self.renderer, self.camera, light) for light in lights)
        added = reflected + self.upsample(glow) if isinstance(glow, np.ndarray) else reflected
        return encode_srgb(add_light(ambient * decode_srgb(self.relight_to_sun(sun)), added))


class SceneRelighter:
    """Relights the views of `scene`. Geometry, albedo and the maps of unchanged lights are kept between calls.

    Args:
        model: A Lume-Palette model's name or directory, or `physical`, which is albedo times lighting map.
        relighter: The HELIOS model behind the albedo and `sun`. Default: the bundled one.
        base: The Flux.2 Klein model under Lume-Palette's LoRAs. Default: the one that they were trained on.
    """

    def __init__(
        self,
        scene: Scene,
        model: str | Path = DEFAULT_MODEL,
        relighter: Relighter | None = None,
        *,
        base: str | None = None,
    ) -> None:
        if not scene.views or len({view.name for view in scene.views}) < len(scene.views):
            raise HeliosError("scene.views must hold at least one view, each with its own name")
        self.scene, self.renderer = scene, LightingRenderer(scene.mesh)
        self.validator = SceneValidator(scene, self.renderer)
        self.caster: Caster | None = None
        relighter = relighter or Relighter()
        if model != PHYSICAL:
            from helios.methods.lume import load_caster

            self.caster = load_caster(model, relighter.device_name, base)
        self.caches = {view.name: ViewCache(view, self.renderer, relighter, scene.has_sky) for view in scene.views}

    def map_views(self, function: Callable[[ViewCache], np.ndarray]) -> dict[str, np.ndarray]:
        with ThreadPoolExecutor(get_thread_count()) as pool:
            return dict(zip(self.caches, pool.map(function, self.caches.values()), strict=True))

    def balance_exposures(self, get_image: Callable[[ViewCache], np.ndarray]) -> dict[str, np.ndarray]:
        """Return the gain (h, w, 1) of each view's linear image, which `get_image` returns at the size of the maps."""
        depth_maps = [DepthMap(cache.depth, cache.camera) for cache in self.caches.values()]
        gains = compute_exposure_gains(depth_maps, list(self.map_views(get_image).values()))
        return dict(zip(self.caches, gains, strict=True))

    @cached_property
    def albedo_gains(self) -> dict[str, np.ndarray]:
        """Each view's factor (h, w, 1) from its image to an albedo that agrees with the other views'."""
        gains = self.map_views(ViewCache.estimate_albedo_gain)
        exposures = self.balance_exposures(lambda cache: gains[cache.view.name] * decode_srgb(cache.small_image))
        return {name: exposures[name] * gain for name, gain in gains.items()}

    def render_lighting_maps(self, lights: Sequence[Light]) -> dict[str, np.ndarray]:
        """Return each view's lighting map by name: float32 linear (H, W, 3), at the view's size."""
        self.validator.check_lights(lights)
        return self.map_views(lambda cache: cache.upsample(cache.render_lighting_map(lights)))

    def __call__(
        self, lights: Sequence[Light], sun: float | None = None, *, ambient: float = 1, seed: int = 0
    ) -> dict[str, np.ndarray]:
        """Return each view by name, as uint8 sRGB (H, W, 3), with the light of `lights` added.

        Args:
            lights: In the scene's world frame.
            sun: A solar altitude in degrees to relight the views to first. Default: they keep their own light.
            ambient: Scales that light, 0..1. At 0 only `lights` remain.
            seed: Seeds a Lume-Palette model.
        """
        check_range("ambient", ambient, 0, 1)
        if sun is not None:
            check_degrees("the sun's altitude", sun)
        self.validator.check_lights(lights)
        maps = self.map_views(lambda cache: cache.render_lighting_map(lights))
        if self.caster:
            reflected_light = self.caster.reflect_light([x.image for x in self.scene.views], list(maps.values()), seed)
            images = dict(zip(maps, reflected_light, strict=True))
            gains = self.balance_exposures(lambda cache: cache.downsample(images[cache.view.name]))
        else:
            gains = self.albedo_gains

        def relight_view(cache: ViewCache) -> np.ndarray:
            name = cache.view.name
            if self.caster:
                reflected = images[name] * cache.upsample(gains[name])[..., None]
            else:
                reflected = reflect_light(cache.view.image, gains[name], maps[name])
            return cache.composite(reflected, lights, sun, float(ambient))

        return self.map_views(relight_view)

    def locate_pixel(self, view_name: str, x: float, y: float) -> np.ndarray:
        """Return the world point (3,) that the view shows at column `x` and row `y`."""
        if view_name not in self.caches:
            raise HeliosError(f"there is no view named {view_name!r}")
        cache = self.caches[view_name]
        camera = cache.view.camera
        check_range("x", x, -0.5, camera.width - 0.5)
        check_range("y", y, -0.5, camera.height - 0.5)
        ray = camera.compute_rays(np.array([[x, y]]))
        (distance,), _ = self.renderer.cast_rays(camera.position, direction := normalize_vectors(ray))
        if distance < np.inf:
            return camera.position + distance * direction[0]
        if cache.has_sky:
            raise HeliosError(f"view {view_name} has no geometry at ({x:.0f}, {y:.0f}): choose a surface, not the sky")
        depth = cache.upsample(fill_holes(cache.depth, cache.depth > 0))
        return camera.position + depth[min(round(y), camera.height - 1), min(round(x), camera.width - 1)] * ray[0]
