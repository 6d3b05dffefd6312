"""The events page in a real Chromium, at 1366x650."""

import csv
import os
import shutil
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest
from support.browser import Browser
from support.event_results import make_results

from ruap_ros.analysis.events.event import Event, RecordingEvents, TimeSpan
from ruap_ros.outputs.events.extraction import extract_events
from ruap_ros.outputs.events.page import write_events_page
from ruap_ros.outputs.events.play_command import format_play_command
from ruap_ros.outputs.events.table import write_event_table

pytestmark = pytest.mark.slow

UNSAFE_NAME = "=1+1;'$(touch hit)' <img src=x onerror=\"document.title='hit'\"><!--<script>.bag"
VIDEO = "document.querySelector('video')"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    assert not chromium.get_events("Runtime.exceptionThrown")
    chromium.run_script("location.protocol == 'file:' && localStorage.clear()")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """A bag with a person at 3 s and no view at 7 s, and a video with 30 red lights."""
    directory = tmp_path_factory.mktemp("page")
    script = "." * 30 + "O" * 10 + "." * 30 + "V" * 10
    bag = extract_events(make_results(script, source=UNSAFE_NAME), directory, clips=True)
    bag = replace(bag, name=UNSAFE_NAME, topic="/front", bag_parts=[(UNSAFE_NAME, 0.0)])
    video = make_recording("video_0067.mp4", 30, bag.events[0].thumbnail)
    write_event_table(directory / "events.csv", [video, bag])
    write_events_page(directory / "index.html", [video, bag])
    return directory / "index.html"


def make_recording(name, event_count, thumbnail):
    """Return a recording with a red light of a low severity every 6 s."""
    spans = [TimeSpan(6 * index, 6 * index + 3) for index in range(event_count)]
    events = [
        Event(
            kind="red_light",
            source=name,
            times=span,
            stamps=span,
            elapsed=span,
            score=span.start / (6 * event_count),
            severity=0.01,
            thumbnail=thumbnail,
        )
        for span in spans
    ]
    times = TimeSpan(0, 6 * event_count)
    return RecordingEvents(name, events=events, frame_count=60 * event_count, times=times)


def split_command(command, directory):
    """Return the arguments that bash gives `ruap` for `command`."""
    script = f"ruap() {{ printf '%s\\0' \"$@\"; }}; {command}"
    output = subprocess.run(["bash", "-c", script], cwd=directory, capture_output=True).stdout
    return os.fsdecode(output).split("\0")[:-1]


def select_option(browser, selector, value):
    browser.run_script(f"""{{
        const select = document.querySelector({selector!r});
        select.value = {value!r};
        select.dispatchEvent(new Event('change'));
    }}""")


def test_format_play_command_escapes_bytes_and_selects_the_part(tmp_path):
    path = os.fsdecode(b"-caf\xe9's\\\n.bag")
    recording = make_recording("a", 3, "")
    recording = replace(recording, topic="/a", bag_parts=[("first.bag", 0.0), (path, 7.0)])
    command = format_play_command(recording, recording.events[2])
    assert command.isascii()
    expected = ["play", f"./{path}", "--topic", "/a", "--start", "3.00", "--end", "10.00"]
    assert split_command(command, tmp_path) == expected


def test_page_sorts_by_severity_shows_names_as_text_and_stays_offline(browser, page):
    browser.open_file(page)
    assert browser.get_texts(".card .kind")[:2] == ["person ahead", "red light"]
    assert browser.get_texts(".timeline button")[1].startswith(UNSAFE_NAME)
    browser.click_element(".timeline:last-child canvas", 0.95, 0.75)
    assert browser.get_texts("#details-kind") == ["no view"]
    browser.wait_until(f"{VIDEO}.currentTime > 0.1 && document.images[0].naturalWidth")
    expected = ["play", UNSAFE_NAME, "--topic", "/front", "--start", "5.00", "--end", "9.90"]
    assert split_command(*browser.get_texts("#command"), page.parent) == expected
    assert browser.run_script("document.title") == "ruap events"
    assert not browser.get_events("Log.entryAdded")
    requests = browser.get_events("Network.requestWillBeSent")
    assert {request["request"]["url"][:5] for request in requests} <= {"file:", "data:"}


