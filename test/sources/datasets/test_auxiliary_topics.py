import pytest
from support.files import EPOCH, make_camera_messages, render_drive, write_bag

from ruap_ros import RuapError
from ruap_ros.core.frame import SECOND
from ruap_ros.sources.datasets.auxiliary_topics import AuxiliaryTopics
from ruap_ros.sources.datasets.bag_topics import check_gaze_topic_scale
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.selection import Selection
from ruap_ros.sources.serialization import build_header, build_message


def write_gaze_bag(path, points):
    gaze = [
        build_message(
            "geometry_msgs/PointStamped",
            build_header(EPOCH + index * SECOND // 10, "eye"),
            build_message("geometry_msgs/Point", x, y, 0.0),
        )
        for index, (x, y) in enumerate(points)
    ]
    camera = make_camera_messages(render_drive(1) * len(points))
    return write_bag(path, {"/image": camera, "/gaze": gaze})


def test_gaze_outside_the_time_range_is_not_counted_as_unpaired(tmp_path):
    bag = write_gaze_bag(tmp_path / "bag", [(20.0, 30.0)] * 30)
    topics = AuxiliaryTopics("/gaze")
    cameras = open_recordings([bag], selection=Selection(start=1.5, end=2))
    (recording,) = topics.select_cameras(cameras, ())
    assert [bool(frame.gaze) for frame in recording.frames()] == [True] * 5
    assert topics.pairings[0].unpaired_count == 0


@pytest.mark.parametrize(
    ("point", "message"), [((0.5, 0.4), "normalized"), ((960.0, 540.0), "lie outside")]
)
def test_gaze_topic_at_another_scale_is_refused(tmp_path, point, message):
    bag = write_gaze_bag(tmp_path / "bag", [point] * 3 + [(float("nan"), 0.0), (-1.0, -1.0)])
    with pytest.raises(RuapError, match=f"/gaze in .*{message}.* 160x96"):
        AuxiliaryTopics("/gaze").select_cameras(open_recordings([bag]), ())


def test_gaze_that_is_no_label_may_lie_outside_but_not_be_normalized(tmp_path):
    distracted = write_gaze_bag(tmp_path / "distracted", [(80.0, 300.0)] * 3)
    check_gaze_topic_scale(*open_recordings([distracted]), "/gaze")
    normalized = write_gaze_bag(tmp_path / "normalized", [(0.5, 0.5)] * 3)
    with pytest.raises(RuapError, match="normalized to"):
        check_gaze_topic_scale(*open_recordings([normalized]), "/gaze")
