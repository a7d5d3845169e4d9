"""helios-train"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option, echo

from helios.cli.command import create_app, report_user_errors
from helios.core.errors import HeliosError

app = create_app()

OBJECT_TRAINING_ALTITUDE = -20


@app.command()
def main(
    stage: Annotated[
        Literal["albedo", "relight", "objects", "detector", "palette", "casting"],
        Option(help="HELIOS: albedo, then relight; objects; detector. Lume-Palette: palette, then casting."),
    ],
    data: Annotated[
        Path | None,
        Option(help="A manifest (default: manifest.csv) or, for Lume-Palette, a directory (default: scenes)."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The run directory. Default: runs/helios, runs/objects or runs/lume.")
    ] = None,
    config: Annotated[
        str | None,
        Option(metavar="PRESET|FILE", help="Default: the run's own config, or else compact, objects or lume-compact."),
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a config value. Repeatable.")
    ] = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="Start from a run, a model directory, a hub name or 'bundled'.")
    ] = None,
    critic: Annotated[
        Path | None, Option(metavar="FILE", help="The discriminator to start from. Default: the one beside --init.")
    ] = None,
    scene_model: Annotated[
        str, Option(metavar="MODEL", help="The model whose nights --stage objects completes.")
    ] = "bundled",
) -> None:
    """Train one stage of HELIOS or of Lume-Palette. The same command resumes an interrupted run."""
    with report_user_errors():
        if critic and stage not in ("albedo", "relight"):
            raise HeliosError(f"--critic does not apply to the {stage} stage, only to albedo and relight")
        if stage == "objects" or stage == "detector":
            from helios.methods.objects.training.stage import train_stage as train_object_stage
            from helios.relighter import Relighter

            relighter = Relighter(scene_model, objects=False)
            data, out = data or Path("manifest.csv"), out or Path("runs/objects")

            def relight_scene(image: Any, seed: int) -> Any:
                return relighter(image, OBJECT_TRAINING_ALTITUDE, seed=seed, variety=None)

            train_object_stage(stage, data, out, relight_scene, config, overrides or (), init, echo)
        elif stage == "palette" or stage == "casting":
            from helios.methods.lume.training.stage import train_stage as train_lume_stage

            train_lume_stage(
                stage, data or Path("scenes"), out or Path("runs/lume"), config, overrides or (), init, echo
            )
        else:
            from helios.methods.helios.training.stage import train_stage

            data, out = data or Path("manifest.csv"), out or Path("runs/helios")
            train_stage(stage, data, out, config, overrides or (), init, critic, log=echo)
