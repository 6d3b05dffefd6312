"""Factories of images, videos and bags. Stamps are in nanoseconds."""

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2

from ruap_ros.core.frame import SECOND
from ruap_ros.sources import serialization
from ruap_ros.sources.discovery import choose_cameras, open_source
from ruap_ros.sources.serialization import build_header, build_message
from ruap_ros.sources.synthetic import Scene, render_scene

EPOCH = 1_700_000_000 * SECOND


def render_drive(count, size=(160, 96), seed=0):
    """Render `count` consecutive RGB frames of the synthetic street."""
    scenes = (Scene(seed=seed, travelled=2.0 * i, car=30 - i % 20) for i in range(count))
    return [render_scene(scene, size) for scene in scenes]


def write_image(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = rgb[..., ::-1] if rgb.ndim == 3 else rgb
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())
    return path


def write_video(path, frames, rate=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate, {"qmax": "2"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for rgb in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode())
    return path


def make_image_message(pixels, encoding="rgb8", stamp=EPOCH):
    return serialization.build_image_message(build_header(stamp, "lens"), pixels, encoding)


def make_compressed_message(pixels, suffix=".png", text="rgb8; png compressed bgr8", stamp=EPOCH):
    """Encode `pixels` as `suffix` names, in a CompressedImage whose format is `text`."""
    data = cv2.imencode(suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1]
    header = build_header(stamp, "lens")
    return build_message("sensor_msgs/CompressedImage", header, text, data.ravel())


def make_camera_messages(frames, rate=10, make=make_image_message):
    """Build a message for each of `frames` with `make`, stamped at `rate` Hz from EPOCH."""
    return [make(rgb, stamp=EPOCH + int(i * SECOND // rate)) for i, rgb in enumerate(frames)]


def make_twist_message(speed, stamp):
    linear = build_message("geometry_msgs/Vector3", speed, 0.0, 0.0)
    angular = build_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = build_message("geometry_msgs/Twist", linear, angular)
    return build_message("geometry_msgs/TwistStamped", build_header(stamp, "base"), twist)


def _create_bag_writer(path, storage, compression):
    if path.suffix == ".bag":
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
        return writer
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    return writer


def write_bag(path, topics, storage="mcap", compression=None, *, as_given=False, clock=None):
    """Write `topics`, a mapping of names to messages. A `path` that ends in .bag gives ROS 1.

    Each message is recorded at its stamp. Without a stamp, or with `as_given`, a topic is recorded
    at 10 Hz. `clock(index, stamp)` overrides both; its index counts on from topic to topic.
    """
    is_ros1 = path.suffix == ".bag"
    with _create_bag_writer(path, storage, compression) as writer:
        entries = []
        for topic, messages in topics.items():
            message_type = messages[0].__msgtype__
            typestore = serialization.get_typestore_for_type(message_type, is_ros1)
            connection = writer.add_connection(topic, message_type, typestore=typestore)
            for index, message in enumerate(messages):
                data = serialization.serialize_message(message)
                if is_ros1:
                    data = serialization.get_ros2_typestore().cdr_to_ros1(data, message_type)
                stamp = (
                    0 if as_given else serialization.get_stamp(serialization.get_header(message))
                )
                time = clock(len(entries), stamp) if clock else stamp
                entries.append((connection, time or EPOCH + index * SECOND // 10, data))
        for entry in sorted(entries, key=lambda entry: entry[1]):
            writer.write(*entry)
    return path


def read_frames(path, *topics):
    recordings = choose_cameras(open_source(path), topics)
    return [frame for recording in recordings for frame in recording.frames()]


def write_eyecar(path, gaze):
    """Write EyeCar's table. `gaze` maps stimuli to normalized points, or None in a saccade."""
    rows = ['"","frame","stimulusName","pupilLeft","GazeX","GazeY","FixationSeq"']
    for name, points in gaze.items():
        for frame, point in enumerate(points, 1):
            x, y = point or (0.9, 0.9)
            fixation = frame if point else "NA"
            rows.append(f'"{len(rows)}",{frame},"{name}",3.4,{1920 * x},{1080 * y},{fixation}')
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*rows, '"9999",NA,NA,NA,NA,NA,NA']))


def draw_gaze_blob(x, y, size=(160, 96)):
    """Draw an RGB gaze map with one blob at the normalized coordinates `x` and `y`."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    return cv2.circle(image, (round(x * size[0]), round(y * size[1])), 8, (255, 255, 255), -1)


def compute_centroid(values):
    """Return the normalized x and y of the centre of mass of the map `values`."""
    moments = cv2.moments(values.astype(np.float32))
    x, y = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    return (x + 0.5) / values.shape[1], (y + 0.5) / values.shape[0]