def test_open_event_fits_the_viewport_and_marks_its_span(browser, page):
    browser.open_file(page)
    browser.press_keys("j")
    browser.wait_until(f"{VIDEO}.currentTime > 0")
    boxes = browser.run_script("""Object.fromEntries(
        [...document.querySelectorAll('#details [id], #details .axis')]
            .map(element => [element.id || 'axis', element.getBoundingClientRect().toJSON()]))""")
    for name in ("screen", "controls", "facts", "axis", "note", "command"):
        assert 0 < boxes[name]["top"] < boxes[name]["bottom"] <= 650, name
    assert boxes["screen"]["height"] > 280
    assert boxes["controls"]["top"] >= boxes["screen"]["bottom"]
    span_start = (boxes["event-span"]["left"] - boxes["seek"]["left"]) / boxes["seek"]["width"]
    assert span_start == pytest.approx(2 / 5, abs=0.02)
    browser.click_element("#pause")
    browser.click_element("#seek-input", 0.51)
    browser.wait_until("document.querySelector('#clip-time').textContent == '0:03.5'")


def test_keys_work_after_clicks_on_controls(browser, page):
    browser.open_file(page)
    browser.click_element("#kinds [data-kind=person_ahead]")
    browser.click_element("#kinds [data-kind=no_view]")
    browser.press_keys("j")
    browser.wait_until(f"{VIDEO}.currentTime > 0")
    browser.press_keys(" ")
    assert browser.run_script(f"{VIDEO}.paused")
    assert browser.get_texts("#shown, #position") == ["2 shown", "1 of 2"]
    before = browser.run_script(f"{VIDEO}.currentTime = 1")
    browser.press_keys("ArrowRight", "ArrowRight", "ArrowLeft")
    assert browser.run_script(f"{VIDEO}.currentTime") == pytest.approx(before + 0.5)
    browser.click_element("#pause")
    browser.press_keys(" ")
    assert browser.run_script(f"{VIDEO}.paused")
    browser.press_keys("j")
    assert browser.get_texts("#position") == ["2 of 2"]
    browser.click_element("#pause")
    browser.press_keys("Escape")
    assert browser.run_script("document.querySelector('#details').hidden")


def test_next_key_continues_after_closing(browser, page):
    browser.open_file(page)
    browser.press_keys(*"j" * 20, "Escape", "j")
    assert browser.get_texts("#position") == ["21 of 32"]


def test_address_restores_the_view_and_the_event(browser, page):
    def get_view():
        controls = browser.run_script("[search.value, sort.value]")
        return controls, browser.get_texts("[aria-pressed=true], .card, #position, #facts")

    browser.open_file(page)
    browser.click_element("#kinds [data-kind=red_light]")
    browser.click_element(".timeline button")
    select_option(browser, "#sort", "score")
    browser.click_element("#search")
    browser.insert_text("0067")
    browser.press_keys("Enter", "j", "j", "j")
    expected = get_view()
    assert "3 of 30" in expected[1]
    browser.open_file(page, browser.run_script("location.hash"))
    assert get_view() == expected
    history = browser.call_method("Page.getNavigationHistory")
    browser.open_file(page.with_name("thumbnails") / "000001_person_ahead.jpg")
    entry = history["entries"][history["currentIndex"]]
    browser.call_method("Page.navigateToHistoryEntry", entryId=entry["id"])
    deadline = time.monotonic() + 20
    while not browser.get_texts(".card") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert get_view() == expected


