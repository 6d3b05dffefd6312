from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.detections import make_box_array, make_detection, make_detection_array

from ruap_ros import RuapError
from ruap_ros.analysis.detection_ranking import BoxSpace, DetectionRanker
from ruap_ros.core.errors import FrameError
from ruap_ros.core.prediction import Prediction
from ruap_ros.sources.serialization import (
    DETECTIONS,
    build_header,
    deserialize_message,
    get_ros2_typestore,
    get_stamp,
    serialize_message,
)

START = 1_700_000_000 * 10**9
PERIOD = 10**9 // 30
LEFT_BOX = (320, 360, 200, 200)
RIGHT_BOX = (960, 360, 200, 200)
LEFT_COLUMN = 16
RIGHT_COLUMN = 48
CLASS_SCORE = 0.7
NAMES = st.text("aZ9é人", max_size=9)


def make_prediction(attended_column):
    heatmap = np.zeros((36, 64), np.float32)
    heatmap[17:19, attended_column - 1 : attended_column + 1] = 0.25
    return Prediction(heatmap, size=(1280, 720))


class RankerHarness:
    """A DetectionRanker with the warnings and the messages that it has given."""

    def __init__(self, detection_size=""):
        self.warnings = []
        self.messages = []
        self.ranker = DetectionRanker(BoxSpace.from_text(detection_size), self.warnings.append)

    def add_frame(self, index, attended_column=RIGHT_COLUMN, now=0.0):
        stamp = START + index * PERIOD
        self.ranker.record_frame_stamp(stamp)
        prediction = make_prediction(attended_column)
        self._store_messages(self.ranker.add_frame(build_header(stamp, "lens"), prediction, now))

    def add_boxes(self, stamp, boxes=(LEFT_BOX, RIGHT_BOX), now=0.0):
        data = serialize_message(make_box_array(stamp, boxes))
        self._store_messages(self.ranker.add_detections(data, now))

    def _store_messages(self, ranked):
        self.messages += [deserialize_message(data, DETECTIONS) for data in ranked]

    def list_top_detections(self):
        """Return each message's stamp after START, and the id of its first detection."""
        return [(get_stamp(item.header) - START, item.detections[0].id) for item in self.messages]


@settings(max_examples=30, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 1280), NAMES, NAMES, st.lists(NAMES, max_size=3))),
    st.booleans(),
)
def test_ranker_keeps_each_detection_and_appends_attention(rows, little_endian):
    sent = [
        make_detection((x, 360, 300, 90), name, labels, build_header(START, frame_id))
        for x, name, frame_id, labels in rows
    ]
    message = make_detection_array(build_header(START, ""), sent)
    harness = RankerHarness("1280x720")
    harness.add_frame(0)
    data = get_ros2_typestore().serialize_cdr(message, DETECTIONS, little_endian=little_endian)
    (ranked_data,) = harness.ranker.add_detections(bytes(data), 0)
    ranked = deserialize_message(ranked_data, DETECTIONS)
    boxes = [(item.bbox.center.position.x - 150, 315, 300, 90) for item in ranked.detections]
    shares = [make_prediction(RIGHT_COLUMN).attention_in([box])[0][0] for box in boxes]
    assert shares == pytest.approx(sorted(shares, reverse=True))
    for detection, share in zip(ranked.detections, shares, strict=True):
        appended = detection.results.pop()
        expected_score = min(share, CLASS_SCORE) if detection.results else share
        assert appended.hypothesis.class_id == "attention"
        assert appended.hypothesis.score == pytest.approx(expected_score)
        assert appended.pose.pose.orientation.w == 1
    assert sorted(map(serialize_message, ranked.detections)) == sorted(map(serialize_message, sent))
    assert ranked.header == build_header(START, "lens")


def test_ranker_never_makes_attention_the_best_hypothesis():
    harness = RankerHarness()
    harness.add_frame(0)
    harness.add_boxes(START)
    label, attention = harness.messages[0].detections[0].results
    assert 0.69 < attention.hypothesis.score < label.hypothesis.score == CLASS_SCORE


