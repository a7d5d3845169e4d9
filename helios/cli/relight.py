"""helios-relight"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option, echo

from helios.cli.command import (
    Device,
    Lights,
    Model,
    Steps,
    create_app,
    parse_assignments,
    pause_garbage_collection,
    print_error,
    report_user_errors,
)
from helios.core.errors import HeliosError

if TYPE_CHECKING:
    from helios.batch.options import BatchOptions

app = create_app()

SUN_HELP = (
    "The sun's altitude: 30 is day, -5 twilight, -20 night. Also a list, -20,-5, or a range to draw from, -20..-5."
)
SEED_HELP = "Seeds draws from a range, --variety, --camera, and sampling with more than one step."
VARIETY_HELP = "How far each sequence's light follows a training frame's. Default: 1 for datasets, and otherwise 0."
REFERENCE_HELP = "A frame whose exposure and color the results take, or a directory to draw one for each sequence."
CAMERA_HELP = "Add a night camera's blur, bloom, noise and compression."
HEADLAMPS_HELP = "Light the road ahead at night. Default: on, except for a rig's side and rear cameras."
LABEL_EDITS_HELP = (
    "flag marks invisible boxes, ignore also hides them from trainers, and none leaves labels as they are."
)
OBJECTS_HELP = "The stage that lights vehicles, people, signals and signs. Default: the model's own setting."
DETECTOR_HELP = "Finds the objects that labels lack. MODEL is any detector that helios-robustness takes."
MAP_HELP = "Light the boxes of NAME as a vehicle, person, signal or sign, or as none. Repeatable."
PRUNE_HELP = "Delete the unedited outputs of sources that are gone, and replace those of sources that have changed."
STEADY_HELP = "Deflickering strength. Default: 1 for videos, and 0 for a manifest's sequences of stills."


@app.command()
def main(
    context: Context,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, videos, directories or manifests.")],
    sun: Annotated[str | None, Option(metavar="DEG", help=SUN_HELP)] = None,
    time: Annotated[str | None, Option(help="In place of --sun: a time with a zone, 2024-12-21T17:30+01:00.")] = None,
    at: Annotated[str | None, Option(metavar="LAT,LON", help="The place that goes with --time.")] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="A file for one result, or a directory. Default: beside each source."),
    ] = None,
    lights: Lights = 1,
    headlamps: Annotated[bool | None, Option(help=HEADLAMPS_HELP)] = None,
    variety: Annotated[float | None, Option(min=0, max=1, help=VARIETY_HELP)] = None,
    reference: Annotated[Path | None, Option(metavar="PATH", help=REFERENCE_HELP)] = None,
    camera: Annotated[bool, Option("--camera", help=CAMERA_HELP)] = False,
    only: Annotated[Literal["day", "dusk", "night"] | None, Option(help="Relight only these sources.")] = None,
    combine: Annotated[bool, Option("--combine", help="Write one dataset of the sources and their results.")] = False,
    all_splits: Annotated[bool, Option("--all-splits", help="With --combine, add to val and test too.")] = False,
    prune: Annotated[bool, Option("--prune", help=PRUNE_HELP)] = False,
    per_frame: Annotated[bool, Option("--per-frame", help="Draw from --sun's range for each frame.")] = False,
    labels: Annotated[list[str] | None, Option(metavar="GLOB", help="Copy these files. Repeatable.")] = None,
    frames: Annotated[list[str] | None, Option(metavar="GLOB", help="Relight these images. Repeatable.")] = None,
    label_edits: Annotated[Literal["flag", "ignore", "none"], Option(help=LABEL_EDITS_HELP)] = "flag",
    objects: Annotated[str | None, Option(metavar="bundled|none|RUN", help=OBJECTS_HELP)] = None,
    detector: Annotated[str, Option(metavar="bundled|none|MODEL", help=DETECTOR_HELP)] = "bundled",
    classes: Annotated[str | None, Option(metavar="A,B,...", help="The names of the detector's class ids.")] = None,
    class_map: Annotated[list[str] | None, Option("--map", metavar="NAME=CLASS", help=MAP_HELP)] = None,
    keep: Annotated[Path | None, Option(metavar="MASK", help="An image, white where nothing may change.")] = None,
    ramp: Annotated[bool, Option("--ramp", help="Run through --sun's range across each video.")] = False,
    steady: Annotated[float | None, Option(min=0, max=1, help=STEADY_HELP)] = None,
    sweep: Annotated[bool, Option("--sweep", help="Show one image at many altitudes, as a sheet, GIF or MP4.")] = False,
    model: Model = "bundled",
    device: Device = None,
    steps: Steps = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help=SEED_HELP)] = 0,
) -> None:
    """Show photos, videos and datasets under another solar altitude, at their own size."""
    from helios.batch.api import execute_plan
    from helios.batch.object_requests import describe_box_counts
    from helios.batch.options import BatchOptions
    from helios.batch.plan import make_plan

    with report_user_errors():
        values = {name: value for name, value in context.params.items() if name in BatchOptions.model_fields}
        values["classes"] = [name.strip() for name in classes.split(",")] if classes else ()
        values["class_map"] = parse_assignments("--map", class_map, "NAME=CLASS")
        options = BatchOptions.parse(values | {"labels": labels or (), "frames": frames or ()}, "options")
        if sweep:
            return run_sweep(inputs, out, options)
        plan, is_main_process = make_plan(inputs, out, options), os.environ.get("RANK", "0") == "0"
        for message in plan.summary.errors if is_main_process else ():
            print_error(message)
        summary = execute_plan(plan, print_error, pause_garbage_collection)
    lines = summary.notes
    if summary.invisible_count:
        lines.append(f"{summary.invisible_count} boxes hold objects that cannot be seen")
    if plan.datasets or len(plan.jobs) > 1 or len(summary.files) > 1 or not (summary.outputs or summary.errors):
        resumed = f", {summary.resumed_count} done earlier" if summary.resumed_count else ""
        lines += describe_box_counts(summary.box_counts)
        lines.append(summary.format_counts())
        lines.append(
            f"{len(summary.outputs)} written{f' to {out}' if out else ''}, {len(summary.errors)} failed{resumed}"
        )
    else:
        lines += map(str, summary.outputs)
    if lines and is_main_process:
        echo("\n".join(lines).encode(errors="backslashreplace").decode())
    raise Exit(1 if summary.errors else 0)


def run_sweep(inputs: list[Path], out: Path | None, options: BatchOptions) -> None:
    from helios.batch.altitudes import AltitudeRange, parse_altitude_ranges
    from helios.batch.api import build_call_options, load_relighter
    from helios.batch.ownership import check_outputs
    from helios.batch.plan import Job, Plan
    from helios.core.provenance import record_result
    from helios.data.dataset import Frame
    from helios.media.images import load_image
    from helios.visualization import MIDNIGHT_TO_NOON, write_sweep

    if options.keep or options.only or options.ramp or options.time or options.combine:
        raise HeliosError("--sweep does not go with --keep, --only, --ramp, --time or --combine")
    if options.detector not in ("bundled", "none"):
        raise HeliosError("--sweep takes --detector bundled or none")
    sun, *others = parse_altitude_ranges(options.sun, None, None) if options.sun else [AltitudeRange(*MIDNIGHT_TO_NOON)]
    if others or sun.first == sun.last or len(inputs) > 1:
        raise HeliosError("--sweep takes one image and, if any --sun, one range, such as -20..30")
    image, path = load_image(inputs[0]).oriented_rgb, out or inputs[0].with_name(f"{inputs[0].stem}_sweep.jpg")
    check_outputs(Plan(options, [sun], out, bool(out), [Job(Frame(inputs[0], ""), path, sun, inputs[0])]), None)
    relighter = load_relighter(options, options.device)
    detect = None if options.detector == "bundled" else False
    write_sweep(relighter, image, path, sun, detect=detect, **build_call_options(relighter, options, 0, [sun]))
    if not out:
        record_result(path, inputs[0])
    echo(path)
