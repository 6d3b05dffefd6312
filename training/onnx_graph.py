"""Exporting a module as an ONNX graph whose weights stay in the bundle's safetensors files."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx
import torch

from ruap_ros.model.network import ExportGraph

_HEADER_LENGTH_BYTES = 8


class TensorLocation(NamedTuple):
    """The filename and byte range of a tensor, under the keys of ONNX's external data."""

    location: str
    offset: int
    length: int


class ExportedGraph(NamedTuple):
    """A serialized graph, and the names of the tensors that it reads from the weight files."""

    data: bytes
    tensor_names: tuple[str, ...]


def locate_tensors(filename: str, data: bytes) -> dict[str, TensorLocation]:
    """Locate each tensor in `data`, the contents of the safetensors file `filename`."""
    header_end = _HEADER_LENGTH_BYTES + int.from_bytes(data[:_HEADER_LENGTH_BYTES], "little")
    locations = {}
    for name, entry in json.loads(data[_HEADER_LENGTH_BYTES:header_end]).items():
        start, end = entry["data_offsets"]
        locations[name] = TensorLocation(filename, header_end + start, end - start)
    return locations


def to_onnx(
    graph: ExportGraph, locations: Mapping[str, TensorLocation], prefix: str
) -> ExportedGraph:
    """Export `graph` for a batch of any size, with its weights as external data.

    Args:
        graph: The module, with example inputs and output names.
        locations: The location of each weight, by its name in the bundle.
        prefix: What precedes a name in the module to give its name in `locations`.
    """
    batch_dimension = torch.export.Dim("batch")
    shapes = torch.export.ShapesCollection()
    for example in graph.inputs.values():
        shapes[example] = {0: batch_dimension}
    arguments = tuple(graph.inputs.values())
    with _suppress_exporter_output():
        program = torch.onnx.export(
            graph.module,
            arguments,
            input_names=list(graph.inputs),
            output_names=graph.outputs,
            dynamic_shapes=shapes.dynamic_shapes(graph.module, arguments),
            opset_version=18,
            dynamo=True,
            optimize=False,
        )
        assert program is not None
        # As inputs, the weights are safe from the optimizer, which would fold them into copies.
        ir_graph = program.model.graph
        for name in [name for name in ir_graph.initializers if prefix + name in locations]:
            weight = ir_graph.initializers.pop(name)
            weight.const_value = None
            weight.name = prefix + name
            ir_graph.inputs.append(weight)
        program.optimize()
    model = program.model_proto
    tensor_names = _convert_inputs_to_external_data(model.graph, len(arguments), locations)
    _remove_metadata(model.graph)
    return ExportedGraph(model.SerializeToString(), tensor_names)


@contextlib.contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


def _convert_inputs_to_external_data(
    graph: onnx.GraphProto, first_index: int, locations: Mapping[str, TensorLocation]
) -> tuple[str, ...]:
    """Replace the inputs from `first_index` on with external initializers; return their names."""
    used_names = {name for node in graph.node for name in node.input}
    weights = [value for value in graph.input[first_index:] if value.name in used_names]
    for weight in weights:
        tensor_type = weight.type.tensor_type
        tensor = graph.initializer.add(name=weight.name, data_type=tensor_type.elem_type)
        tensor.dims.extend(dimension.dim_value for dimension in tensor_type.shape.dim)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in locations[weight.name]._asdict().items():
            tensor.external_data.add(key=key, value=str(value))
    names = tuple(weight.name for weight in weights)
    del graph.input[first_index:]
    return names


def _remove_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which would put local paths into the bundle."""
    values = (*graph.value_info, *graph.input, *graph.output, *graph.initializer)
    for message in (graph, *graph.node, *values):
        del message.metadata_props[:]