def test_ranker_matches_early_late_and_skipped_frames():
    harness = RankerHarness()
    harness.add_boxes(START + 40 * PERIOD)
    for index in range(60):
        if index == 51:
            harness.ranker.record_frame_stamp(START + index * PERIOD)
        else:
            harness.add_frame(index, LEFT_COLUMN if index in (3, 40) else RIGHT_COLUMN)
    for offset in (3 * PERIOD + 200, 4 * PERIOD, 51 * PERIOD):
        harness.add_boxes(START + offset)
    expected = [(40 * PERIOD, "0"), (3 * PERIOD, "0"), (4 * PERIOD, "1"), (51 * PERIOD, "1")]
    assert harness.list_top_detections() == expected
    harness.add_boxes(START - 99 * PERIOD)
    harness.add_frame(-99, LEFT_COLUMN)
    assert harness.list_top_detections()[-1] == (-99 * PERIOD, "0")
    assert not harness.warnings


def test_ranker_uses_the_stamp_of_the_boxes_if_the_array_has_none():
    harness = RankerHarness()
    harness.add_frame(0)
    message = replace(make_box_array(START, [LEFT_BOX, RIGHT_BOX]), header=build_header(0, ""))
    assert harness.ranker.add_detections(serialize_message(message), 0)


@pytest.mark.parametrize(
    ("get_detection_stamp", "expected_warning"),
    [
        (lambda index: 0, "they are zero"),
        (lambda index: START + (index + 10**5) * PERIOD, "ahead of the camera's"),
        (lambda index: START + index * PERIOD + PERIOD // 3, "never match"),
    ],
)
def test_ranker_warns_of_stamps_that_match_no_frame(get_detection_stamp, expected_warning):
    harness = RankerHarness()
    for index in range(90):
        harness.add_frame(index, now=index / 30)
        harness.add_boxes(get_detection_stamp(index), now=index / 30)
    assert expected_warning in harness.warnings[-1]
    assert bool(harness.messages) == (expected_warning == "never match")


@pytest.mark.parametrize(
    ("detection_size", "box", "expected_warning"),
    [
        ("1920x1080", (1440, 540, 90, 90), "outside the image of 1280x720"),
        ("1x1", (0.75, 0.5, 0.05, 0.08), "not pixels"),
        ("640x640", (480, 320, 32, 56), ""),
        ("640x640 letterbox", (480, 320, 32, 32), ""),
        ("640X640 padded", (480, 180, 32, 32), ""),
    ],
)
def test_ranker_scales_boxes_by_the_detection_size(detection_size, box, expected_warning):
    configured = RankerHarness(detection_size)
    unconfigured = RankerHarness()
    for harness in (configured, unconfigured):
        harness.add_frame(0)
        harness.add_boxes(START, [box])
    (detection,) = configured.messages[0].detections
    assert detection.results[-1].hypothesis.score == pytest.approx(CLASS_SCORE)
    assert detection.bbox.size_x == box[2]
    if expected_warning:
        assert unconfigured.messages == []
        assert expected_warning in unconfigured.warnings[0]


def test_ranker_sets_boxes_aside_while_they_stay_in_the_left_part():
    harness = RankerHarness()
    rng = np.random.default_rng(0)
    harness.add_frame(0)
    for _ in range(30):
        harness.add_boxes(START, [(*rng.uniform(0, 600, 2), 40, 40) for _ in range(3)])
    assert "as if for a smaller one" in harness.warnings[0]
    assert len(harness.messages) < 20
    harness.messages.clear()
    harness.add_boxes(START, [RIGHT_BOX])
    harness.add_boxes(START, [LEFT_BOX])
    assert len(harness.messages) == 2


def test_ranker_ranks_invalid_boxes_last():
    harness = RankerHarness()
    harness.add_frame(0)
    harness.add_boxes(START, [(np.nan, 1, 2, np.inf), (960, 360, -200, -200), RIGHT_BOX])
    assert harness.list_top_detections() == [(0, "2")]


def test_ranker_rejects_malformed_messages():
    data = serialize_message(make_box_array(START, [LEFT_BOX]))
    for malformed in (data[:-9], data + bytes(40), b"", data[:20] + b"\xff" * 400):
        with pytest.raises(FrameError, match="vision_msgs 4"):
            RankerHarness().ranker.add_detections(malformed, 0)


def test_box_space_rejects_text_that_is_no_size():
    with pytest.raises(RuapError, match="like 640x640"):
        BoxSpace.from_text("640")
