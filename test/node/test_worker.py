"""Tests of the inference worker with a back end that fails."""

import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from support.ros import HEATMAP_TOPIC

from ruap_ros import Predictor
from ruap_ros.node.camera_pipeline import CameraPipeline
from ruap_ros.node.parameters import Parameters
from ruap_ros.node.worker import InferenceWorker
from ruap_ros.outputs.messages import ERROR, OUTPUT_TOPICS


def raise_device_error(_outputs):
    raise RuntimeError("the device is lost")


def inject_nan(outputs):
    return [{**output, "scores": output["scores"] * np.nan} for output in outputs]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [(raise_device_error, "device is lost"), (inject_nan, "NaN")],
)
def test_worker_reports_a_failing_backend_and_reloads_it(
    harness, street, inject_fault, expected_message
):
    predictor = Predictor(backend="cpu")
    run_network = predictor.backend.run
    predictor.backend.run = lambda frames: inject_fault(run_network(frames))
    heatmaps = harness.subscribe(HEATMAP_TOPIC)
    publisher = harness.create_publisher()
    worker = InferenceWorker(predictor, Parameters, harness.node.get_logger())
    (config,) = Parameters().get_camera_configs(harness.namespace)
    camera = CameraPipeline(harness.node, config, OUTPUT_TOPICS, worker.submit_image)
    camera.match_publishers()

    def get_status():
        return camera.diagnostics.get_status(time.monotonic(), 10, [])

    harness.publish_until(publisher, street, lambda: get_status().values["errors"] > 2)
    assert get_status().level == ERROR
    assert expected_message in get_status().message
    assert not heatmaps
    # The fault is permanent, so only a reloaded back end gives results.
    harness.publish_until(publisher, street, lambda: heatmaps)
    worker.stop_threads()
