import sys

import pytest
from support.bundles import extract_bundle
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import render_drive, write_video
from support.toy_head import LightHead, LightSpec

from ruap_ros import Predictor
from ruap_ros.model.bundle import Bundle, Provenance
from ruap_ros.model.head import HEADS, register
from ruap_ros.model.network import Network
from ruap_training.export import write_bundle


@pytest.fixture
def registry():
    yield HEADS
    HEADS.pop("light", None)


@pytest.mark.slow
def test_a_plugin_head_runs_by_registration_and_by_entry_point(registry, tmp_path, monkeypatch):
    register(LightHead)
    network = Network.load(Bundle.open(extract_bundle(1, tmp_path)))
    network.drop_heads(*network.heads)
    network.set_head("light", LightSpec())
    write_bundle(network, tmp_path / "model", {}, Provenance())
    predictor = Predictor(tmp_path, "cpu")
    rgb = render_drive(1)[0]
    paler = (rgb // (2, 1, 1)).astype("uint8")
    red = rgb[..., 0].mean()
    assert predictor(rgb, 0.0, "front").extras == {"reddest": pytest.approx(red, abs=1)}
    assert predictor(paler, 0.1, "front").extras["reddest"] == pytest.approx(red, abs=1)
    assert predictor(paler, 0.1, "rear").extras["reddest"] == pytest.approx(red / 2, abs=1)

    del registry["light"]
    video = write_video(tmp_path / "drive.mp4", [paler, rgb, paler])
    command = ["predict", video, "--out", tmp_path / "out", "--model", tmp_path]
    assert "no head 'light' is installed" in run_cli_expecting_error(*command)
    (package := tmp_path / "site/toy-1.dist-info").mkdir(parents=True)
    (package / "entry_points.txt").write_text("[ruap_ros.heads]\nlight=support.toy_head:LightHead")
    (package / "METADATA").write_text("Name: toy\nVersion: 1")
    monkeypatch.setattr(sys, "path", [str(package.parent), *sys.path])
    run_cli(*command)
    levels = [record["reddest"] / red for record in read_results(tmp_path / "out")]
    assert levels == pytest.approx([0.5, 1, 1], abs=0.03)
