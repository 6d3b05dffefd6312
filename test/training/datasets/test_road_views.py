import pickle

import pytest
from support.files import write_image

from ruap_ros import RuapError
from ruap_ros.core.camera import CameraRegistry
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.datasets.catalog import open_sources
from ruap_training.cache import Cache
from ruap_training.datasets.road_views import filter_road_views
from ruap_training.datasets.samples import SampleStore


def test_frames_with_no_road_are_skipped_on_every_run_and_alone_are_refused(tmp_path, street):
    covered = write_image(tmp_path / "data/covered.png", street * 0)
    write_image(tmp_path / "data/street.png", street)
    store = SampleStore(Cache(tmp_path / "cache"))
    both, only_covered = filter_road_views(
        open_sources([covered.parent, covered]), CameraRegistry()
    )
    for _ in range(2):
        with collect_skipped_items() as report:
            (clip,) = store.collect_samples([both])
        assert [sample.name for sample in clip.samples] == ["street.png"]
        (item,) = report.items
        assert "no road view (blank: uncover" in item.cause
        assert item.name == "covered.png"
        with pytest.raises(RuapError, match="no frame shows a road to train on; blank: uncover"):
            store.collect_samples([only_covered])
    assert pickle.loads(pickle.dumps(clip)).samples == clip.samples
