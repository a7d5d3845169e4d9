"""helios-cast"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from helios.cli.command import (
    Device,
    Model,
    Sample,
    Views,
    create_app,
    pause_garbage_collection,
    report_user_errors,
)

app = create_app()

DepthScale = Annotated[float | None, Option(help="The units of a depth image in one meter. Default: the format's.")]
Scale = Annotated[float | None, Option(help="The meters in one unit of the scene. COLMAP scenes require it.")]
SCENE_HELP = "A scene file, a directory in the layout of 7-Scenes, nuScenes or KITTI, or `example`."
MODEL_HELP = "lume-compact, physical (albedo times lighting map), or a Lume-Palette model's directory."
SUN_HELP = "Relight the views to this solar altitude first. Default: they keep their own light."


@app.command()
def main(
    scene: Annotated[Path, Argument(help=SCENE_HELP)],
    lights: Annotated[Path, Option(help="A YAML file of point, spot and area lights.")],
    out: Annotated[Path, Option("--out", "-o", help="The directory for one image of each view.")],
    sun: Annotated[float | None, Option(metavar="DEG", min=-90, max=90, help=SUN_HELP)] = None,
    ambient: Annotated[float, Option(min=0, max=1, help="Scales the views' own light. At 0 only --lights remain.")] = 1,
    model: Annotated[str, Option(help=MODEL_HELP)] = "lume-compact",
    base: Annotated[str | None, Option(help="The Flux.2 Klein model under LoRAs. Default: their own.")] = None,
    view: Views = None,
    sample: Sample = None,
    depth_scale: DepthScale = None,
    scale: Scale = None,
    maps: Annotated[bool, Option(help="Also write the lighting maps, to OUT/maps.")] = False,
    image_format: Annotated[Literal["png", "jpg", "webp"], Option("--format", help="Of the images.")] = "png",
    helios_model: Model = "bundled",
    device: Device = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Seeds a Lume-Palette model.")] = 0,
) -> None:
    """Place lights in a 3D scene, and relight all its views consistently."""
    with report_user_errors(), pause_garbage_collection():
        from helios.media.color import encode_srgb
        from helios.multiview.outputs import plan_output_paths, save_views
        from helios.multiview.scene_relighter import SceneRelighter
        from helios.relighter import Relighter
        from helios.scenes.formats import load_scene
        from helios.scenes.lights_file import LightsConfig

        lights_config, out, suffix = LightsConfig.load(lights.expanduser()), out.expanduser(), f".{image_format}"
        loaded_scene = load_scene(scene, view or (), sample=sample, depth_scale=depth_scale, scale=scale)
        world_lights = lights_config.build_lights(loaded_scene, lights)
        for directory in (out, out / "maps") if maps else (out,):
            plan_output_paths((item.name for item in loaded_scene.views), directory, suffix)
        relighter = SceneRelighter(loaded_scene, model, Relighter(helios_model, device), base=base)
        paths = save_views(relighter(world_lights, sun, ambient=ambient, seed=seed), out, suffix)
        if maps:
            lighting_maps = relighter.render_lighting_maps(world_lights)
            save_views({name: encode_srgb(values) for name, values in lighting_maps.items()}, out / "maps", suffix)
        echo(f"wrote {len(paths)} {'view' if len(paths) == 1 else 'views'} to {out}")
