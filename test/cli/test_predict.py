import dataclasses
import io
import os

import av
import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from support.commands import read_results, run_cli, run_cli_expecting_error
from support.files import (
    EPOCH,
    make_camera_messages,
    make_image_message,
    make_twist_message,
    render_drive,
    write_bag,
    write_image,
    write_video,
)
from support.killing import read_directory_tree

from ruap_ros.core.frame import SECOND
from ruap_ros.outputs.messages import get_output_topics
from ruap_ros.outputs.result_records import read_records
from ruap_ros.sources.synthetic import Scene, render_scene

PERSON = render_scene(Scene(seed=0, person=9), (480, 270))


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    """The output for a bag of five frames at 10 Hz, of which the third is malformed."""
    directory = tmp_path_factory.mktemp("private_name")
    messages = make_camera_messages([PERSON] * 5)
    messages[2] = dataclasses.replace(messages[2], step=1)
    write_bag(directory / "bag", {"/front/image": messages})
    process = run_cli("predict", "bag", "--out", "out", "--video", "--bag", cwd=directory)
    assert "malformed or missing frames: 1" in process.stderr
    assert process.stdout.startswith("4 frames of 1 recording(s), at ")
    return directory / "out"


def test_predict_writes_a_line_images_and_a_video_frame_for_each_frame(predicted, predictor):
    lines = read_results(predicted)
    expected = predictor(PERSON, 0.0, "test_predict")
    times = pytest.approx([0, 0.1, 0.3, 0.4], abs=1e-3)
    assert [line["stamp"] - EPOCH / SECOND for line in lines] == times
    assert lines[0]["actions"] == pytest.approx(expected.actions, abs=1e-4)
    assert lines[0]["decision"]["actions"] == list(expected.decision.actions)
    assert lines[0]["objects"][0] == pytest.approx(vars(expected.objects[0]), abs=1e-2)
    assert lines[0]["collision_risk"] == pytest.approx(expected.collision_risk)
    assert lines[3]["heatmap"] == "heatmaps/000003.png"
    heatmap = cv2.imread(str(predicted / lines[0]["heatmap"]), cv2.IMREAD_UNCHANGED)
    assert (heatmap.dtype, heatmap.max()) == (np.uint16, 65535)
    np.testing.assert_allclose(heatmap / heatmap.sum(), expected.heatmap, atol=1e-5)
    mask_name = lines[0]["lane_mask"]
    lane_mask = mask_name and cv2.imread(str(predicted / mask_name), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(lane_mask, expected.lane_mask)
    with av.open(str(predicted / "overlay.mp4")) as video:
        assert [frame.time for frame in video.decode(video=0)] == times


def test_predict_writes_no_path_that_the_user_did_not_type(predicted):
    files = read_directory_tree(predicted)
    assert b'"source": "bag/' in files["results.jsonl"]
    assert [name for name, data in files.items() if b"private_name" in data] == []


def test_result_bag_reads_with_its_own_definitions(predicted, predictor):
    names = [*get_output_topics(predictor.bundle), "markers", "annotations"]
    with AnyReader([predicted / "results.mcap"]) as reader:
        counts = {topic: info.msgcount for topic, info in reader.topics.items()}
        messages = {
            connection.topic: reader.deserialize(data, connection.msgtype)
            for connection, _, data in reader.messages()
        }
    assert counts == {f"/front/attention/{name}": 4 for name in names}
    assert messages["/front/attention/regions"].detections[0].bbox.size_x == 60
    assert any("stop" in marker.text for marker in messages["/front/attention/markers"].markers)


def test_result_bag_reads_with_rclpy(predicted):
    serialization = pytest.importorskip("rclpy.serialization")
    from ruap_ros.node.session import get_message_class

    with (predicted / "results.mcap").open("rb") as file:
        topics = [f"/front/attention/{name}" for name in ("heatmap", "decision", "overlay")]
        entries = list(make_reader(file).iter_messages(topics))
    assert len(entries) == 12
    for schema, _, message in entries:
        header = serialization.deserialize_message(
            message.data, get_message_class(schema.name)
        ).header
        assert header.frame_id == "lens"
        assert header.stamp.sec * SECOND + header.stamp.nanosec == message.log_time


def convert_to_foxglove(value, foxglove_class):
    """Pass each field of the decoded ROS message `value` to the SDK's constructor, by its name."""
    from foxglove import messages

    classes = {
        "CircleAnnotation": messages.CircleAnnotation,
        "PointsAnnotation": messages.PointsAnnotation,
        "TextAnnotation": messages.TextAnnotation,
        "Point2": messages.Point2,
        "Color": messages.Color,
    }

    def convert_field(name, field):
        if isinstance(field, list):
            return [convert_field(name, item) for item in field]
        if name == "timestamp":
            return messages.Timestamp(field.sec, field.nanosec)
        if name == "type":
            assert field == int(messages.PointsAnnotationType.LineLoop)
            return messages.PointsAnnotationType.LineLoop
        nested_class = classes.get(type(field).__name__)
        return convert_to_foxglove(field, nested_class) if nested_class else field

    arguments = {name: convert_field(name, getattr(value, name)) for name in value.__slots__}
    return foxglove_class(**arguments)


def test_annotations_decode_with_foxgloves_reader_and_fit_its_sdk(predicted):
    foxglove = pytest.importorskip("foxglove")
    ros2_decoder = pytest.importorskip("mcap_ros2.decoder")
    from mcap_protobuf.decoder import DecoderFactory

    with (predicted / "results.mcap").open("rb") as file:
        reader = make_reader(
            file, validate_crcs=True, decoder_factories=[ros2_decoder.DecoderFactory()]
        )
        # Every topic has to decode.
        decoded = [
            (schema.name, message) for schema, _, _, message in reader.iter_decoded_messages()
        ]
    annotations = next(one for name, one in decoded if name == "foxglove_msgs/msg/ImageAnnotations")

    buffer = io.BytesIO()
    context = foxglove.Context()
    with foxglove.open_mcap(buffer, context=context):
        channel = foxglove.channels.ImageAnnotationsChannel("/annotations", context=context)
        channel.log(convert_to_foxglove(annotations, foxglove.messages.ImageAnnotations))
    buffer.seek(0)
    ((*_, message),) = make_reader(
        buffer, decoder_factories=[DecoderFactory()]
    ).iter_decoded_messages()

    line = read_results(predicted)[0]
    person = line["objects"][0]
    top_left, _, bottom_right, _ = message.points[0].points
    assert (top_left.x, top_left.y) == (person["x"], person["y"])
    assert bottom_right.y == pytest.approx(person["y"] + person["height"])
    assert message.points[0].timestamp.ToNanoseconds() == EPOCH
    assert message.texts[0].text == line["decision"]["text"]
    assert message.texts[1].text.startswith("person ")
    assert person["x"] - 15 < message.circles[0].position.x < person["x"] + person["width"] + 15


def test_parquet_holds_the_same_results_for_pandas_duckdb_and_events(predicted, tmp_path):
    pandas = pytest.importorskip("pandas")
    duckdb = pytest.importorskip("duckdb")
    run_cli("predict", "bag", "--out", tmp_path, "--format", "parquet", cwd=predicted.parent)
    assert not list(tmp_path.rglob("*.png"))
    lines = read_results(predicted)

    table = pandas.read_parquet(tmp_path / "results.parquet")
    assert list(table["stamp"]) == [line["stamp"] for line in lines]
    rows = duckdb.sql(
        f"SELECT actions.stop, objects[1].label FROM '{tmp_path}/results.parquet/*.parquet'"
    ).fetchall()
    assert rows == [(pytest.approx(line["actions"]["stop"]), "person") for line in lines]

    for record, expected in zip(read_records(tmp_path), read_records(predicted), strict=True):
        assert record.decision == expected.decision
        heatmap = record.load_prediction(tmp_path).heatmap
        expected_heatmap = expected.load_prediction(predicted).heatmap
        np.testing.assert_allclose(
            heatmap / heatmap.max(), expected_heatmap / expected_heatmap.max(), atol=1 / 500
        )
    assert (
        "4 frames of 1 recording(s)" in run_cli("events", tmp_path, "--out", tmp_path / "e").stdout
    )


def test_rate_keeps_the_first_frame_of_each_period(tmp_path):
    video = write_video(tmp_path / "a.mp4", render_drive(1) * 20, rate=30)
    run_cli("predict", video, "--out", tmp_path / "out", "--rate", "5")
    assert [line["name"][-2:] for line in read_results(tmp_path / "out")] == [
        "00",
        "06",
        "12",
        "18",
    ]


@pytest.mark.parametrize(
    ("options", "expected_speed", "expected_note"),
    [
        ((), 10.0, "/front/twist"),
        (("--speed-topic", "/other/twist"), 3.0, "/other/twist"),
        (("--speed-topic", "none"), None, ""),
    ],
)
def test_speed_topic_chooses_the_speed_and_is_named(
    tmp_path, options, expected_speed, expected_note
):
    stamps = range(EPOCH - SECOND, EPOCH + SECOND, SECOND // 10)
    topics = {
        "/front/image": make_camera_messages(render_drive(2)),
        "/front/twist": [make_twist_message(10.0, stamp) for stamp in stamps],
        "/other/twist": [make_twist_message(3.0, stamp) for stamp in stamps],
    }
    bag = write_bag(tmp_path / "bag", topics)
    process = run_cli("predict", bag, "--out", tmp_path / "out", *options)
    speeds = [line["speed"] for line in read_results(tmp_path / "out")]
    assert speeds == [pytest.approx(expected_speed)] * 2
    assert expected_note in process.stderr


def test_frames_whose_stamps_are_all_zero_get_the_results_of_stamped_frames(tmp_path):
    frames = [render_scene(Scene(seed=0, person=12 - index), (480, 270)) for index in range(4)]
    unstamped = [make_image_message(frame, stamp=0) for frame in frames]
    lines = {}
    for name, messages in (("zero", unstamped), ("good", make_camera_messages(frames))):
        bag = write_bag(tmp_path / name, {"/front/image": messages})
        run_cli("predict", bag, "--out", tmp_path / f"{name}_out")
        lines[name] = read_results(tmp_path / f"{name}_out")[-1]
    assert (lines["zero"]["stamp"], lines["zero"]["elapsed"]) == (0, pytest.approx(0.3))
    assert lines["zero"]["objects"][0] == pytest.approx(lines["good"]["objects"][0], abs=1e-2)


def test_predict_errors_name_the_cause_and_leave_nothing(tmp_path):
    bag = write_bag(tmp_path / "bag", {"/front/image": make_camera_messages(render_drive(1))})
    bad_image = tmp_path / "bad.jpg"
    bad_image.write_text("?")
    out = tmp_path / "out"
    for cause, *arguments in [
        ("does not exist", tmp_path / "none"),
        ("its cameras are /front/image", bag, "--topic", "/rear"),
        ("no frames", bad_image, "--video", "--bag"),
        ("--rate is 0", bag, "--rate", "0"),
        ("--rate is nan", bag, "--rate", "nan"),
        ("--segment is -1", bag, "--segment", "-1"),
        ("/odom", bag, "--speed-topic", "/odom"),
    ]:
        assert cause in run_cli_expecting_error("predict", *arguments, "--out", out)
    assert "bad.jpg" in run_cli_expecting_error("predict", bag, "--out", bad_image)
    assert not list(out.iterdir())


def test_a_crop_that_does_not_fit_is_rejected_after_30_frames(tmp_path):
    video = write_video(tmp_path / "a.mp4", render_drive(1) * 200)
    (tmp_path / "camera.yaml").write_text("crop: [0, 0, 1920, 800]")
    options = ("--camera", tmp_path / "camera.yaml", "--out", tmp_path / "out")
    error = run_cli_expecting_error("predict", video, *options)
    assert "all 30 are malformed" in error
    assert "does not fit a frame of 160x96" in error


def test_frames_with_no_road_view_are_marked_and_counted(tmp_path):
    frames = [PERSON, *[np.zeros_like(PERSON)] * 3]
    bag = write_bag(tmp_path / "bag", {"/front/image": make_camera_messages(frames)})
    log = run_cli("predict", bag, "--out", tmp_path / "out").stderr
    assert "no road view in 2 of 4 frames on /front/image: blank: uncover the lens" in log
    lines = read_results(tmp_path / "out")
    assert [line["view"] for line in lines] == ["road", "road", "blank", "blank"]
    assert (lines[0]["size"], lines[0]["remedy"]) == ([480, 270], "")
    assert lines[2]["remedy"].startswith("uncover the lens")


@pytest.mark.parametrize("result_format", ["jsonl", "parquet"])
def test_file_names_are_printed_as_text(tmp_path, result_format):
    pytest.importorskip("pyarrow")
    for name in ("[bold]:car:.mp4", os.fsdecode(b"caf\xe9.mp4"), "a\x1b[2J.mp4"):
        write_video(tmp_path / "plain.mp4", render_drive(1)).rename(tmp_path / name)
    write_image(tmp_path / "bad:car:.jpg", PERSON).write_text("?")
    process = run_cli("predict", tmp_path, "--out", tmp_path / "out", "--format", result_format)
    assert all(name in process.stderr for name in ("[bold]:car:.mp4", "bad:car:.jpg", "café.mp4"))
    assert "\x1b" not in process.stderr + process.stdout
    assert len(list(read_records(tmp_path / "out"))) == 3