@pytest.mark.parametrize(
    ("query", "count"),
    [("pedestrian", 1), ("0067 Light", 30), ("video_0067", 30), ("person 0067", 0)],
)
def test_search_matches_synonyms_and_all_words_until_cleared(browser, page, query, count):
    browser.open_file(page)
    browser.click_element("#search")
    browser.insert_text(query)
    assert len(browser.get_texts(".card")) == count
    assert len(browser.get_texts("#empty:not([hidden])")) == (count == 0)
    browser.click_element("#kinds [data-kind=no_view]")
    browser.click_element("#clear")
    assert len(browser.get_texts(".card")) == 32


def test_review_persists_and_exports_as_csv(browser, page, tmp_path):
    note = '=on the "pavement", café'
    browser.open_file(page)
    browser.press_keys("j", "f", "n", "j", "k")
    assert browser.run_script("note.value") == "jk"
    browser.run_script("note.select()")
    browser.insert_text(note)
    browser.press_keys("Enter", "j", "t", "j", "t", "t")
    browser.open_file(shutil.copytree(page.parent, tmp_path / "moved") / page.name)
    assert browser.get_texts(".mark") == ["false, note", "true"]
    select_option(browser, "#review-filter", "unmarked")
    assert browser.get_texts("#shown") == ["30 shown"]
    browser.call_method("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    browser.click_element("#export")
    deadline = time.monotonic() + 20
    exported = tmp_path / "review.csv"
    while not (exported.exists() and exported.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.05)
    light, person = csv.DictReader(exported.read_text("utf-8").splitlines())
    assert (light["kind"], light["review"], light["note"]) == ("red_light", "true", "")
    assert (person.pop("review"), person.pop("note")) == ("false", f"'{note}")
    table = csv.DictReader(page.with_name("events.csv").read_text("utf-8").splitlines())
    expected = next(row for row in table if row["kind"] == "person_ahead")
    assert list(person) == list(expected)
    assert (person["source"], float(person["end"])) == (expected["source"], float(expected["end"]))


def test_missing_clip_shows_the_thumbnail_and_a_message(browser, page, tmp_path):
    shutil.copytree(page.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("clips"))
    browser.open_file(tmp_path / "copy" / page.name)
    browser.click_element(".card")
    browser.wait_until("document.querySelector('#screen img')?.naturalWidth")
    assert "000001_person_ahead.mp4 is missing" in browser.get_texts("#screen p")[0]


def test_recordings_with_one_name_filter_separately(browser, tmp_path):
    recordings = [make_recording(f"{day}/front.mp4", 2, "") for day in ("monday", "tuesday")]
    path = tmp_path / "index.html"
    write_events_page(path, [replace(item, name="front.mp4") for item in recordings])
    browser.open_file(path)
    browser.click_element(".timeline button")
    assert browser.get_texts(".card .row:last-child") == [
        "0:06 in monday/front.mp4",
        "0:00 in monday/front.mp4",
    ]


def test_page_without_events_says_so(browser, tmp_path):
    write_events_page(tmp_path / "index.html", [extract_events(make_results("..."), tmp_path)])
    browser.open_file(tmp_path / "index.html")
    assert browser.get_texts("h1, #empty:not([hidden])") == [
        "No events in 3 frames of 1 recording",
        "No events were found.",
    ]


def test_page_opens_50000_events_within_two_seconds(browser, page):
    recording = make_recording("a.bag", 50, "thumbnails/000001_person_ahead.jpg")
    recording = replace(recording, topic="/front/image", bag_parts=[("drives/a.bag", 0.0)])
    path = page.with_name("large.html")
    write_events_page(path, [recording] * 1000)
    # The page's own CPU time, which other load on the machine does not lengthen.
    browser.call_method("Performance.enable", timeDomain="threadTicks")
    browser.open_file(path)
    browser.run_script("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
    metrics = browser.call_method("Performance.getMetrics")["metrics"]
    assert 0 < next(item["value"] for item in metrics if item["name"] == "TaskDuration") < 2
    browser.click_element("#next-page")
    assert browser.get_texts("#pager span") == ["121 to 240 of 50000"]
    browser.press_keys("j", "k")
    assert browser.get_texts("#pager span, #position") == ["1 to 120 of 50000", "120 of 50000"]
