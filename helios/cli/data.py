"""helios-data"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from helios.cli.command import create_app, report_user_errors

app = create_app()

Format = Literal["dataset", "bdd100k", "bdd100k-gps", "nuscenes", "waymo", "pandaset", "exif", "folders", "csv"]
OutputPath = Annotated[Path, Option("--out", "-o", help="The manifest to write.")]


@app.callback()
def main() -> None:
    """Make the manifests and the rendered scenes that training reads."""


@app.command("import")
def run_import(
    format: Annotated[Format, Argument(help="The dataset's layout.")],
    source: Annotated[Path, Argument(help="The dataset's directory or, for csv, its table.")],
    out: OutputPath = Path("manifest.csv"),
    split: Annotated[
        Literal["train", "val"] | None,
        Option(help="Put every frame in this split. Default: hold out a tenth of the sequences."),
    ] = None,
    labels: Annotated[
        Path | None, Option(help="Attach boxes from this file, such as BDD100K's or COCO's JSON.")
    ] = None,
    masks: Annotated[
        tuple[str, Path] | None,
        Option(metavar="camvid|cityscapes DIRECTORY", help="Attach class masks, for helios-eval."),
    ] = None,
    all_cameras: Annotated[bool, Option("--all-cameras", help="Take a rig's every camera.")] = False,
    zone: Annotated[str | None, Option(help="For photos that name none, such as Europe/Paris or +02:00.")] = None,
    trust_clock: Annotated[bool, Option("--trust-clock", help="Accept times that the images contradict.")] = False,
) -> None:
    """List a dataset's frames, with their solar altitudes, in a manifest."""
    from helios.data.importing import import_dataset

    with report_user_errors():
        echo(import_dataset(format, source, out, split, labels, masks, all_cameras, zone, trust_clock).format_summary())
        echo(f"wrote {out}")


@app.command("merge")
def run_merge(
    manifests: Annotated[list[Path], Argument(metavar="MANIFEST...")], out: OutputPath = Path("manifest.csv")
) -> None:
    """Join manifests into one, wherever each of them lies."""
    from helios.data.importing import ImportSummary
    from helios.data.manifest import merge_manifests

    with report_user_errors():
        echo(ImportSummary(merge_manifests(manifests, out), {}).format_summary())
        echo(f"wrote {out}")


@app.command("render")
def run_render(
    directory: Annotated[Path, Argument(help="Receives SPLIT/scene-N.safetensors.")] = Path("scenes"),
    split: Annotated[Literal["train", "val"], Option(help="The two splits share no scene.")] = "train",
    count: Annotated[int, Option(min=1, max=100_000, help="The number of scenes. Existing ones are kept.")] = 120,
    size: Annotated[tuple[int, int], Option(metavar="WIDTH HEIGHT", help="The model's size.")] = (96, 64),
    samples: Annotated[int, Option(min=1, max=4096, help="Path tracing samples for each pixel.")] = 4,
) -> None:
    """Render random rooms and streets, to train Lume-Palette on."""
    with report_user_errors():
        from helios.methods.lume.training.rendering import render_dataset

        render_dataset(directory, split, count, size, samples)
        echo(f"{directory / split} has scenes 0 to {count - 1}")
