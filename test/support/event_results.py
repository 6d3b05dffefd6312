"""Recordings whose predictions are given as a script, with one character for each frame."""

from dataclasses import replace

import numpy as np

from ruap_ros.analysis.events.finder import WHOLE_RECORDING, find_events
from ruap_ros.analysis.events.recording_results import RecordingResults
from ruap_ros.core.frame import SECOND, Frame
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import Decision, Prediction, RoadObject

PERSON = RoadObject(520, 160, 30, 70, 0.2, "person", 0.9, 1, 12.0)
LEAD_VEHICLE = RoadObject(280, 150, 80, 70, 0.5, "vehicle", 0.9, 2)


def make_heatmap(column, row):
    rows, columns = np.mgrid[:36, :64]
    return np.exp(-((columns - column) ** 2 + (rows - row) ** 2) / 8, dtype=np.float32)


CLEAR = Prediction(make_heatmap(32, 18), size=(640, 360))


def make_stop(*reasons, score=0.8, cited=None):
    """Return a `stop` for `reasons`, each of which cites the object `cited`, if it is given."""
    indices = dict.fromkeys(reasons, (0,)) if cited else {}
    return replace(
        CLEAR,
        actions={"stop": score},
        reasons=dict.fromkeys(reasons, score),
        decision=Decision(("stop",), reasons, objects=indices),
        objects=(cited,) if cited else (),
    )


PREDICTIONS = {
    ".": CLEAR,
    "P": make_stop("person_ahead"),
    "Q": make_stop("person_ahead", score=0.95),
    "O": make_stop("person_ahead", cited=PERSON),
    "B": make_stop("person_ahead", "red_light"),
    "S": make_stop(),
    "V": replace(CLEAR, view="turned", remedy="set rotate: 180"),
    "A": replace(CLEAR, heatmap=make_heatmap(32, 18) / 3 + make_heatmap(53, 19), objects=(PERSON,)),
    "o": replace(CLEAR, heatmap=CLEAR.heatmap + 0.7 * make_heatmap(53, 19), objects=(PERSON,)),
    "l": replace(CLEAR, objects=(LEAD_VEHICLE,)),
    "L": replace(CLEAR, lane_change="left"),
}


def make_results(script, stamps=lambda index: index / 10, elapsed=None, speeds=None, **fields):
    """Return the results of `script`, whose items are keys of PREDICTIONS, or predictions.

    `stamps`, `elapsed` and `speeds` map a frame's index to its value. Every pixel of a frame is
    twice its index. `fields` are those of each FrameResult.
    """

    def iter_frames():
        for index, item in enumerate(script):
            stamp = stamps(index)
            yield FrameResult(
                prediction=PREDICTIONS[item] if isinstance(item, str) else item,
                stamp=stamp,
                elapsed=(elapsed or stamps)(index),
                speed=speeds and speeds(index),
                frame=Frame(name="", decode=None, stamp=stamp and round(stamp * SECOND)),
                load_image=lambda index=index: np.full((90, 160, 3), index * 2 % 256, np.uint8),
                **{"source": "a.mp4", **fields},
            )

    return RecordingResults(name="a", topic=None, frames=iter_frames(), recording=None, bag=None)


class _NullListener:
    def add_frame(self, result, step, events):
        pass

    def finish_event(self, ended):
        pass


def detect_events(script, *arguments, gaze=None, time_range=WHOLE_RECORDING, **options):
    """Return the events of `script`, without writing files. See `make_results`."""
    results = make_results(script, *arguments, **options)
    return find_events(results, _NullListener(), gaze, time_range).events


def summarize_events(events):
    """Return the kind, first stamp and last stamp of each of `events`."""
    return [(item.kind, round(item.stamps.start, 2), round(item.stamps.end, 2)) for item in events]
