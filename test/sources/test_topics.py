import pytest

from ruap_ros import RuapError
from ruap_ros.sources.topics import get_output_prefixes


@pytest.mark.parametrize(
    ("cameras", "prefixes"),
    [
        (["/camera/image_raw"], ["/camera"]),
        (["/camera/image_raw/compressed"], ["/camera"]),
        (["/image"], [""]),
        (["/front_image", "/rear_image", "/top/image"], ["/front_image", "/rear_image", "/top"]),
        (["/a/image", "/a/image/compressed"], ["/a/image", "/a/image/compressed"]),
        (["/a", "/b", "/a/image"], ["/a", "/b", "/a/image"]),
    ],
)
def test_get_output_prefixes_are_shortest_unique_namespaces(cameras, prefixes):
    assert get_output_prefixes(cameras) == [f"{prefix}/attention" for prefix in prefixes]


def test_get_output_prefixes_requires_one_override_per_camera():
    assert get_output_prefixes(["/a", "/b"], ["/x", "/y"]) == ["/x/attention", "/y/attention"]
    with pytest.raises(RuapError, match="one distinct entry"):
        get_output_prefixes(["/a", "/b"], ["/x"])
