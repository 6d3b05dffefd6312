"""Boxes of objects at known positions, for tests of tracking and motion."""

import numpy as np

from ruap_ros.core.ground import GroundPlane
from ruap_ros.model.heads.objects.spec import CLASS_NAMES
from ruap_ros.postprocessing.detection import Detections

PATH = GroundPlane(0.5, 0.5, 16 / 9)
_SIZES_M = {"person": (0.6, 1.7), "rider": (1.2, 1.7), "vehicle": (1.8, 1.55)}


def make_detections(*rows):
    """Build Detections from `rows` of a class name, a score and a normalized box."""
    labels = np.array([CLASS_NAMES.index(label) for label, _, _ in rows], int)
    scores = np.array([score for _, score, _ in rows], float)
    return Detections(labels, scores, np.reshape([box for _, _, box in rows], (-1, 4)).clip(0, 1))


def project_object(label, lateral_offset, distance, score=0.8, plane=PATH):
    """Return the row for `make_detections` of an object at a position in metres on `plane`."""
    width, height = _SIZES_M[label]
    left, bottom = plane.project_points(lateral_offset - width / 2, distance)
    right, _ = plane.project_points(lateral_offset + width / 2, distance)
    top = bottom - plane.focal_length * plane.aspect_ratio * height / distance
    return label, score, np.array([left, top, right, bottom])
