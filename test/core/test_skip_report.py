import json
import threading

from ruap_ros.core.concurrency import map_ordered, prefetch_items
from ruap_ros.core.progress import console, track_progress
from ruap_ros.core.skip_report import (
    SkipReport,
    collect_skipped_items,
    record_note,
    record_report,
    record_skipped_item,
)


def test_isolated_report_is_returned_and_merged_once(caplog):
    with collect_skipped_items() as outer:
        with collect_skipped_items(isolated=True) as task_report:
            record_skipped_item("frames", "a", 2)
            record_note("speed from /odom")
        assert not outer.items
        for _ in range(2):
            record_report(SkipReport.from_dict(json.loads(json.dumps(task_report.to_dict()))))
    assert outer.summarize_items() == {"frames": {"count": 2, "first": ["a"]}}
    assert list(outer.notes) == ["speed from /odom"]
    assert caplog.text.count("left out, frames: 2") == 1


def test_report_covers_helper_threads_but_not_unrelated_ones():
    with collect_skipped_items() as report:
        names = prefetch_items(record_skipped_item("prefetched", name) or name for name in "a")
        list(map_ordered(lambda name: record_skipped_item("mapped", name), names))
        thread = threading.Thread(target=record_skipped_item, args=("unrelated", "b"))
        thread.start()
        thread.join()
    assert list(report.summarize_items()) == ["prefetched", "mapped"]


def test_escape_codes_in_names_do_not_reach_terminal(caplog):
    name = "a\x1b]0;title\x07\udc9bb"
    with console.capture() as capture:
        list(track_progress([1], name, 1))
    record_skipped_item("files", name)
    for text in (capture.get(), caplog.text):
        assert r"a\x1b]0;title\x07\x9bb" in text
