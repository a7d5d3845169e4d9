"""Generate the graphs of `helios.runtime` from a model's torch modules."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import onnxscript.optimizer
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn
from torch.export import Dim

from helios.core.files import write_bytes_atomic
from helios.core.migrations import migrate_tensor_names
from helios.export import check_exportable, trace_module
from helios.media.tensors import convert_dtype
from helios.methods.helios.model import load_model
from helios.methods.helios.pipeline import HeliosPipeline, InferenceOptions
from helios.methods.helios.upsampling import apply_guide, compute_guide
from helios.methods.helios.variation import VARIATION_SHAPE
from helios.models.directory import WEIGHTS_NAME
from helios.models.resolution import SIZE_MULTIPLE
from helios.runtime.graph_backend import FINGERPRINT_NAME, compute_graph_fingerprint

WEIGHT_PREFIX = "pipeline.model."
LIGHTING_INPUTS = {"altitude", "lights", "headlamps", "variation"}
DTYPES = {"F16": TensorProto.FLOAT16, "F32": TensorProto.FLOAT}


class GuideModule(nn.Module):
    """Maps an image, at the processing resolution and at twice that, to the maps of `compute_guide`."""

    def __init__(self, pipeline: HeliosPipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(
        self, resized: Tensor, doubled: Tensor, altitude: Tensor, lights: Any, headlamps: Any, variation: Tensor
    ) -> tuple:
        resized, options = resized.clamp(0, 1), InferenceOptions(1, 0, lights, headlamps, variation)
        relit, lamp_strength = self.pipeline.relight_resized(doubled, resized, altitude, options)
        return compute_guide(relit, resized, self.pipeline.config.color_detail, lamp_strength)


class AlbedoModule(nn.Module):
    def __init__(self, pipeline: HeliosPipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, resized: Tensor) -> Tensor:
        albedo = self.pipeline.predict_padded_albedo(resized)
        return self.pipeline.crop_padding(albedo[:, :3], self.pipeline.config.scale)


class DescriptorModule(nn.Module):
    def __init__(self, pipeline: HeliosPipeline) -> None:
        super().__init__()
        self.measure_descriptor = pipeline.measure_descriptor

    def forward(self, resized: Tensor) -> Tensor:
        return self.measure_descriptor(resized)


class CompositeModule(nn.Module):
    """Maps a uint8 strip (R, W, 3), interpolation weights (R, K) and K rows of each map to the relit strip."""

    def forward(self, strip: Tensor, weights: Tensor, maps: list[Tensor]) -> Tensor:
        image = convert_dtype(strip.permute(2, 0, 1)[None], torch.float32)
        return convert_dtype(apply_guide(image, *(weights @ x for x in maps))[0], torch.uint8).permute(1, 2, 0)


class MatmulModule(nn.Module):
    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right


def read_weight_references(path: Path, prefix: str = WEIGHT_PREFIX) -> dict[str, TensorProto]:
    """Return, by name, an ONNX tensor that points at the bytes of each weight in the safetensors file `path`."""
    content = path.read_bytes()
    data_offset = 8 + int.from_bytes(content[:8], "little")
    header, references = json.loads(content[8:data_offset]), {}
    version = int(header.pop("__metadata__", {}).get("format_version", 1))
    for name, entry in migrate_tensor_names(header, version).items():
        if entry["dtype"] in DTYPES:
            (start, end), tensor = (
                entry["data_offsets"],
                TensorProto(name=f"stored.{name}", data_location=TensorProto.EXTERNAL),
            )
            tensor.data_type = DTYPES[entry["dtype"]]
            tensor.dims.extend(entry["shape"])
            for key, value in {"location": path.name, "offset": data_offset + start, "length": end - start}.items():
                tensor.external_data.add(key=key, value=str(value))
            references[prefix + name] = tensor
    return references


def link_weights(model: onnx_ir.Model, references: dict[str, TensorProto]) -> onnx.ModelProto:
    """Optimize `model` without folding a weight into a constant, and make each weight a reference."""
    for name in [name for name in model.graph.initializers if name in references]:
        weight = model.graph.initializers.pop(name)
        weight.const_value = None
        model.graph.inputs.append(weight)
    proto = onnx_ir.to_proto(onnxscript.optimizer.optimize(model))
    for weight_input in [x for x in proto.graph.input if x.name in references]:
        reference = references[weight_input.name]
        proto.graph.input.remove(weight_input)
        proto.graph.initializer.append(reference)
        proto.graph.node.insert(
            0, helper.make_node("Cast", [reference.name], [weight_input.name], to=TensorProto.FLOAT)
        )
    return proto


def find_dependents(graph: onnx.GraphProto, names: Iterable[str]) -> set[str]:
    """Return `names`, and every value that is computed from their elements rather than from their shapes."""
    dependents, inputs = set(names), {x.name for x in graph.input}
    for node in graph.node:
        if dependents.intersection(node.input) and not (node.op_type == "Shape" and node.input[0] in inputs):
            dependents.update(node.output)
    return dependents


def extract_graph(model: onnx.ModelProto, inputs: Iterable[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """Return the part of `model` that computes `outputs` from `inputs`."""
    graph, inputs, needed, nodes = model.graph, set(inputs), set(outputs), list[onnx.NodeProto]()
    for node in reversed(graph.node):
        if (needed - inputs).intersection(node.output):
            nodes.insert(0, helper.make_node(node.op_type, node.input, node.output))
            nodes[0].attribute.extend(node.attribute)
            needed.update(node.input)
    types = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}

    def describe(name: str, is_input: bool) -> onnx.ValueInfoProto:
        shape = [x.dim_value or None for x in types[name].shape.dim]
        return helper.make_tensor_value_info(name, types[name].elem_type, shape if is_input else None)

    signature = [describe(x, True) for x in types if x in inputs & needed], [describe(x, False) for x in outputs]
    part = helper.make_graph(nodes, "helios", *signature, [x for x in graph.initializer if x.name in needed])
    return helper.make_model(part, ir_version=model.ir_version, opset_imports=model.opset_import)


def split_at_lighting(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Split `model` into a graph of the image alone, which serves every altitude, and a graph of the rest."""
    graph, inputs = model.graph, [x.name for x in model.graph.input]
    lit, outputs = find_dependents(graph, LIGHTING_INPUTS), [x.name for x in graph.output]
    scene = find_dependents(graph, set(inputs) - LIGHTING_INPUTS) - lit - set(inputs)
    boundary = sorted(scene & {*outputs, *(x for node in graph.node if node.output[0] in lit for x in node.input)})
    return extract_graph(model, inputs, boundary), extract_graph(model, [*inputs, *boundary], outputs)


