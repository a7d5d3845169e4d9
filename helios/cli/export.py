"""helios-export"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from helios.cli.command import Headlamps, Lights, Model, create_app, report_user_errors
from helios.core.errors import HeliosError, require_extra

app = create_app()


@app.command()
def main(
    out: Annotated[Path, Option("--out", "-o", help="The file to write.")] = Path("helios.onnx"),
    model: Model = "bundled",
    lights: Lights = 1,
    headlamps: Headlamps = True,
) -> None:
    """Write one ONNX file: it maps a uint8 image of any size and an altitude to the relit image."""
    with report_user_errors():
        if out.suffix.lower() != ".onnx":
            raise HeliosError(f"cannot write {out}: the suffix must be .onnx")
        with require_extra("export"):
            from helios.export import export_onnx

        export_onnx(model, out, lights, headlamps)
        echo(out)
