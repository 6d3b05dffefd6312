"""Camera intrinsics from `camera_info` messages: parsing, validation and repair.

Bags and the live node share this module. A calibration that is implausible and cannot be repaired
is ignored, so that the default intrinsics apply.
"""

import math
import re
from typing import Any, NamedTuple

import cv2
import numpy as np

from ruap_ros.core.arrays import Array
from ruap_ros.core.camera import MAX_FOV_DEGREES, MIN_FOV_DEGREES
from ruap_ros.core.intrinsics import CameraIntrinsics
from ruap_ros.sources.topics import is_rectified

Size = tuple[int, int]
"""Width and height, in pixels."""

_FISHEYE_MODEL = re.compile(r"equi(distant)?|.*fisheye.*|kannala.?brandt.*|kb4")
_PINHOLE_MODEL = re.compile(
    r"|plumb.?bob|rational.?polynomial|rad(ial)?.?tan(gential)?|.*brown.*|opencv|pinhole"
)
_MAX_PINHOLE_FOV_DEGREES = 150
_MAX_CENTRE_OFFSET = (0.15, 0.3)
"""Of the principal point, normalized. Cropping the sky or the bonnet moves it vertically."""
_CENTRED_OFFSET = 0.06
_MIN_RAW_SENSOR_OFFSET = 0.04
"""By how much more K's principal point is off centre than P's, if K is the uncropped sensor's."""
_MIN_RESCALE_RATIO = 1.15
_MAX_PIXEL_ASPECT = 1.4
_MAX_REPROJECTION_ERROR = 0.02
_PROBE_POINTS = np.array([(0.3, 0.5), (0.7, 0.5), (0.5, 0.3), (0.5, 0.7), (0.35, 0.65)])


class CalibrationError(ValueError):
    """A calibration is implausible, and cannot be repaired."""


class _CameraInfo(NamedTuple):
    """The fields of a CameraInfo, as hashable values."""

    size: Size
    model: str
    d: tuple[float, ...]
    k: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]
    binning: tuple[int, int]
    roi: tuple[int, int, int, int]
    """x, y, width and height, in unbinned pixels of the raw image."""
    do_rectify: bool

    @classmethod
    def from_message(cls, message: Any) -> "_CameraInfo":
        roi = message.roi
        return cls(
            size=(message.width, message.height),
            model=message.distortion_model.strip().lower(),
            d=tuple(map(float, message.d)),
            k=tuple(map(float, message.k)),
            r=tuple(map(float, message.r)),
            p=tuple(map(float, message.p)),
            binning=(message.binning_x or 1, message.binning_y or 1),
            roi=(roi.x_offset, roi.y_offset, roi.width, roi.height),
            do_rectify=bool(roi.do_rectify),
        )

    @property
    def has_roi(self) -> bool:
        return all(self.roi[2:]) and self.roi != (0, 0, *self.size)


class _Pinhole(NamedTuple):
    """Focal lengths and principal point, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def from_matrix(cls, values: tuple[float, ...]) -> "_Pinhole":
        """Read the row-major 3x3 matrix K or 3x4 matrix P."""
        columns = len(values) // 3
        return cls(values[0], values[columns + 1], values[2], values[columns + 2])

    @property
    def is_valid(self) -> bool:
        return all(map(math.isfinite, self)) and min(self) > 0

    def compute_centre_offset(self, size: Size) -> float:
        """Return the normalized distance of the principal point from the centre of `size`."""
        return math.hypot((self.cx + 0.5) / size[0] - 0.5, (self.cy + 0.5) / size[1] - 0.5)


class _Calibration(NamedTuple):
    intrinsics: CameraIntrinsics | None = None
    warning: str | None = None


class CalibrationTracker:
    """The validated intrinsics of the camera on `camera_topic`, from its `camera_info` messages."""

    def __init__(self, camera_topic: str) -> None:
        self._is_rectified = is_rectified(camera_topic)
        self._latest: _CameraInfo | None = None
        self._last_valid: _CameraInfo | None = None
        self._cache_key: tuple[_CameraInfo | None, Size | None] = (None, None)
        self._calibration = _Calibration()

    @property
    def warning(self) -> str | None:
        """How the last `get_intrinsics` repaired the calibration, or why it ignored it."""
        return self._calibration.warning

    def add_message(self, message: Any) -> None:
        """Store `message`, a CameraInfo in ROS 2's layout."""
        self._latest = _CameraInfo.from_message(message)

    def get_intrinsics(self, image_size: Size | None) -> CameraIntrinsics | None:
        """Return the intrinsics for frames of `image_size`, if known, or None without valid ones.

        The latest message is used, or else the last valid one.
        """
        latest = self._latest
        if latest and (latest, image_size) != self._cache_key:
            calibration = _validate_calibration(latest, image_size, self._is_rectified)
            if calibration.intrinsics:
                self._last_valid = latest
            elif self._last_valid:
                fallback = _validate_calibration(self._last_valid, image_size, self._is_rectified)
                calibration = fallback if fallback.intrinsics else calibration
            self._calibration = calibration
            self._cache_key = (latest, image_size)
        return self._calibration.intrinsics


