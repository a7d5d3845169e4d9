"""helios-cast"""

from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from helios.cli.command import Device, Model, Sample, Views, create_app, pause_garbage_collection, report_user_errors

app = create_app()

DepthScale = Annotated[float | None, Option(help="The units of a depth image in one meter. Default: the format's.")]
Scale = Annotated[float | None, Option(help="The meters in one unit of the scene. COLMAP scenes require it.")]
Horizon = Annotated[float | None, Option(metavar="ROW", help="Of a single photo, in pixels. Default: the middle.")]
CameraHeight = Annotated[float | None, Option(help="Of a single photo, in meters above the road. Default: 1.4.")]

SCENE_HELP = (
    "A scene file, a driving photo, `example`, or a directory in the layout of COLMAP, nerfstudio, ScanNet, "
    "TUM RGB-D, 7-Scenes, nuScenes or KITTI."
)
MODEL_HELP = "lume-compact, physical (albedo times lighting map), or a Lume-Palette model's directory."
SUN_HELP = "Relight the views to this solar altitude first. Default: the lights file's, or else their own light."
AMBIENT_HELP = "Scales the views' own light. At 0 only --lights remain. Default: the lights file's, or else 1."
VARIETY_HELP = "How far the light of --sun follows that of a training frame."
REFERENCE_HELP = "A frame whose exposure and color the light of --sun takes."


@app.command()
def main(
    scene: Annotated[Path, Argument(help=SCENE_HELP)],
    lights: Annotated[Path, Option(help="A YAML file of lights.")],
    out: Annotated[Path, Option("--out", "-o", help="The directory for one image of each view.")],
    sun: Annotated[float | None, Option(metavar="DEG", min=-90, max=90, help=SUN_HELP)] = None,
    ambient: Annotated[float | None, Option(min=0, max=1, help=AMBIENT_HELP)] = None,
    vehicles: Annotated[bool, Option(help="Switch on the lamps of annotated vehicles after sunset.")] = True,
    variety: Annotated[float, Option(min=0, max=1, help=VARIETY_HELP)] = 0,
    reference: Annotated[Path | None, Option(metavar="IMAGE", help=REFERENCE_HELP)] = None,
    camera: Annotated[
        bool, Option("--camera", help="Add a night camera's blur, bloom, noise and compression.")
    ] = False,
    model: Annotated[str, Option(help=MODEL_HELP)] = "lume-compact",
    base: Annotated[str | None, Option(help="The Flux.2 Klein model under LoRAs. Default: their own.")] = None,
    view: Views = None,
    sample: Sample = None,
    depth_scale: DepthScale = None,
    scale: Scale = None,
    horizon: Horizon = None,
    camera_height: CameraHeight = None,
    maps: Annotated[bool, Option(help="Also write the lighting maps, to OUT/maps.")] = False,
    image_format: Annotated[Literal["png", "jpg", "webp"], Option("--format", help="Of the images.")] = "png",
    helios_model: Model = "bundled",
    device: Device = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Seeds --variety, --camera and LoRAs.")] = 0,
) -> None:
    """Place lights in a 3D scene, and relight all its views consistently."""
    with report_user_errors(), pause_garbage_collection():
        from helios.core.errors import prefix_errors
        from helios.media.color import encode_srgb
        from helios.multiview.outputs import plan_output_paths, save_views
        from helios.multiview.scene_relighter import SceneRelighter
        from helios.relighter import Relighter
        from helios.scenes.formats import load_scene
        from helios.scenes.lights_file import LightsConfig

        config, out, suffix = LightsConfig.load(lights.expanduser()), out.expanduser(), f".{image_format}"
        sun, ambient = config.sun if sun is None else sun, config.ambient if ambient is None else ambient
        loaded_scene = load_scene(
            scene,
            view or (),
            sample=sample,
            depth_scale=depth_scale,
            scale=scale,
            horizon=horizon,
            camera_height=camera_height,
        )
        sources = {item.name: sha256(item.image.tobytes()).digest() for item in loaded_scene.views}
        for directory in (out, out / "maps") if maps else (out,):
            plan_output_paths(sources, directory, suffix)
        relighter = SceneRelighter(loaded_scene, model, Relighter(helios_model, device), base=base)
        with prefix_errors(lights):
            world_lights = relighter.build_lights(config)
        images = relighter(
            world_lights,
            sun,
            ambient=ambient,
            seed=seed,
            vehicles=vehicles,
            variety=variety,
            reference=reference and reference.expanduser(),
            camera=camera,
        )
        paths = save_views(images, out, suffix, sources)
        if maps:
            lighting_maps = relighter.render_lighting_maps(world_lights, sun if vehicles else None)
            save_views(
                {name: encode_srgb(values) for name, values in lighting_maps.items()}, out / "maps", suffix, sources
            )
        echo(f"wrote {len(paths)} {'view' if len(paths) == 1 else 'views'} to {out}")
