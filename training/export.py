"""Writing a trained network as a bundle."""

import copy
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from ruap_ros.core.arrays import Pixels
from ruap_ros.core.files import write_atomically
from ruap_ros.model.backends.base import split_batch
from ruap_ros.model.bundle import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    ONNX_FILE,
    REFERENCE_FILE,
    WEIGHTS_FILE,
    Bundle,
    Manifest,
    Provenance,
    SelfCheck,
    compute_checksum,
    get_weights_filename,
)
from ruap_ros.model.color_correction import ColorCorrection
from ruap_ros.model.head import NamedArrays
from ruap_ros.model.network import ExportGraph, Network
from ruap_ros.predictor import Predictor
from ruap_ros.sources.synthetic import Scene, render_scene
from ruap_training.cache import compute_digest
from ruap_training.onnx_graph import ExportedGraph, TensorLocation, locate_tensors, to_onnx

_SELF_CHECK_SCENE = Scene(seed=1, car=12, person=8, person_offset=2, light="red", light_distance=14)
_SELF_CHECK_SIZE = (256, 144)


def compute_weights_digest(module: nn.Module) -> str:
    """Compute a key that changes with any parameter or buffer of `module`."""
    return compute_digest(_serialize_weights(module))


@torch.no_grad()
def run_network(network: Network, frames: Sequence[Pixels]) -> list[NamedArrays]:
    """Run `network` on RGB `frames` of any size, and return each frame's outputs by name."""
    outputs = network(*_build_inputs(network, frames).values())
    return split_batch(network.architecture.outputs, [tensor.cpu().numpy() for tensor in outputs])


def write_bundle(
    network: Network,
    directory: Path,
    thresholds: Mapping[str, float],
    provenance: Provenance,
    initial_bundle: Bundle | None = None,
    palette: ColorCorrection | None = None,
) -> None:
    """Write `network` as a bundle, atomically, and only if it passes its own self-check.

    Args:
        network: The network to export. It is not modified.
        directory: The bundle's directory, which is created or replaced.
        thresholds: The decision head's threshold for each of its labels.
        provenance: The training data and terms to record.
        initial_bundle: A bundle whose ONNX graphs are reused if it has the same architecture,
            which saves the slow export.
        palette: The colour correction that the model applies to each frame.
    """
    network = copy.deepcopy(network).cpu().float().eval()
    network.to(memory_format=torch.contiguous_format)
    files = {WEIGHTS_FILE: _serialize_weights(network.attention, "attention.")}
    for name, head in network.heads.items():
        files[get_weights_filename(name)] = _serialize_weights(head, f"{name}.")
    locations = _locate_all_tensors(files)
    frame = render_scene(_SELF_CHECK_SCENE, _SELF_CHECK_SIZE)
    if initial_bundle and _has_same_graphs(initial_bundle, network, locations):
        graphs = {
            name: ExportedGraph(initial_bundle.read(name), tensor_names)
            for name, tensor_names in initial_bundle.manifest.initializers.items()
        }
    else:
        graphs = _export_graphs(network, frame, locations)
    files |= {name: graph.data for name, graph in graphs.items()}
    reference = io.BytesIO()
    np.savez_compressed(reference, **run_network(network, [frame])[0])  # type: ignore[arg-type]
    files[REFERENCE_FILE] = reference.getvalue()
    manifest = Manifest(
        architecture=network.architecture,
        preprocessing=network.preprocessing,
        palette=palette,
        thresholds=dict(thresholds),
        provenance=provenance,
        sha256={name: compute_checksum(data) for name, data in files.items()},
        self_check=SelfCheck(image=SelfCheck.encode_image(frame)),
        initializers={name: graph.tensor_names for name, graph in graphs.items()},
    )
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=1).encode() + b"\n"
    with write_atomically(directory) as staged:
        staged.mkdir()
        for name, data in files.items():
            (staged / name).write_bytes(data)
        Predictor(staged, "cpu")(frame)


def _serialize_weights(module: nn.Module, prefix: str = "") -> bytes:
    tensors = module.state_dict(prefix=prefix)
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def _build_inputs(network: Network, frames: Sequence[Pixels]) -> dict[str, Tensor]:
    inputs = {}
    for name, preprocessing in network.inputs.items():
        batch = np.stack([preprocessing.resize_image(frame) for frame in frames])
        inputs[name] = torch.from_numpy(batch).to(network.mean.device)
    return inputs


def _locate_all_tensors(files: Mapping[str, bytes]) -> dict[str, TensorLocation]:
    locations: dict[str, TensorLocation] = {}
    for filename, data in files.items():
        locations |= locate_tensors(filename, data)
    return locations


def _has_same_graphs(
    bundle: Bundle, network: Network, locations: Mapping[str, TensorLocation]
) -> bool:
    """Return True if the graphs of `bundle`, which hold no weights, are those of `network`."""
    manifest = bundle.manifest
    return (
        manifest.format_version == FORMAT_VERSION
        and manifest.architecture == network.architecture
        and manifest.preprocessing == network.preprocessing
        and _locate_all_tensors({name: bundle.read(name) for name in bundle.weight_files})
        == locations
    )


def _export_graphs(
    network: Network, frame: Pixels, locations: Mapping[str, TensorLocation]
) -> dict[str, ExportedGraph]:
    """Export the main graph and each head's own graphs, by filename."""
    architecture = network.architecture
    main_graph = ExportGraph(network, _build_inputs(network, [frame] * 2), architecture.outputs)
    graphs = {ONNX_FILE: to_onnx(main_graph, locations, "")}
    prefixes = {module: f"{name}." for name, module in network.named_modules()}
    for head, _ in architecture.iter_heads():
        head_graphs = network.heads[head.name].get_export_graphs()
        for filename, graph in zip(head.graph_files, head_graphs, strict=True):
            graphs[filename] = to_onnx(graph, locations, prefixes[graph.module])
    return graphs
