"""helios-train"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, echo

from helios.cli.command import create_app, report_user_errors
from helios.core.errors import HeliosError

app = create_app()


@app.command()
def main(
    stage: Annotated[
        Literal["albedo", "relight", "palette", "casting"],
        Option(help="HELIOS: albedo, then relight. Lume-Palette: palette, then casting."),
    ],
    data: Annotated[
        Path | None,
        Option(help="A manifest (default: manifest.csv) or, for Lume-Palette, a directory (default: scenes)."),
    ] = None,
    out: Annotated[Path | None, Option(help="The run directory. Default: runs/helios or runs/lume.")] = None,
    config: Annotated[
        str | None,
        Option(metavar="PRESET|FILE", help="Default: the run's own config, or else compact or lume-compact."),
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
) -> None:
    """Train one stage of HELIOS or of Lume-Palette. The same command resumes an interrupted run."""
    with report_user_errors():
        if stage == "palette" or stage == "casting":
            if critic:
                raise HeliosError(f"--critic does not apply to the {stage} stage, which has no discriminator")
            from helios.methods.lume.training.stage import train_stage as train_lume_stage

            train_lume_stage(
                stage, data or Path("scenes"), out or Path("runs/lume"), config, overrides or (), init, echo
            )
        else:
            from helios.methods.helios.training.stage import train_stage

            data, out = data or Path("manifest.csv"), out or Path("runs/helios")
            train_stage(stage, data, out, config, overrides or (), init, critic, log=echo)
