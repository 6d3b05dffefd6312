"""Conversion of the ONNX graph to float16, as a strongly typed network has no precision flag."""

import tempfile
from pathlib import Path

import onnx

from ruap_ros.model.backends.onnx_session import import_onnxruntime
from ruap_ros.model.bundle import ONNX_FILE, Bundle

# Heatmap values are near the smallest float16, and the regions are selected by their sums.
_FLOAT32_OPERATORS = ["LogSoftmax", "Softmax", "Exp", "ReduceSum", "TopK", "LayerNormalization"]


def build_standalone_graph(bundle: Bundle) -> onnx.ModelProto:
    """Return the graph of `bundle` with batch size 1, embedded weights and folded batch norms.

    Folding must precede the conversion, because a batch norm's variance can overflow float16.
    """
    onnxruntime = import_onnxruntime()
    graph = onnx.load_from_string(bundle.read(ONNX_FILE))
    weights = bundle.load_initializers(ONNX_FILE)
    for tensor in graph.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    options.add_free_dimension_override_by_name("batch", 1)
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, ONNX_FILE))
        onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
        folded = onnx.load(Path(directory, ONNX_FILE))
    # ONNX Runtime lists its own operator sets, used or not.
    del folded.opset_import[:]
    folded.opset_import.extend(graph.opset_import)
    return folded


def build_float16_graph(bundle: Bundle) -> bytes:
    """Serialize the standalone graph in float16, with the original input and output types."""
    graph = build_standalone_graph(bundle)
    from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    make_dim_param_fixed(graph.graph, "batch", 1)
    converted = OnnxModel(
        convert_float_to_float16(graph, keep_io_types=True, op_block_list=_FLOAT32_OPERATORS)
    )
    converted.remove_cascaded_cast_nodes()
    converted.topological_sort()
    del converted.model.graph.value_info[:]
    return bytes(converted.model.SerializeToString())