def _validate_calibration(
    info: _CameraInfo, image_size: Size | None, rectified: bool
) -> _Calibration:
    if not any(info.k[:6]) and not any(info.p[:8]):
        return _Calibration()  # CameraInfo's documented form for an uncalibrated camera.
    repairs: list[str] = []
    try:
        intrinsics = _compute_intrinsics(info, image_size, rectified, repairs)
    except CalibrationError as error:
        return _Calibration(
            None, f"{error}, so it is ignored; recalibrate, or set the camera's fov"
        )
    return _Calibration(intrinsics, "; ".join(repairs) or None)


def _compute_intrinsics(
    info: _CameraInfo, image_size: Size | None, rectified: bool, repairs: list[str]
) -> CameraIntrinsics:
    """Return the intrinsics, and append each repair to `repairs`. Raises CalibrationError."""
    if not all(info.size):
        if image_size is None:
            raise CalibrationError("its width or height is 0")
        info = info._replace(size=image_size)
    pinhole, uses_projection = _select_matrix(info, rectified, repairs)
    info = _fit_image_size(info, pinhole, image_size, repairs)
    pinhole = _rescale_matrix(pinhole, info.size, repairs)
    _check_principal_point(pinhole, info.size)
    is_fisheye = not uses_projection and bool(_FISHEYE_MODEL.fullmatch(info.model))
    distortion = () if uses_projection or not any(info.d) else info.d
    if distortion and not is_fisheye and not _PINHOLE_MODEL.fullmatch(info.model):
        raise CalibrationError(f"its distortion_model {info.model!r} is not supported")
    x, y, width, height = _get_roi(info, rectified and uses_projection)
    intrinsics = CameraIntrinsics(
        focal=(pinhole.fx / width, pinhole.fy / height),
        centre=((pinhole.cx + 0.5 - x) / width, (pinhole.cy + 0.5 - y) / height),
        distortion=distortion,
        fisheye=is_fisheye,
    )
    _check_focal_lengths(intrinsics, image_size or (width, height))
    _check_distortion(intrinsics)
    return intrinsics


def _select_matrix(info: _CameraInfo, rectified: bool, repairs: list[str]) -> tuple[_Pinhole, bool]:
    """Return K or P, whichever describes the frames, and whether they are free of distortion."""
    k = _Pinhole.from_matrix(info.k)
    p = _Pinhole.from_matrix(info.p)
    if not k.is_valid and not p.is_valid:
        raise CalibrationError("neither K nor P has a positive focal length and principal point")
    if rectified or not p.is_valid:
        return (p if p.is_valid else k), rectified
    if not k.is_valid:
        repairs.append("K is empty, so P is used")
        return p, True
    p_offset = p.compute_centre_offset(info.size)
    extra_offset = k.compute_centre_offset(info.size) - p_offset
    is_cropped = k.cx > p.cx and k.cy > p.cy and not _FISHEYE_MODEL.fullmatch(info.model)
    if is_cropped and p_offset <= _CENTRED_OFFSET and extra_offset > _MIN_RAW_SENSOR_OFFSET:
        repairs.append("K is the raw sensor's and the frames are rectified, so P is used")
        return p, True
    return k, False


def _fit_image_size(
    info: _CameraInfo, pinhole: _Pinhole, image_size: Size | None, repairs: list[str]
) -> _CameraInfo:
    """Return `info` with a size whose aspect ratio is that of `image_size`."""
    if image_size is None:
        return info
    width, height = info.roi[2:] if info.has_roi else info.size
    stated_aspect = width / info.binning[0] / (height / info.binning[1])
    if math.isclose(stated_aspect, image_size[0] / image_size[1], rel_tol=0.05):
        return info
    sizes = f"it states {width}x{height} for frames of {image_size[0]}x{image_size[1]}"
    if pinhole.compute_centre_offset(image_size) > _CENTRED_OFFSET:
        raise CalibrationError(f"{sizes}, which may be cropped or stretched")
    repairs.append(f"{sizes}, and its matrix fits the frames")
    return info._replace(size=image_size, roi=(0, 0, 0, 0))


def _rescale_matrix(pinhole: _Pinhole, size: Size, repairs: list[str]) -> _Pinhole:
    """Return `pinhole` for `size`, if its principal point is the centre of a scaled image."""
    scale_x = size[0] / (2 * pinhole.cx + 1)
    scale_y = size[1] / (2 * pinhole.cy + 1)
    is_scaled = (
        min(scale_x, scale_y) > _MIN_RESCALE_RATIO or max(scale_x, scale_y) < 1 / _MIN_RESCALE_RATIO
    )
    if not is_scaled or not math.isclose(scale_x, scale_y, rel_tol=0.12) or pinhole.cx < 8:
        return pinhole
    scale = math.sqrt(scale_x * scale_y)
    repairs.append(
        f"its matrix is for about {size[0] / scale:.0f}x{size[1] / scale:.0f}, not for "
        f"{size[0]}x{size[1]}, so it is rescaled"
    )
    cx, cy = ((value + 0.5) * scale - 0.5 for value in (pinhole.cx, pinhole.cy))
    return _Pinhole(pinhole.fx * scale, pinhole.fy * scale, cx, cy)


