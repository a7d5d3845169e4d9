"""helios-eval"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, echo

from helios.cli.command import Device, Seed, Steps, create_app, parse_assignments, parse_paths, report_user_errors

app = create_app()


@app.command()
def main(
    data: Annotated[Path, Option(help="A manifest. Only its val split is used.")],
    out: Annotated[Path, Option(help="The directory for results.json and report.html.")],
    model: Annotated[
        list[str] | None, Option(help="A run, a model directory or a hub name. Repeatable. Default: bundled.")
    ] = None,
    relit: Annotated[list[str] | None, Option(metavar="NAME=DIR", help="Another tool's outputs. Repeatable.")] = None,
    judges: Annotated[Literal["field", "light"], Option(help="The paper's judges, or those for a CPU.")] = "field",
    judge: Annotated[
        list[str] | None, Option(metavar="ROLE=DIR", help="Load a judge from a directory or hub name. Repeatable.")
    ] = None,
    to: Annotated[Literal["night", "day", "both"], Option(help="The direction to score.")] = "both",
    night: Annotated[float, Option(metavar="DEG", help="The altitude that day frames are relit to.")] = -20,
    day: Annotated[float, Option(metavar="DEG", help="The altitude that night frames are relit to.")] = 30,
    cache: Annotated[Path, Option(help="Where the features of real frames are kept.")] = Path("~/.cache/helios"),
    device: Device = None,
    steps: Steps = None,
    seed: Seed = 0,
) -> None:
    """Score relighting on held-out frames, beside baselines."""
    with report_user_errors():
        directories = parse_paths("--relit", relit)
        overrides = parse_assignments("--judge", judge, "ROLE=DIR")
        out.mkdir(parents=True, exist_ok=True)
        from helios.core.distributed import get_distributed_state
        from helios.evaluation.evaluate import evaluate
        from helios.evaluation.pages import PAGE_NAME, RESULTS_NAME
        from helios.evaluation.report import print_report, write_report

        models = model or ["bundled"]
        evaluation = evaluate(data, cache, models, directories, judges, overrides, night, day, device, steps, seed, to)
        if get_distributed_state().is_main_process:
            write_report(evaluation, out)
            print_report(evaluation)
            echo(f"wrote {out / RESULTS_NAME} and {out / PAGE_NAME}")
