"""A recording that is split by time gives the results of the whole."""

import csv
import math
import re

import av
import pytest
from mcap.reader import make_reader
from support.commands import read_results, run_cli
from support.files import make_camera_messages, make_compressed_message, write_bag, write_image

from ruap_ros.batch import inference
from ruap_ros.batch.segments import count_segments, list_segments
from ruap_ros.sources.synthetic import Scene, render_scene

CLEAR = render_scene(Scene(seed=0), (480, 270))
PERSON = render_scene(Scene(seed=0, person=9), (480, 270))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Nine seconds at 3 Hz. A person is ahead from 2 s to 4 s, and from 7 s on."""
    frames = [CLEAR] * 6 + [PERSON] * 6 + [CLEAR] * 9 + [PERSON] * 6
    messages = make_camera_messages(frames, 3, make_compressed_message)
    return write_bag(tmp_path_factory.mktemp("segments") / "bag", {"/front/image": messages})


@pytest.fixture(autouse=True)
def shorten_warm_up(monkeypatch):
    monkeypatch.setattr(inference, "WARM_UP_S", 2.0)


@pytest.mark.parametrize(
    ("end_s", "segment_s", "expected"),
    [(440, 300, 1), (460, 300, 2), (3600, 300, 12), (3600, 0, 1), (None, 300, 1), (1e9, 300, 1)],
)
def test_count_segments(end_s, segment_s, expected):
    assert count_segments(0, end_s, segment_s) == expected


def test_list_segments_covers_all_time():
    spans = [(segment.start_s, segment.end_s) for segment in list_segments(10, 3, 5)]
    assert spans == [(-math.inf, 15), (15, 20), (20, math.inf)]


@pytest.mark.slow
def test_predict_in_segments_keeps_frames_decisions_and_ids(bag, tmp_path):
    outputs = {"0": tmp_path / "whole", "3": tmp_path / "split"}
    for segment_s, out in outputs.items():
        run_cli("predict", bag, "--out", out, "--segment", segment_s, "--video")
    assert len(list(outputs["3"].glob(".ruap-shards/predict/*/complete.json"))) == 3
    whole, split = map(read_results, outputs.values())
    for key in ("name", "elapsed", "heatmap"):
        assert [line[key] for line in split] == [line[key] for line in whole]
    assert [line["decision"]["text"] for line in split] == [
        one["decision"]["text"] for one in whole
    ]
    first_ids, second_ids = (
        {line["objects"][0]["id"] for line in split[start : start + 5]} for start in (7, 22)
    )
    assert len(first_ids) == len(second_ids) == 1
    assert first_ids != second_ids
    with av.open(str(outputs["3"] / "overlay.mp4")) as video:
        times = [frame.time for frame in video.decode(video=0)]
    assert times == pytest.approx([line["elapsed"] for line in whole], abs=1e-3)


@pytest.mark.slow
def test_an_event_across_a_boundary_is_found_once(bag, tmp_path):
    spans = []
    for segment_s in ("0", "3"):
        process = run_cli("events", bag, "--out", tmp_path / segment_s, "--segment", segment_s)
        assert process.stdout.startswith("27 frames of 1 recording(s), at ")
        with (tmp_path / segment_s / "events.csv").open() as file:
            spans.append([(row["kind"], row["start"], row["end"]) for row in csv.DictReader(file)])
    assert [kind for kind, *_ in spans[0]].count("person_ahead") == 2
    assert spans[1] == spans[0]


@pytest.mark.slow
def test_stills_in_segments_keep_their_order(tmp_path):
    images = tmp_path / "images"
    for index in range(16):
        write_image(images / f"{index}.jpg", PERSON if index in (2, 12) else CLEAR)
    run_cli("predict", images, "--out", tmp_path / "out", "--segment", "1", "--bag")
    assert len(list(tmp_path.glob("out/.ruap-shards/predict/*/complete.json"))) == 2
    assert [line["name"] for line in read_results(tmp_path / "out")] == [
        f"{n}.jpg" for n in range(16)
    ]
    with (tmp_path / "out/results.mcap").open("rb") as file:
        entries = make_reader(file).iter_messages(log_time_order=False)
        times = [message.log_time for _, _, message in entries]
    assert times == sorted(times)
    assert len(set(times)) == 16

    pages = []
    for name, source in (("split", images), ("whole", tmp_path / "out")):
        run_cli("events", source, "--out", tmp_path / name, "--segment", "1")
        pages.append(re.sub(r"thumbnails/[^\"]*", "", (tmp_path / name / "index.html").read_text()))
    assert "12.jpg" in pages[0]
    assert pages[0] == pages[1]
