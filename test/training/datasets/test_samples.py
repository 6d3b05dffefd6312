import errno
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.files import (
    EPOCH,
    make_camera_messages,
    render_drive,
    write_bag,
    write_image,
    write_video,
)

from ruap_ros import Camera
from ruap_ros.core.camera import CameraRegistry
from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import Recording
from ruap_ros.core.skip_report import READ_ERRORS, collect_skipped_items
from ruap_ros.sources.datasets.camera_settings import apply_camera_settings
from ruap_ros.sources.datasets.catalog import open_recordings, open_sources
from ruap_ros.sources.selection import Selection
from ruap_ros.sources.storage import mcap
from ruap_training.cache import Cache
from ruap_training.datasets.samples import Clip, SampleStore, split_clips, subsample_clips


@pytest.fixture
def store(tmp_path):
    return SampleStore(Cache(tmp_path / "cache"))


def make_clips(*sizes):
    return [
        Clip(Recording(name=str(index), frames=iter, files=(Path(str(index)),)), [index] * size)
        for index, size in enumerate(sizes)
    ]


def test_collect_samples_takes_3_hz_and_skips_unchanged_frames(tmp_path, store):
    frames = render_drive(60)
    video = write_video(tmp_path / "a.mp4", frames + frames[-1:] * 90)
    (clip,) = store.collect_samples(open_sources([video]))
    assert [int(sample.name[-3:]) for sample in clip.samples] == [0, 10, 20, 30, 40, 50, 60]


def test_collect_samples_uses_the_cache_until_the_recording_changes(tmp_path, store):
    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in store.cache.directory.rglob("*.npz")}

    video = write_video(tmp_path / "a.mp4", render_drive(20))
    first = store.collect_samples(open_sources([video]))[0].samples
    modification_times = read_modification_times()
    assert store.collect_samples(open_sources([video]))[0].samples == first
    assert read_modification_times() == modification_times
    write_video(video, render_drive(20, seed=9))
    assert store.collect_samples(open_sources([video]))[0].samples != first


def test_collect_samples_caches_each_time_range_and_crop_apart(tmp_path, store):
    bag = write_bag(tmp_path / "bag", {"/a": make_camera_messages(render_drive(6), rate=1)})
    cropped = CameraRegistry(Camera(crop=(0, 0, 128, 96)))
    counts_and_widths = []
    for selection in (Selection(), Selection(start=4), Selection(cropped, 4)):
        (recording,) = open_recordings([bag], selection=selection)
        (clip,) = store.collect_samples([apply_camera_settings(recording)])
        counts_and_widths.append((len(clip.samples), store.read_image(clip.samples[0]).shape[1]))
    assert counts_and_widths == [(6, 160), (2, 160), (2, 128)]


def test_pickled_store_reads_the_current_lane_mask(tmp_path, store):
    write_image(tmp_path / "data/a.png", render_drive(1)[0])
    (tmp_path / "data/lanes").mkdir()
    for value in (1, 2):
        mask = np.pad(np.full((24, 40), value, np.uint8), ((24, 0), (20, 20)))
        cv2.imwrite(str(tmp_path / "data/lanes/a.png"), mask)
        (clip,) = store.collect_samples(open_recordings([tmp_path / "data"], boxes=True))
        restored_store, restored_clip = pickle.loads(pickle.dumps((store, clip)))
        np.testing.assert_array_equal(restored_store.read_lane_mask(restored_clip.samples[0]), mask)


def test_split_clips_holds_out_whole_drives_with_all_their_cameras(tmp_path, store):
    topics = ["/a/image", "/b/image"]
    for seed in range(3):
        cameras = {
            topic: make_camera_messages(render_drive(4 + seed, seed=2 * seed + index), rate=3)
            for index, topic in enumerate(topics)
        }
        write_bag(tmp_path / "bags" / f"drive{seed}", cameras)
    clips = store.collect_samples(open_sources([tmp_path / "bags"], topics))
    training, validation = split_clips(clips, 0.1)
    assert {sample.name.split("/")[0] for sample in validation} == {"drive0"}
    assert {sample.name.split("/")[0] for sample in training} == {"drive1", "drive2"}


def test_split_clips_holds_out_the_end_of_a_single_drive_after_a_gap():
    clips = [Clip(make_clips(30)[0].recording, list(range(30)))]
    assert split_clips(clips, 0.2) == (list(range(22)), list(range(24, 30)))
    assert subsample_clips(clips, 3)[0].samples == [0, 10, 20]


def test_split_clips_refuses_a_single_sample():
    with pytest.raises(SourceError, match="too few"):
        split_clips(make_clips(1), 0.1)


def test_split_clips_sizes_the_validation_set_by_its_sample_count():
    training, validation = split_clips(make_clips(5000, 5000, 1), 0.1)
    assert (len(validation), len(training)) == (1001, 8994)
    assert split_clips(make_clips(5000, 900, 5000), 0.1)[1] == [1] * 900


@pytest.mark.parametrize("sizes", [[1] * 1000, [2] * 400, [1000, 5, 290]])
def test_subsample_clips_keeps_at_most_max_count(sizes):
    clips = subsample_clips(make_clips(*sizes), 300)
    assert 295 <= sum(len(clip.samples) for clip in clips) <= 300


def test_transient_read_error_is_reported_and_not_cached(tmp_path, store, monkeypatch):
    camera = make_camera_messages(render_drive(12, (640, 360)), rate=3)
    recordings = open_sources([write_bag(tmp_path / "bag", {"/image": camera})])
    read_chunk = mcap._read_chunk_messages

    def fail_after_2_seconds(file, index):
        if index.message_start_time > EPOCH + 2 * 10**9:
            raise OSError(errno.EIO, "Input/output error")
        return read_chunk(file, index)

    monkeypatch.setattr(mcap, "_read_chunk_messages", fail_after_2_seconds)
    with collect_skipped_items() as report:
        assert len(store.collect_samples(recordings)[0].samples) < 12
    assert list(report.summarize_items()) == [READ_ERRORS]
    monkeypatch.undo()
    assert len(store.collect_samples(recordings)[0].samples) == 12


def test_cached_run_repeats_the_skip_report_and_its_cache_is_no_source(tmp_path):
    write_image(tmp_path / "a.png", render_drive(1)[0])
    (tmp_path / "b.png").write_text("?")
    for _ in range(2):
        with collect_skipped_items() as report:
            (clip,) = SampleStore(Cache(tmp_path)).collect_samples(open_sources([tmp_path]))
        assert len(clip.samples) == 1
        assert [item.name[:5] for item in report.items] == ["b.png"]
