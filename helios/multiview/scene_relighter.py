"""The public API for lights in 3D."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from helios.camera import LowLightCamera, resolve_camera
from helios.core.errors import HeliosError
from helios.core.solar import check_degrees
from helios.media.color import decode_srgb, encode_srgb
from helios.methods.helios.variation import ReferenceLight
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
from helios.scenes.lamps import make_vehicle_lights
from helios.scenes.lights import Light, check_range
from helios.scenes.lights_file import LightsConfig
from helios.scenes.placement import SurfaceLocator
from helios.scenes.renderer import LightingRenderer
from helios.scenes.scene import Scene, View
from helios.scenes.validation import SceneValidator

if TYPE_CHECKING:
    from helios.methods.lume import Caster

DEFAULT_MODEL, PHYSICAL = "lume-compact", "physical"
MAP_PIXEL_COUNT = 160_000
SOFT_MAP_PIXEL_COUNT = 40_000  # a light with a size takes several passes, and has no sharp shadows


class Sunlight(NamedTuple):
    """The arguments of `Relighter` that all views share."""

    sun: float
    seed: int
    variety: float
    reference: ReferenceLight | None


class ViewCache:
    """What one view needs that stays the same when a light moves. Maps are at most `MAP_PIXEL_COUNT` pixels."""

    def __init__(self, view: View, renderer: LightingRenderer, relighter: Relighter, has_sky: bool) -> None:
        self.view, self.renderer, self.relighter, self.has_sky = view, renderer, relighter, has_sky
        self.camera = view.camera.limit_pixel_count(MAP_PIXEL_COUNT)
        self.soft_camera = view.camera.limit_pixel_count(SOFT_MAP_PIXEL_COUNT)
        self.small_image = self.downsample(view.image)
        self.light_maps: dict[Light, np.ndarray] = {}
        self.sunlit_images: dict[Sunlight | None, np.ndarray] = {None: view.image}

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

    def relight_to_sun(self, sunlight: Sunlight | None) -> np.ndarray:
        """Return the uint8 view under `sunlight`, without the lamps that the network would invent for each view."""
        images = self.sunlit_images
        if sunlight and sunlight not in images:
            relit = self.relighter(self.view.image, **sunlight._asdict(), lights=0, headlamps=False, detect=False)
            self.sunlit_images = images = {None: self.view.image, sunlight: relit}
        return images[sunlight]

    def downsample(self, image: np.ndarray) -> np.ndarray:
        return resize_image(image, self.camera.width, self.camera.height)

    def upsample(self, image: np.ndarray) -> np.ndarray:
        return resize_image(image, self.view.camera.width, self.view.camera.height)

    def composite(
        self, reflected: np.ndarray, lights: Sequence[Light], sunlight: Sunlight | None, ambient: float
    ) -> np.ndarray:
        glow = sum(render_glow(self.renderer, self.camera, light) for light in lights)
        added = reflected + self.upsample(glow) if isinstance(glow, np.ndarray) else reflected
        return encode_srgb(add_light(ambient * decode_srgb(self.relight_to_sun(sunlight)), added))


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
        self.validator, self.locator = SceneValidator(scene, self.renderer), SurfaceLocator(scene, self.renderer)
        self.caster: Caster | None = None
        self.relighter = relighter = relighter or Relighter()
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

    def build_lights(self, config: LightsConfig) -> list[Light]:
        """Return the lights of a lights file in the world frame. An error names the number of its entry."""
        groups = config.build_light_groups(self.locator)
        for number, group in enumerate(groups, 1):
            for light in group:
                self.validator.check_light(light, number)
        return [light for group in groups for light in group]

    def collect_lights(self, lights: Sequence[Light], sun: float | None) -> list[Light]:
        """Check `lights`, and return them with the lamps of the scene's vehicles if `sun` is below the horizon."""
        for number, light in enumerate(lights, 1):
            self.validator.check_light(light, number)
        return [*lights, *(make_vehicle_lights(self.scene) if sun is not None and sun < 0 else ())]

    def render_lighting_maps(self, lights: Sequence[Light], sun: float | None = None) -> dict[str, np.ndarray]:
        """Return each view's float32 linear map (H, W, 3) by name. A negative `sun` adds the vehicles' lamps."""
        lights = self.collect_lights(lights, sun)
        return self.map_views(lambda cache: cache.upsample(cache.render_lighting_map(lights)))

    def __call__(
        self,
        lights: Sequence[Light],
        sun: float | None = None,
        *,
        ambient: float = 1,
        seed: int = 0,
        vehicles: bool = True,
        variety: float = 0,
        reference: Any = None,
        camera: LowLightCamera | bool | None = None,
    ) -> dict[str, np.ndarray]:
        """Return each view by name, as uint8 sRGB (H, W, 3), with the light of `lights` added.

        Args:
            lights: In the scene's world frame.
            sun: A solar altitude in degrees to relight the views to first. Default: they keep their own light.
            ambient: Scales that light, 0..1. At 0 only `lights` remain.
            seed: Seeds `variety`, `camera` and a Lume-Palette model. All views share each draw, except the noise.
            vehicles: Whether the lamps of the scene's vehicles are on when `sun` is negative.
            variety: As for `Relighter`. It needs `sun`.
            reference: As for `Relighter`. It needs `sun`.
            camera: As for `Relighter`, applied after the lights. Without `sun`, it has its strength at night.
        """
        check_range("ambient", ambient, 0, 1)
        camera_model, sunlight = resolve_camera(camera), None
        if sun is not None:
            check_degrees("the sun's altitude", sun)
            sunlight = Sunlight(
                sun, seed, variety, None if reference is None else self.relighter.measure_light(reference)
            )
        elif variety or reference is not None:
            raise HeliosError("variety and reference change the light of the sun, so they need its altitude")
        lights = self.collect_lights(lights, sun if vehicles else None)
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
            image = cache.composite(reflected, lights, sunlight, float(ambient))
            if not camera_model:
                return image
            return camera_model(image, -90 if sun is None else sun, seed, frame_index=list(maps).index(name))

        return self.map_views(relight_view)

    def locate_pixel(self, view_name: str, x: float, y: float, height: float = 0) -> np.ndarray:
        """Return the world point (3,) that is `height` meters above the surface at column `x` and row `y`."""
        return self.locator.locate_pixel(view_name, x, y, height)

    def locate_lamp_head(self, view_name: str, x: float, y: float, height: float = 6) -> np.ndarray:
        """Return the world point (3,) of a lamp that the view shows at (`x`, `y`), `height` meters above the ground."""
        return self.locator.locate_lamp_head(view_name, x, y, height)
