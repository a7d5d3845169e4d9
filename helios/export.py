"""Export of a model's whole pipeline as one ONNX graph."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import onnx.compose
import torch
from onnxscript import opset18
from torch import Tensor, nn
from torch.export import Dim

from helios.core.errors import HeliosError
from helios.core.files import write_bytes_atomic
from helios.media.tensors import convert_dtype
from helios.methods.helios.config import ModelConfig
from helios.methods.helios.pipeline import HeliosPipeline, InferenceOptions
from helios.models.resolution import SIZE_MULTIPLE
from helios.relighter import Relighter
from helios.runtime.arguments import check_lights


class ResizeStage(nn.Module):
    """Maps uint8 (H, W, 3) to the pipeline's `image` and `resized`."""

    def __init__(self, pipeline: HeliosPipeline) -> None:
        super().__init__()
        self.resize = pipeline.resize_to_processing_resolution

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        full = convert_dtype(image.permute(2, 0, 1)[None], torch.float32)
        return full, self.resize(full)


class RelightStage(nn.Module):
    """Maps the outputs of `ResizeStage` and a scalar altitude to uint8 (H, W, 3)."""

    def __init__(self, pipeline: HeliosPipeline, options: InferenceOptions) -> None:
        super().__init__()
        self.pipeline, self.options = pipeline, options

    def forward(self, full: Tensor, resized: Tensor, altitude: Tensor) -> Tensor:
        relit = self.pipeline.relight(full, resized, altitude.reshape(1).clamp(-90, 90), self.options)
        return convert_dtype(relit[0], torch.uint8).permute(1, 2, 0)


def translate_round(value: Any, ndigits: None = None) -> Any:
    """Translate Python's `round` of a symbolic size, which the exporter lacks."""
    return opset18.Cast(opset18.Round(value), to=onnx.TensorProto.INT64)


def trace_module(module: nn.Module, inputs: tuple, dynamic_shapes: tuple, **options: Any) -> torch.onnx.ONNXProgram:
    """Export `module` for example `inputs`. `options` go to `torch.onnx.export`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # From opset 19 on, ONNX Runtime has only a scalar kernel for AveragePool.
    options |= {"opset_version": opset18.version, "custom_translation_table": {round: translate_round}}
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(module.eval(), inputs, dynamic_shapes=dynamic_shapes, verbose=False, **options)
    assert program
    for node in program.model.graph:  # they hold stack traces, with local paths
        node.metadata_props.clear()
    return program


def check_exportable(config: ModelConfig, name: str | Path) -> None:
    if config.base or config.vae or 1 not in config.steps or config.estimator.steps > 1:
        raise HeliosError(f"only one-step models in pixel space can be exported, and {name} is not one")


def export_onnx(name: str | Path, path: Path, lights: float = 1, headlamps: bool = True) -> None:
    """Write the model `name` to `path`, with the inputs `image` and `altitude` and the output `relit`."""
    pipeline = Relighter(name, "cpu").load_torch_backend().pipeline.requires_grad_(False)
    check_exportable(pipeline.config, name)
    if pipeline.config.objects:  # the object stage is not one graph, so its two rules stand in for it
        pipeline.config = pipeline.config.model_copy(update={"signals": True, "lamp_cores": True})
    # Two graphs, because the networks' shapes cannot be derived from a size that is a rounded square root.
    image, image_shape = torch.zeros(371, 663, 3, dtype=torch.uint8), {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    resize = trace_module(ResizeStage(pipeline), (image,), (image_shape,), output_names=["full", "resized"])
    stage = RelightStage(pipeline, InferenceOptions(1, 0, check_lights(lights), headlamps))
    inputs = torch.rand(1, 3, 371, 663), torch.rand(1, 3, 144, 256), torch.tensor(-12.0)
    resized_shape = {2: SIZE_MULTIPLE * Dim("rows", min=2), 3: SIZE_MULTIPLE * Dim("columns", min=2)}
    shapes = {2: Dim("height"), 3: Dim("width")}, resized_shape, None
    relight = trace_module(stage, inputs, shapes, output_names=["relit"])
    prefixed = onnx.compose.add_prefix(resize.model_proto, "resize.", rename_inputs=False, rename_outputs=False)
    merged = onnx.compose.merge_models(prefixed, relight.model_proto, [("full", "full"), ("resized", "resized")])
    write_bytes_atomic(path, merged.SerializeToString())
