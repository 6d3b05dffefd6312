import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.files import render_drive

from ruap_ros import Predictor, RuapError
from ruap_ros.model.backends.onnx_session import open_session
from ruap_ros.model.bundle import FORMAT_VERSION, SHIPPED_DIRECTORY, Bundle, compute_checksum


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(SHIPPED_DIRECTORY / "default", tmp_path / "model")


def edit_manifest(directory, **changes):
    fields = json.loads((directory / "model.json").read_text())
    for key, value in changes.items():
        fields[key] = fields[key] | value if isinstance(value, dict) else value
    (directory / "model.json").write_text(json.dumps(fields))


def replace_graph(directory):
    (directory / "model.onnx").write_bytes(b"junk")
    edit_manifest(directory, sha256={"model.onnx": compute_checksum(b"junk")})


def replace_reference_outputs(directory):
    outputs = Bundle.open(directory).load_reference_outputs()
    np.savez(path := directory / "self_check.npz", **outputs | {"scores": 1 - outputs["scores"]})
    edit_manifest(directory, sha256={path.name: compute_checksum(path.read_bytes())})


DAMAGE_BY_MESSAGE = {
    "no model": lambda path: (path / "model.json").unlink(),
    "not a bundle manifest": lambda path: (path / "model.json").write_text("{"),
    "is not a bundle": lambda path: edit_manifest(path, sha256=3),
    "cannot read": lambda path: (path / "model.onnx").unlink(),
    "wrong checksum": lambda path: (path / "model.onnx").write_bytes(b"short"),
    "cannot run": replace_graph,
    "upgrade ruap_ros": lambda path: edit_manifest(path, format_version=FORMAT_VERSION + 1),
    "preprocessing.width": lambda path: edit_manifest(path, preprocessing={"width": 100}),
    "'left' has 7": lambda path: edit_manifest(path, thresholds={"left": 7}),
    "self-check": replace_reference_outputs,
}


@pytest.mark.parametrize("message", DAMAGE_BY_MESSAGE)
def test_a_damaged_bundle_gives_one_line_with_cause_and_fix(bundle_directory, message):
    DAMAGE_BY_MESSAGE[message](bundle_directory)
    with pytest.raises(RuapError, match=message) as caught:
        Predictor(bundle_directory, "cpu")
    assert "\n" not in str(caught.value)
    assert "; " in str(caught.value)


def test_open_finds_the_bundle_in_a_training_output_directory(bundle_directory):
    assert Bundle.open(bundle_directory.parent).directory == bundle_directory


def test_shipped_bundles_are_small_state_their_terms_and_contain_no_paths():
    files = [path for path in SHIPPED_DIRECTORY.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 40e6
    terms = Bundle.open("default").manifest.provenance.terms
    assert any("Non-commercial" in term for term in terms)
    assert not any(b"site-packages" in path.read_bytes() for path in files)


def test_shipped_weights_are_stored_once():
    contents = [path.read_bytes() for path in SHIPPED_DIRECTORY.rglob("*") if path.is_file()]
    for path in SHIPPED_DIRECTORY.rglob("*.safetensors"):
        largest_tensor = max(load_file(path).values(), key=np.size).tobytes()
        assert sum(data.count(largest_tensor) for data in contents) == 1
    assert all(path.stat().st_size < 5e5 for path in SHIPPED_DIRECTORY.rglob("*.onnx"))


def test_a_bundle_reads_shared_files_from_its_base(tmp_path):
    directory = shutil.copytree(SHIPPED_DIRECTORY / "medirl", tmp_path / "medirl")
    with pytest.raises(RuapError, match="copy that directory too"):
        Predictor(directory, "cpu")
    base = Bundle.open(directory).manifest.base
    shutil.copytree(SHIPPED_DIRECTORY / base, tmp_path / base)
    assert Predictor(directory, "cpu")(render_drive(1)[0]).scanpath


def test_the_graph_opens_from_its_directory_without_the_manifest(predictor, street):
    inputs = predictor.bundle.manifest.inputs
    feed = {name: input_format.resize_image(street)[None] for name, input_format in inputs.items()}
    session = open_session(str(SHIPPED_DIRECTORY / "default/model.onnx"), 1)
    (heatmap,) = session.run(["heatmap"], feed)
    np.testing.assert_allclose(heatmap[0], predictor.backend.run([street])[0]["heatmap"], rtol=1e-4)
