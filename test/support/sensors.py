"""Speed, position and calibration messages. Stamps are in nanoseconds."""

import math

import numpy as np

from ruap_ros.sources.serialization import build_header, build_message
from support.files import EPOCH


def _make_twist(velocity, yaw_rate=0.0):
    linear = build_message("geometry_msgs/Vector3", *map(float, velocity))
    angular = build_message("geometry_msgs/Vector3", 0.0, 0.0, yaw_rate)
    return build_message("geometry_msgs/Twist", linear, angular)


def make_twist_stamped(velocity, stamp, frame_id="base_link"):
    header = build_header(stamp, frame_id)
    return build_message("geometry_msgs/TwistStamped", header, _make_twist(velocity))


def make_twist_with_covariance(velocity, stamp, variance=0.0):
    twist = build_message(
        "geometry_msgs/TwistWithCovariance", _make_twist(velocity), (variance * np.eye(6)).ravel()
    )
    header = build_header(stamp, "base_link")
    return build_message("geometry_msgs/TwistWithCovarianceStamped", header, twist)


def make_velocity_report(speed, stamp, package="autoware_vehicle_msgs"):
    header = build_header(stamp, "base_link")
    return build_message(f"{package}/VelocityReport", header, speed, 0.0, 0.0)


def make_odometry(position, velocity, stamp, child_frame_id="base_link", yaw=0.0, variance=0.0):
    """`position` and `velocity` are x, y and z; `yaw` is in radians."""
    point = build_message("geometry_msgs/Point", *map(float, position))
    orientation = build_message(
        "geometry_msgs/Quaternion", 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)
    )
    pose = build_message("geometry_msgs/Pose", point, orientation)
    return build_message(
        "nav_msgs/Odometry",
        build_header(stamp, "odom"),
        child_frame_id,
        build_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
        make_twist_with_covariance(velocity, stamp, variance).twist,
    )


def make_nav_sat_fix(latitude, longitude, stamp, status=0):
    return build_message(
        "sensor_msgs/NavSatFix",
        build_header(stamp, "gnss"),
        build_message("sensor_msgs/NavSatStatus", status, 1),
        latitude,
        longitude,
        0.0,
        np.zeros(9),
        0,
    )


def make_camera_info(
    size, k, p=None, d=(), model="plumb_bob", binning=0, roi=(0, 0, 0, 0, False), stamp=EPOCH
):
    """`k` and `p` are fx, fy, cx and cy, or () for zeros; `p` defaults to `k`.

    `roi` is x, y, width, height and do_rectify.
    """

    def make_matrix(values):
        fx, fy, cx, cy = values or (0, 0, 0, 0)
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, bool(values)]], float)

    x, y, width, height, do_rectify = roi
    return build_message(
        "sensor_msgs/CameraInfo",
        header=build_header(stamp, "lens"),
        width=size[0],
        height=size[1],
        distortion_model=model,
        d=np.array(d, float),
        k=make_matrix(k).ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([make_matrix(k if p is None else p), np.zeros(3)]).ravel(),
        binning_x=binning,
        binning_y=binning,
        roi=build_message("sensor_msgs/RegionOfInterest", x, y, height, width, do_rectify),
    )