def _check_principal_point(pinhole: _Pinhole, size: Size) -> None:
    for value, side, limit in zip(pinhole[2:], size, _MAX_CENTRE_OFFSET, strict=True):
        if abs(value / side - 0.5) > limit:
            raise CalibrationError(
                f"its principal point ({pinhole.cx:.0f}, {pinhole.cy:.0f}) is far from the centre "
                f"of {size[0]}x{size[1]}"
            )


def _get_roi(info: _CameraInfo, rectified: bool) -> tuple[int, int, int, int]:
    """Return the x, y, width and height that the frames cover of the calibrated image."""
    if not info.has_roi:
        return 0, 0, *info.size
    x, y, width, height = info.roi
    if x + width > info.size[0] or y + height > info.size[1]:
        raise CalibrationError(f"its roi {info.roi} exceeds {info.size[0]}x{info.size[1]}")
    if not (rectified and info.do_rectify and _Pinhole.from_matrix(info.k).is_valid):
        return info.roi
    # REP 104: the roi is given in the raw image, and has to be mapped to the rectified one.
    corners = np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], float)
    rectified_corners = _rectify_points(info, corners)
    left, top = np.ceil(rectified_corners.min(0) - 1e-6)
    right, bottom = np.floor(rectified_corners.max(0) + 1e-6)
    if not (np.isfinite(rectified_corners).all() and right > left and bottom > top):
        raise CalibrationError(f"its roi {info.roi} is empty once rectified")
    return int(left), int(top), int(right - left), int(bottom - top)


def _rectify_points(info: _CameraInfo, points: Array) -> Array:
    """Map N x 2 `points` from pixels of the raw image to pixels of the rectified image."""
    k = _Pinhole.from_matrix(info.k)
    p = _Pinhole.from_matrix(info.p)
    is_fisheye = bool(_FISHEYE_MODEL.fullmatch(info.model))
    rays = CameraIntrinsics((k.fx, k.fy), (k.cx, k.cy), info.d, is_fisheye).compute_rays(points)
    rotation = np.reshape(info.r, (3, 3)) if any(info.r) else np.eye(3)
    rotated = np.column_stack([rays, np.ones(len(rays))]) @ rotation.T
    with np.errstate(all="ignore"):
        return np.asarray(rotated[:, :2] / rotated[:, 2:] * (p.fx, p.fy) + (p.cx, p.cy))


def _check_focal_lengths(intrinsics: CameraIntrinsics, size: Size) -> None:
    fx, fy = (focal * side for focal, side in zip(intrinsics.focal, size, strict=True))
    if intrinsics.fisheye:
        # A circular fisheye's image fills only the shorter side.
        degrees = math.degrees(1 / max(intrinsics.focal))
        max_degrees = MAX_FOV_DEGREES
    else:
        degrees = math.degrees(2 * math.atan(0.5 / intrinsics.focal[0]))
        max_degrees = _MAX_PINHOLE_FOV_DEGREES
    if not MIN_FOV_DEGREES <= degrees <= max_degrees:
        raise CalibrationError(
            f"its focal length of {fx:.4g} pixels means a field of view of {degrees:.0f} degrees, "
            f"outside {MIN_FOV_DEGREES} to {max_degrees}"
        )
    if not 1 / _MAX_PIXEL_ASPECT <= fx / fy <= _MAX_PIXEL_ASPECT:
        raise CalibrationError(f"its focal lengths fx={fx:.4g} and fy={fy:.4g} differ too much")


def _check_distortion(intrinsics: CameraIntrinsics) -> None:
    """Raise CalibrationError unless the distortion is invertible and mild around the centre."""
    if not intrinsics.distortion:
        return
    with np.errstate(all="ignore"):
        # The probe points lie within about 25 degrees of the axis, whatever the lens.
        distorted = (_PROBE_POINTS - 0.5) / np.maximum(intrinsics.focal, 0.5)
        rays = intrinsics.compute_rays(distorted * intrinsics.focal + intrinsics.centre)
        if intrinsics.fisheye:
            projected = cv2.fisheye.distortPoints(rays[:, None], np.eye(3), intrinsics.coefficients)
        else:
            points = np.column_stack([rays, np.ones(len(rays))])
            origin = np.zeros(3)
            projected, _ = cv2.projectPoints(
                points, origin, origin, np.eye(3), intrinsics.coefficients
            )
        is_invertible = np.abs(projected[:, 0] - distorted).max() <= _MAX_REPROJECTION_ERROR
        magnification = np.hypot(*rays.T) / np.hypot(*distorted.T)
    if not (is_invertible and magnification.min() > 0.85 and magnification.max() < 1.3):
        values = ", ".join(f"{value:.3g}" for value in intrinsics.distortion[:5])
        raise CalibrationError(f"its distortion coefficients [{values}] are implausible")
