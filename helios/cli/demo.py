"""helios-demo"""

from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Option

import helios
from helios.cli.cast import CameraHeight, DepthScale, Horizon, Scale
from helios.cli.command import Device, Model, Port, Sample, Views, create_app, report_user_errors
from helios.core.errors import require_extra

app = create_app()


@app.command()
def main(
    model: Model = "bundled",
    device: Device = None,
    port: Port = None,
    scene: Annotated[Path | None, Option(help="The scene of the lights tab. Default: the bundled street.")] = None,
    view: Views = None,
    sample: Sample = None,
    depth_scale: DepthScale = None,
    scale: Scale = None,
    horizon: Horizon = None,
    camera_height: CameraHeight = None,
) -> None:
    """Serve an interactive relighting page on the loopback address."""
    with report_user_errors():
        with require_extra("demo"):
            from helios.apps.demo import build_demo
            from helios.apps.lights_tab import build_lights_tab
            from helios.apps.server import serve
        from helios.relighter import Relighter

        @cache
        def get_scene_relighter() -> "helios.SceneRelighter":
            loaded_scene = helios.load_scene(
                scene or "example",
                view or (),
                sample=sample,
                depth_scale=depth_scale,
                scale=scale,
                horizon=horizon,
                camera_height=camera_height,
            )
            return helios.SceneRelighter(loaded_scene, relighter=relighter)

        demo = build_demo(relighter := Relighter(model, device))
        demo.include_router(build_lights_tab(get_scene_relighter))
        if scene:  # so that its errors reach the terminal
            get_scene_relighter()
        serve(demo, port)
