"""helios-robustness"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from helios.cli.command import Device, Model, create_app, parse_assignments, parse_paths, report_user_errors
from helios.core.errors import HeliosError

app = create_app()

PREDICTOR_HELP = "A transformers model, torchvision:NAME, FILE.onnx, an Ultralytics FILE.pt, or module:function."
PREDICTIONS_HELP = "In place of --predictor: a COCO result file for source, night or an altitude. Repeatable."
VARIETY_HELP = "How far each frame's light follows a training frame's. Default: 1."
MAP_HELP = "Rename a class of the dataset or the predictor. OLD= drops it. Repeatable."


def parse_condition(text: str) -> float | str:
    try:
        return text if text in ("source", "night") else float(text)
    except ValueError:
        raise HeliosError(f"--predictions takes source, night or an altitude before the =, not {text!r}") from None


@app.command()
def main(
    data: Annotated[Path, Option(help="A labeled dataset directory, or a manifest. Its val split is used.")],
    out: Annotated[Path, Option(help="The directory for results.json, report.html and stored predictions.")],
    predictor: Annotated[str | None, Option(help=PREDICTOR_HELP)] = None,
    predictions: Annotated[list[str] | None, Option(metavar="CONDITION=FILE", help=PREDICTIONS_HELP)] = None,
    sun: Annotated[str, Option(metavar="DEG", help="A list of altitudes, or a range: 30..-20.")] = "30,5,0,-5,-10,-20",
    count: Annotated[int, Option(min=2, max=181, help="The number of evenly spaced altitudes in a range.")] = 6,
    classes: Annotated[str | None, Option(metavar="A,B,...", help="The names of the predictor's class ids.")] = None,
    class_map: Annotated[list[str] | None, Option("--map", metavar="OLD=NEW", help=MAP_HELP)] = None,
    camera: Annotated[bool, Option(help="Apply the low-light camera model to relit frames.")] = True,
    variety: Annotated[float | None, Option(min=0, max=1, help=VARIETY_HELP)] = None,
    reference: Annotated[Path | None, Option(metavar="IMAGE", help="A frame whose light relit frames take.")] = None,
    threshold: Annotated[float, Option(min=0, max=1, help="The score from which an object counts as detected.")] = 0.5,
    max_frames: Annotated[int | None, Option(min=1, help="A limit on the day frames, and on the night frames.")] = None,
    resize: Annotated[bool, Option(help="Let a transformers model resize its input.")] = True,
    model: Model = "bundled",
    device: Device = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Seeds --variety and the camera model.")] = 0,
) -> None:
    """Score a detector or a segmenter against solar altitude. The same command resumes."""
    with report_user_errors():
        if bool(predictor) == bool(predictions):
            raise HeliosError("give either --predictor or --predictions")
        files = {parse_condition(k): v for k, v in parse_paths("--predictions", predictions, "CONDITION=FILE").items()}
        renames = parse_assignments("--map", class_map, "OLD=NEW", allow_empty=True)
        from helios.batch.altitudes import parse_altitude_ranges
        from helios.camera import LowLightCamera
        from helios.evaluation.pages import PAGE_NAME, RESULTS_NAME
        from helios.evaluation.robustness import evaluate_robustness, report
        from helios.evaluation.tables import print_tables

        ranges = parse_altitude_ranges(sun, None, None)
        results = evaluate_robustness(
            data,
            predictor or files,
            out,
            [round(item.interpolate(index / (count - 1)), 2) for item in ranges for index in range(count)],
            classes=[name.strip() for name in classes.split(",")] if classes else None,
            class_map=renames,
            camera=LowLightCamera() if camera else None,
            variety=variety,
            reference=reference,
            threshold=threshold,
            max_frames=max_frames,
            resize=resize,
            model=model,
            device=device,
            seed=seed,
        )
        notes = [report.NOTE, *report.describe_class_differences(results), *report.describe_drop(results)]
        print_tables([report.build_table(results)], [*notes, report.describe_first_failure(results)])
        echo(f"wrote {out / RESULTS_NAME} and {out / PAGE_NAME}")
