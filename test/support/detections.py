"""A detector's messages."""

import numpy as np

from ruap_ros.sources.serialization import build_header, build_message


def make_detection(box, name, labels, header):
    """`box` is the centre x and y, the width and the height."""
    position = build_message("geometry_msgs/Point", 1.0, 2.0, 3.0)
    pose = build_message(
        "geometry_msgs/Pose",
        position,
        build_message("geometry_msgs/Quaternion", 0.0, 1.0, 0.0, 0.0),
    )
    pose = build_message("geometry_msgs/PoseWithCovariance", pose, np.arange(36.0))
    hypotheses = (build_message("vision_msgs/ObjectHypothesis", label, 0.7) for label in labels)
    results = [
        build_message("vision_msgs/ObjectHypothesisWithPose", one, pose) for one in hypotheses
    ]
    centre = build_message(
        "vision_msgs/Pose2D", build_message("vision_msgs/Point2D", *box[:2]), 0.0
    )
    bounds = build_message("vision_msgs/BoundingBox2D", centre, *box[2:])
    return build_message("vision_msgs/Detection2D", header, results, bounds, name)


def make_detection_array(header, detections):
    return build_message("vision_msgs/Detection2DArray", header, detections)


def make_box_array(stamp, boxes):
    """Build an array with no frame id, as Isaac ROS's YOLOv8 does. Each id is the box's index."""
    header = build_header(stamp, "")
    return make_detection_array(
        header, [make_detection(box, str(n), ["2"], header) for n, box in enumerate(boxes)]
    )
