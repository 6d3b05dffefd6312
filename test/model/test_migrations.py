import json

import cv2
import numpy as np
import pytest
from support.bundles import extract_bundle

from ruap_ros import Predictor


@pytest.mark.parametrize("format_version", [1, 2, 3, 4])
def test_an_older_bundle_gives_the_results_of_its_release(format_version, tmp_path):
    root = extract_bundle(format_version, tmp_path)
    predictor = Predictor(root / "model", "cpu")
    assert predictor.bundle.manifest.format_version == format_version
    for name, expected in json.loads((root / "expected.json").read_text()).items():
        result = predictor(cv2.cvtColor(cv2.imread(str(root / name)), cv2.COLOR_BGR2RGB))
        heatmap = cv2.resize(result.heatmap, (16, 8), interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(heatmap * result.heatmap.size, expected["heatmap"], atol=1e-3)
        assert result.actions | result.reasons == pytest.approx(expected["scores"], abs=1e-3)
        assert [*result.decision.actions, *result.decision.reasons] == expected["decision"]
        np.testing.assert_allclose(result.scanpath, expected["scanpath"])
        assert [o.label for o in result.objects] == [o["label"] for o in expected["objects"]]
        boxes = [[o.x, o.y, o.width, o.height] for o in result.objects]
        np.testing.assert_allclose(boxes, [o["box"] for o in expected["objects"]], atol=0.1)
        assert result.lane_mask is None


def test_a_format_4_bundle_needs_none_of_its_partial_graphs(tmp_path):
    directory = extract_bundle(4, tmp_path) / "model"
    for name in ("brief.onnx", "look_view.onnx", "look_objects.onnx"):
        (directory / name).unlink()
    manifest = Predictor(directory, "cpu").bundle.manifest
    assert all((directory / name).exists() for name in (*manifest.sha256, *manifest.initializers))


@pytest.mark.slow
@pytest.mark.parametrize("format_version", [1, 2, 3, 4])
def test_an_older_bundle_loads_for_further_training(format_version, tmp_path):
    network_module = pytest.importorskip("ruap_ros.model.network")
    export = pytest.importorskip("ruap_training.export")
    predictor = Predictor(extract_bundle(format_version, tmp_path) / "model", "cpu")
    frames = [predictor.bundle.manifest.self_check.decode_image()]
    (outputs,) = export.run_network(network_module.Network.load(predictor.bundle), frames)
    (expected,) = predictor.backend.run(frames)
    np.testing.assert_allclose(outputs["scores"], expected["scores"], atol=1e-4)