def trace_graph(module: nn.Module, inputs: tuple, shapes: tuple, references: dict, **names: list) -> onnx.ModelProto:
    return link_weights(trace_module(module, inputs, shapes, optimize=False, **names).model, references)


def write_runtime_graphs(directory: Path) -> None:
    """Write the graphs of the model in `directory` beside its weights, which they refer to by byte offset."""
    pipeline = HeliosPipeline(load_model(directory)).requires_grad_(False)
    check_exportable(pipeline.config, directory)
    assert pipeline.config.guided and pipeline.config.steps == (1,) and pipeline.config.sun.light_code
    rows, columns, auto = Dim("rows", min=2), Dim("columns", min=2), Dim.DYNAMIC
    images = torch.rand(1, 3, 144, 256), torch.rand(1, 3, 288, 512)
    shapes = [{2: scale * SIZE_MULTIPLE * rows, 3: scale * SIZE_MULTIPLE * columns} for scale in (1, 2)]
    guide_options = pipeline.config.color_detail, torch.ones(1) if pipeline.config.lamp_cores else None
    maps = [x[:, :, :9].contiguous() for x in compute_guide(images[0], images[0], *guide_options)]
    map_names, references = [f"map{i}" for i in range(len(maps))], read_weight_references(directory / WEIGHTS_NAME)
    inputs = *images, *(torch.ones(1) for _ in range(3)), torch.zeros(1, *VARIATION_SHAPE)
    guide = trace_graph(GuideModule(pipeline), inputs, (*shapes, *[None] * 4), references, output_names=map_names)
    graphs = dict(zip(("scene", "guide"), split_at_lighting(guide), strict=True))

    matrix = {0: auto, 1: auto}
    strip, weights = torch.zeros(20, 256, 3, dtype=torch.uint8), torch.rand(20, 9)
    names = ["strip", "weights", *map_names]
    map_shapes = [{2: auto, 3: auto}] * len(maps)
    for name, model in {
        "composite": trace_graph(
            CompositeModule(), (strip, weights, maps), (matrix, matrix, map_shapes), {}, input_names=names
        ),
        "descriptor": trace_graph(DescriptorModule(pipeline), images[:1], (shapes[0],), {}),
        "albedo": trace_graph(AlbedoModule(pipeline), images[:1], (shapes[0],), references),
        "matmul": trace_graph(MatmulModule(), (weights, torch.rand(9, 7)), (matrix, matrix), {}),
    }.items():
        graphs[name] = extract_graph(model, [x.name for x in model.graph.input], [model.graph.output[0].name])
    for name, model in graphs.items():
        write_bytes_atomic(directory / f"{name}.onnx", model.SerializeToString())
    (directory / FINGERPRINT_NAME).write_text(compute_graph_fingerprint(directory))
