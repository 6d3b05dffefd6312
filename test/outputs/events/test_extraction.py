"""Thumbnails, clips, segments and the table, on scripted predictions."""

import csv
import json
import tracemalloc
from dataclasses import replace

import av
import numpy as np
import pytest
from pydantic import TypeAdapter
from support.event_results import make_results

from ruap_ros.analysis.events.event import RecordingEvents, merge_segments
from ruap_ros.outputs.events.extraction import extract_events
from ruap_ros.outputs.events.table import write_event_table


def read_frame_indices(path):
    """Return the time of each frame in `path`, and the source index that its pixels encode."""
    with av.open(str(path)) as container:
        frames = [
            (frame.time, frame.to_ndarray(format="rgb24")[:10, :30].mean() / 2)
            for frame in container.decode()
        ]
    return np.transpose(frames)


def test_thumbnail_shows_the_frame_with_the_highest_score(tmp_path):
    (event,) = extract_events(make_results("..PPPQPP.."), tmp_path, file_prefix="x_").events
    assert event.thumbnail == "thumbnails/x_000001_person_ahead.jpg"
    assert read_frame_indices(tmp_path / event.thumbnail)[1] == pytest.approx([5], abs=0.5)


def test_stills_have_a_thumbnail_each_and_no_clip(tmp_path):
    events = extract_events(make_results("PP.V", lambda _: None), tmp_path, clips=True).events
    assert len({event.thumbnail for event in events}) == 3
    assert {event.clip for event in events} == {""}


@pytest.mark.parametrize(
    ("script", "expected_ranges"),
    [
        ("." * 10 + "P" * 30 + "B" * 10 + "." * 40, [(0, 69), (20, 69)]),
        ("O" * 10 + "o" * 40 + "O" * 10 + "o" * 50, [(0, 79)]),
    ],
    ids=["overlapping", "resumed"],
)
def test_clip_covers_its_event_and_two_seconds_on_either_side(tmp_path, script, expected_ranges):
    events = extract_events(make_results(script), tmp_path, clips=True).events
    for event, (first, last) in zip(events, expected_ranges, strict=True):
        times, indices = read_frame_indices(tmp_path / event.clip)
        assert indices == pytest.approx(np.arange(first, last + 1), abs=1.5)
        assert (event.clip_start, times[-1]) == pytest.approx((first / 10, (last - first) / 10))


@pytest.mark.slow
def test_extract_events_has_constant_memory(tmp_path):
    peaks = []
    for frame_count in (150, 750):
        results = make_results("P" * frame_count, speeds=lambda _: 0)
        tracemalloc.start()
        assert len(extract_events(results, tmp_path, clips=True).events) == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 200_000


@pytest.mark.parametrize("boundary", [12.2, 15.0, 18.0])
def test_merged_segments_equal_one_pass(tmp_path, boundary):
    script = "." * 120 + "O" * 20 + "o" * 40 + "O" * 20 + "." * 60 + "V" * 10 + "." * 30

    def extract_segment(time_range):
        results = make_results(script, speeds=lambda _: 10.0)
        frames = (frame for frame in results.frames if frame.elapsed >= time_range[0] - 10)
        found = extract_events(replace(results, frames=frames), tmp_path, time_range=time_range)
        adapter = TypeAdapter(RecordingEvents)
        return adapter.validate_json(json.dumps(adapter.dump_python(found)))

    whole = extract_segment((0, 99))
    merged = merge_segments([extract_segment((0, boundary)), extract_segment((boundary, 99))])
    assert merged.frame_count == whole.frame_count == len(script)
    assert [event.kind for event in merged.events] == ["not_slowing", "person_ahead", "no_view"]
    assert [(event.stamps, event.severity) for event in merged.events] == [
        (event.stamps, event.severity) for event in whole.events
    ]


def test_extract_events_stops_reading_after_its_time_range(tmp_path):
    results = make_results("P" * 20 + "." * 100)
    extract_events(results, tmp_path, time_range=(0, 1))
    assert next(results.frames).elapsed == pytest.approx(4.1)


@pytest.mark.parametrize("stamp", [0.0, 1.7e9], ids=["zero", "constant"])
def test_table_has_elapsed_times_if_the_stamps_do_not_advance(tmp_path, stamp):
    script = "." * 10 + "P" * 10 + "." * 35 + "P" * 10
    results = make_results(script, lambda _: stamp, lambda index: index / 10)
    write_event_table(tmp_path / "events.csv", [extract_events(results, tmp_path)])
    rows = csv.DictReader((tmp_path / "events.csv").read_text().splitlines())
    assert [(row["start"], row["end"], row["elapsed"]) for row in rows] == [
        ("1.0", "1.9", "1.0"),
        ("5.5", "6.4", "5.5"),
    ]
