"""The pipelines that a model is compared with. Each maps an RGB frame to an array on the host.

The paper's network has untrained weights here, as it is only timed.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.errors import RuapError, to_single_line
from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.architecture import Architecture
from ruap_ros.model.backends.onnx_session import open_session
from ruap_ros.model.network import Network
from ruap_training.knowledge.instances import TeacherDetector
from ruap_training.objects.labels import convert_teacher_detections
from ruap_training.objects.rules import compute_reason_matrix
from ruap_training.recipes.load import load_recipe

Pipeline = Callable[[Pixels], Array]
_PAPER_INPUT_SHAPE = (1, 224, 224, 3)
_TWINLITENET_INPUT_SIZE = (640, 360)


def build_paper_network() -> Network:
    """Build MobileViT-S under the paper's U-Net, untrained."""
    recipe = load_recipe("paper")
    attention = recipe.network.model_copy(update={"scene": False})
    torch.manual_seed(0)
    return Network(Architecture(attention=attention), recipe.preprocessing).eval()


def _resize_to_paper_input(rgb: Pixels) -> Pixels:
    return cv2.resize(rgb, _PAPER_INPUT_SHAPE[1:3])[None]


def create_plain_pipeline(device: str) -> Pipeline:
    """Run the paper's network on `device` in eager float32 torch, channels first."""
    network = build_paper_network().to(device)

    @torch.no_grad()
    def predict_heatmap(rgb: Pixels) -> Array:
        pixels = torch.from_numpy(_resize_to_paper_input(rgb)).to(device)
        image = network.standardize_pixels(pixels).contiguous()
        return np.asarray(network.attention(image).log_map.exp().cpu())

    return predict_heatmap


def create_cuda_graph_pipeline() -> Pipeline:
    """Run the paper's network in float16, as one CUDA graph."""
    network = build_paper_network().requires_grad_(False).half().cuda()
    network.to(memory_format=torch.channels_last)
    pinned = torch.zeros(_PAPER_INPUT_SHAPE, dtype=torch.uint8, pin_memory=True)
    pixels = pinned.cuda()
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        network(pixels)
    with torch.cuda.graph(graph, stream=stream):
        heatmap = network(pixels)[0]

    # The default argument keeps the weights alive, which the graph reads by address.
    def predict_heatmap(rgb: Pixels, _network: Network = network) -> Array:
        pinned.numpy()[:] = _resize_to_paper_input(rgb)
        pixels.copy_(pinned, non_blocking=True)
        graph.replay()
        return np.asarray(heatmap.cpu())

    return predict_heatmap


def create_onnxruntime_pipeline(graph: bytes) -> Pipeline:
    """Run the paper's exported `graph` with ONNX Runtime on every core."""
    session = open_session(graph, 0)
    return lambda rgb: np.asarray(
        session.run(["heatmap"], {"pixels": _resize_to_paper_input(rgb)})[0]
    )


def create_openvino_pipeline(graph: bytes) -> Pipeline:
    """Run `graph` at OpenVINO's default precision, which is bfloat16 where the CPU has it."""
    # Its model converter, which is not needed, reports usage when it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(graph)
    model.reshape([*_PAPER_INPUT_SHAPE])
    compiled_model = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    request = compiled_model.create_infer_request()
    return lambda rgb: np.asarray(request.infer([_resize_to_paper_input(rgb)])[0])


def create_detr_pipeline(device: str) -> Pipeline:
    """Run the detector's teacher, with its real weights, on `device`, and then the hazard rules."""
    detector = TeacherDetector(load_recipe("default").objects.teacher, torch.device(device))

    def predict_reasons(rgb: Pixels) -> Array:
        objects = convert_teacher_detections(rgb, detector([rgb], ())[0])
        plane = GroundPlane.from_default_camera(rgb)
        return compute_reason_matrix(objects.labels, objects.boxes, plane, np.ones((1, 1)))

    predict_reasons(np.zeros((8, 8, 3), np.uint8))
    return predict_reasons


def create_twinlitenet_pipeline(path: Path) -> Pipeline:
    """Run TwinLiteNet's ONNX file at `path` on every core, for its drivable area and lane lines."""

    def predict_masks(rgb: Pixels) -> Array:
        image = cv2.dnn.blobFromImage(rgb, 1 / 255, _TWINLITENET_INPUT_SIZE)
        outputs = session.run(None, {session.get_inputs()[0].name: image})
        return np.array([logits[0, 1] > logits[0, 0] for logits in outputs])

    try:
        session = open_session(str(path), 0)
        predict_masks(np.zeros((8, 8, 3), np.uint8))
    except Exception as error:
        raise RuapError(
            f"--twinlitenet {path} cannot be run ({to_single_line(error)}); give an ONNX file "
            "whose input is 1x3x360x640"
        ) from error
    return predict_masks
