import pytest

from ruap_ros.node.frame_loss import LostFrameCounter

PERIOD = 33_333_333
ONE_PUBLISHER = frozenset({b"a"})


@pytest.fixture
def counter():
    counter = LostFrameCounter()
    counter.take_lost_count(ONE_PUBLISHER)
    return counter


def test_a_gap_in_sequence_numbers_is_counted_once_with_the_middleware_event(counter):
    for sequence_number in (7, 8, 11, 12):
        counter.add_frame(0, sequence_number)
    assert counter.take_lost_count(ONE_PUBLISHER) == 2
    counter.add_loss_event(2)
    assert counter.take_lost_count(ONE_PUBLISHER) == 0


@pytest.mark.parametrize("publisher_ids", [{b"b"}, {b"a", b"b"}])
def test_sequence_numbers_of_different_publishers_make_no_gap(counter, publisher_ids):
    for sequence_number in (1, 5000, 2, 5001):
        counter.add_frame(0, sequence_number)
    assert counter.take_lost_count(frozenset(publisher_ids)) == 0


def test_without_sequence_numbers_gaps_are_found_in_the_stamps_of_a_fixed_rate(counter):
    for index in [*range(20), 22, 23, 25, 500, 501]:
        jitter = index % 3 * 10**6
        counter.add_frame(index * PERIOD + jitter, None)
    assert counter.take_lost_count(ONE_PUBLISHER) == 3


def test_an_irregular_camera_loses_no_frames(counter):
    for index in range(60):
        counter.add_frame(round((2 * index + index % 4 * 0.45) * PERIOD), None)
    assert counter.take_lost_count(ONE_PUBLISHER) == 0
