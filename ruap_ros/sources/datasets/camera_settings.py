"""Recordings as the model sees them: cropped and rotated, with their ground truth and depth."""

from dataclasses import replace
from functools import cached_property, partial

import cv2
import numpy as np

from ruap_ros.core.arrays import Array, Pixels
from ruap_ros.core.camera import Camera
from ruap_ros.core.crop_transform import CropTransform
from ruap_ros.core.cues import Cues
from ruap_ros.core.frame import Frame, Recording, get_frame_cues
from ruap_ros.sources.bit_depth import normalize_bit_depth
from ruap_ros.sources.datasets.example import (
    GRID_SIZE,
    Annotation,
    Example,
    Gaze,
    select_inside_points,
    to_example,
)


def apply_camera_settings(recording: Recording) -> Recording:
    """Apply the `bits`, `crop` and `rotate` of the recording's camera. Call it only once."""
    camera = recording.camera
    recording = normalize_bit_depth(recording)
    if not camera.crop and not camera.rotate:
        return recording
    return recording.map_frames(partial(map, partial(_transform_frame, camera)))


def get_camera_transform(camera: Camera, rgb: Pixels) -> CropTransform:
    """Return the crop and rotation that `camera` applies to the frame `rgb`."""
    return CropTransform.from_camera(camera, rgb.shape[1], rgb.shape[0])


def transform_annotation(transform: CropTransform, annotation: Annotation) -> Annotation:
    """Return the boxes of `annotation` that are visible after `transform`, in its coordinates."""
    boxes = []
    for box in annotation.boxes:
        corners = np.sort(transform.from_frame(box.corners).clip(0, 1), axis=0)
        if (corners[0] < corners[1]).all():
            polygons = [
                transform.from_frame(polygon).clip(0, 1).ravel().tolist()
                for polygon in box.polygons
            ]
            boxes.append(box._replace(corners=corners.ravel().tolist(), polygons=polygons))
    return annotation._replace(boxes=boxes)


class _FrameTransformer:
    """Decodes a frame once, and transforms it and its ground truth on demand."""

    def __init__(self, camera: Camera, source: Example) -> None:
        self._camera = camera
        self._source = source

    @cached_property
    def _rgb(self) -> Pixels:
        return self._source.decode()

    @property
    def _transform(self) -> CropTransform:
        return get_camera_transform(self._camera, self._rgb)

    def decode_image(self) -> Pixels:
        return np.ascontiguousarray(self._transform.crop_image(self._rgb))

    def read_cues(self) -> Cues:
        """Drop the intrinsics, which describe the uncropped frame."""
        cues = get_frame_cues(self._source)
        depth = None if cues.depth is None else self._transform.crop_image(cues.depth)
        return cues._replace(depth=depth, lens=None)

    def read_gaze(self, _rgb: Pixels) -> Gaze:
        assert self._source.gaze is not None
        return _transform_gaze(self._transform, self._source.gaze(self._rgb))

    def read_boxes(self, _rgb: Pixels) -> Annotation:
        assert self._source.boxes is not None
        return transform_annotation(self._transform, self._source.boxes(self._rgb))

    def read_lane_mask(self, _rgb: Pixels) -> Array:
        assert self._source.lanes is not None
        return np.ascontiguousarray(self._transform.crop_image(self._source.lanes(self._rgb)))


def _transform_frame(camera: Camera, frame: Frame) -> Frame:
    transformer = _FrameTransformer(camera, to_example(frame))
    transformed = replace(
        frame,
        decode=transformer.decode_image,
        cues=transformer.read_cues,
        message=None,
        rescale=None,
    )
    if not isinstance(transformed, Example):
        return transformed
    return replace(
        transformed,
        gaze=transformer.read_gaze if transformed.gaze else None,
        boxes=transformer.read_boxes if transformed.boxes else None,
        lanes=transformer.read_lane_mask if transformed.lanes else None,
    )


def _transform_gaze(transform: CropTransform, gaze: Gaze) -> Gaze:
    density = cv2.resize(transform.crop_image(gaze.map), (GRID_SIZE, GRID_SIZE))
    if gaze.points is None:
        return Gaze(density)
    points = select_inside_points(transform.from_frame(gaze.points))
    paths = {
        observer: inside
        for observer, path in (gaze.paths or {}).items()
        if len(inside := select_inside_points(transform.from_frame(path)))
    }
    # With every fixation outside the crop, only the tails of their Gaussians would remain.
    return Gaze(density if len(points) else np.zeros_like(density), points, paths)
