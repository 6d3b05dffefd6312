import runpy
from collections import Counter
from pathlib import Path

import pytest
from support.bundles import extract_bundle

from ruap_ros import Predictor
from ruap_ros.model.bundle import SHIPPED_DIRECTORY, Bundle

SCRIPT = runpy.run_path(Path(__file__).parents[2] / "scripts/ship.py")


@pytest.mark.slow
def test_write_shipped_bundles_stores_no_weights_twice(tmp_path, medirl, street):
    SCRIPT["write_shipped_bundles"](Bundle.open("default"), Bundle.open("medirl"), tmp_path)
    counts = Counter(path.name for path in tmp_path.glob("*/*.safetensors"))
    expected = {path.name for path in (SHIPPED_DIRECTORY / "default").glob("*.safetensors")}
    assert counts == dict.fromkeys({*expected, "medirl.safetensors"}, 1)
    assert Predictor(tmp_path / "medirl", "cpu")(street).scanpath == medirl(street).scanpath


def test_write_shipped_bundles_refuses_medirl_on_another_encoder(tmp_path):
    other = Bundle.open(extract_bundle(4, tmp_path))
    with pytest.raises(SystemExit, match="has another encoder"):
        SCRIPT["write_shipped_bundles"](Bundle.open("default"), other, tmp_path / "weights")
