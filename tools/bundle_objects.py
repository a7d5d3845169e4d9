"""Bundle the object stage of a run, or regenerate the bundled one's graphs: `python tools/bundle_objects.py [RUN]`."""

from pathlib import Path
from typing import Annotated

import torch
import typer
from runtime_graphs import extract_graph, read_weight_references, trace_graph
from torch.export import Dim

from helios.core.files import write_bytes_atomic
from helios.methods.objects.config import BUNDLED_OBJECTS
from helios.methods.objects.crops import CONDITION_SIZE, CROP_SIZE, NOISE_SIZE
from helios.methods.objects.rendering import GAUSSIAN_SIZE, MAP_SIZE
from helios.methods.objects.steps import load_step
from helios.models.checkpoint import cast_to_float16, read_tensors, write_tensors
from helios.models.directory import CONFIG_NAME, WEIGHTS_NAME
from helios.runtime.graph_backend import FINGERPRINT_NAME
from helios.runtime.object_steps import STEP_PARTS, compute_step_fingerprint

WEIGHT_PREFIXES = {"detect": "detector."}


def make_example_inputs(name: str) -> list[tuple[torch.Tensor, dict | None]]:
    """Return each input of the step `name`, with its dynamic axes."""
    first, both = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    if name == "detect":
        return [(torch.zeros(160, 288, 3).byte(), {0: 16 * Dim("rows", min=2), 1: 16 * Dim("columns", min=2)})]
    if name == "light":
        vectors = [(torch.ones(9, size), first) for size in (2, CONDITION_SIZE, NOISE_SIZE)]
        return [(torch.zeros(9, 7, CROP_SIZE, CROP_SIZE).byte(), first), *vectors]
    region = [(torch.zeros(21, 37, 3).byte(), both) for _ in range(2)] + [(torch.zeros(x), first) for x in (37, 21)]
    if name == "emit":
        return [*region, (torch.ones(11, GAUSSIAN_SIZE), first)]
    return region + [(torch.zeros(shape), None) for shape in ((6, MAP_SIZE, MAP_SIZE), (3, 4), (2, 3))]


def write_step_graph(name: str, directory: Path) -> None:
    references = read_weight_references(directory / WEIGHTS_NAME, WEIGHT_PREFIXES.get(name, ""))
    inputs, shapes = zip(*make_example_inputs(name), strict=True)
    model = trace_graph(load_step(name, directory), inputs, shapes, references)
    graph = extract_graph(model, [x.name for x in model.graph.input], [x.name for x in model.graph.output])
    write_bytes_atomic(directory / f"{name}.onnx", graph.SerializeToString())


def main(run: Annotated[Path | None, typer.Argument(help="Default: keep the bundled weights.")] = None) -> None:
    for part in sorted(set(STEP_PARTS.values())):
        directory = BUNDLED_OBJECTS / part
        if run and not (run / part / WEIGHTS_NAME).exists():
            continue
        if run:
            write_tensors(directory / WEIGHTS_NAME, cast_to_float16(read_tensors(run / part / WEIGHTS_NAME)))
            write_bytes_atomic(directory / CONFIG_NAME, (run / part / CONFIG_NAME).read_bytes())
        for name in [name for name, step_part in STEP_PARTS.items() if step_part == part]:
            write_step_graph(name, directory)
        (directory / FINGERPRINT_NAME).write_text(compute_step_fingerprint(directory))


if __name__ == "__main__":
    typer.run(main)
