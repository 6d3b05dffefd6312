import numpy as np
import pytest

from ruap_ros import Decision, Prediction, RoadObject
from ruap_ros.core.crop_transform import CropTransform

HEATMAP = np.array([[0.1, 0.2], [0.3, 0.4]], np.float32)


def test_attention_in_counts_each_cell_by_its_covered_area():
    boxes = [(0, 0, 200, 100), (50, 0, 100, 50), (0, 50, 100, 50), (300, 0, 10, 10)]
    actual = Prediction(HEATMAP, size=(200, 100)).attention_in(boxes)
    np.testing.assert_allclose(actual, [(1, 1), (0.15, 0.5), (0.3, 0.75), (0, 0)], atol=1e-6)
    assert Prediction(HEATMAP).attention_in([]) == []


def test_replace_heatmap_keeps_each_reason_on_the_same_object():
    objects = (
        RoadObject(100, 50, 100, 50, 0.4, "vehicle", 1),
        RoadObject(0, 0, 100, 50, 0.1, "person", 1),
    )
    decision = Decision(("stop",), ("person_ahead",), objects={"person_ahead": (1,)})
    before = Prediction(HEATMAP, decision=decision, objects=objects, size=(200, 100))
    after = before.replace_heatmap(HEATMAP[::-1, ::-1]).scale_coordinates(2)
    assert after.decision.objects == {"person_ahead": (0,)}
    assert (after.objects[0].label, after.objects[0].width) == ("person", 200)
    assert after.objects[0].share == pytest.approx(0.4)
    assert after.size == (400, 200)


def test_to_source_frame_maps_the_lane_mask_through_crop_and_rotation():
    source_mask = np.zeros((8, 8), np.uint8)
    source_mask[:4, 4:6] = 1
    source_mask[4:, 6:] = 2
    transform = CropTransform(left=0.5, rotate=90)
    cropped_mask = transform.crop_image(source_mask).repeat(2, axis=0)
    prediction = Prediction(HEATMAP, lane_mask=cropped_mask, vanishing_point=(0.25, 0.5))
    result = prediction.to_source_frame(transform, (80, 80))
    np.testing.assert_array_equal(result.lane_mask, source_mask)
    assert result.vanishing_point == (0.75, 0.75)
