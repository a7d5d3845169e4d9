"""Bundle a finished run, or regenerate what derives from the bundled weights: `python tools/bundle.py [RUN]`."""

import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from runtime_graphs import write_runtime_graphs

from helios import Relighter
from helios.methods.helios.model import load_model
from helios.models.checkpoint import cast_to_float16, read_tensors, save_model, write_tensors
from helios.models.directory import (
    BUNDLED,
    DESCRIPTORS_NAME,
    DISCRIMINATOR_NAME,
    TRAINING_HASHES_NAME,
    resolve_model_directory,
)

ROOT = Path(__file__).parents[1]


def main(
    run: Annotated[Path | None, typer.Argument(help="Default: keep the bundled weights.")] = None,
    name: Annotated[str, typer.Option(help="The bundled model to write.")] = "compact",
) -> None:
    directory = BUNDLED / name
    if run:
        model = load_model(run)
        save_model(directory, model.config, cast_to_float16(model.state_dict()))
        write_tensors(directory / TRAINING_HASHES_NAME, read_tensors(run / TRAINING_HASHES_NAME))
        if (run / DESCRIPTORS_NAME).exists():
            shutil.copy(run / DESCRIPTORS_NAME, directory)
    if directory != resolve_model_directory("bundled"):  # the rest belongs to the default model on a CPU
        return
    if run:
        heads = cast_to_float16(read_tensors(run / DISCRIMINATOR_NAME))
        write_tensors(ROOT / "checkpoints" / DISCRIMINATOR_NAME, heads)
    write_runtime_graphs(directory)
    image = np.asarray(Image.open(ROOT / "examples" / "street.jpg"))
    comparison = Image.fromarray(np.hstack([image, *Relighter(directory, "cpu").sweep(image, [-5, -12])]))
    comparison.reduce(2).save(ROOT / "docs" / "before-after.jpg", quality=90)


if __name__ == "__main__":
    typer.run(main)
