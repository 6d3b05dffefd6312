from ruap_ros.core.frame import SECOND
from ruap_ros.sources.synchronizer import Times, TimeSynchronizer, interpolate_value, pair_by_time


def make_synchronizer(stamps, capacity=256):
    """Each item's value is its index, and it is received at 100 times that."""
    synchronizer = TimeSynchronizer(tolerance=10, capacity=capacity)
    for index, stamp in enumerate(stamps):
        synchronizer.add_item(index, stamp, 100 * index)
    return synchronizer


def test_find_nearest_matches_by_stamp_within_tolerance():
    synchronizer = make_synchronizer([100, 130, 115])
    match = synchronizer.find_nearest(118, received=0)
    assert (match.value, match.stamp, match.offset) == (2, 115, -3)
    assert synchronizer.find_nearest(141) is None
    assert [match.value for match in synchronizer.find_within(120, tolerance=20)] == [0, 2, 1]


def test_find_nearest_uses_receive_time_without_usable_stamps():
    assert make_synchronizer([0, 0, 0]).find_nearest(5000, received=105).value == 1
    assert make_synchronizer([1, 2, 3]).find_nearest(0, received=105).value == 1
    assert make_synchronizer([7, 7, 7]).find_nearest(7, received=105).value == 1


def test_add_item_drops_oldest_and_resets_after_clock_jump():
    assert make_synchronizer([1, 2, 3], capacity=2).oldest_stamp == 2
    assert len(make_synchronizer([9 * SECOND, 10 * SECOND, SECOND])) == 1


def test_interpolate_value_between_and_beyond_items():
    synchronizer = make_synchronizer([100, 110])
    values = [interpolate_value(synchronizer, stamp) for stamp in (95, 104, 120, 121)]
    assert values == [0, 0.4, 1, None]


def test_pair_by_time_follows_looping_clock():
    stamps = [1, 2, 3, 1, 2, 3]
    items = [Times(stamp * SECOND, index * SECOND + 1) for index, stamp in enumerate(stamps)]
    others = [Times(item.stamp + 5, item.received - 1) for item in items]
    assert [other for _, other in pair_by_time(items, iter(others), 10)] == others
    assert {other for _, other in pair_by_time(items, iter(others), 4)} == {None}
