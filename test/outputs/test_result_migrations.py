"""results/RELEASE is what `ruap predict drive.mp4` of that release wrote.

The video had three 480x270 frames at 2 Hz, with a person 9 m ahead. 0.2.1 ran `medirl`.
"""

import csv
from pathlib import Path

import pytest
from support.commands import read_results, run_cli

from ruap_ros.outputs.result_records import read_records

RESULTS = Path(__file__).with_name("results")
RELEASES = ["0.1.0", "0.2.1", "0.3.0", "0.4.0"]


@pytest.mark.parametrize("release", RELEASES)
def test_read_records_keeps_every_stored_value_and_derives_the_rest(release):
    records = list(read_records(RESULTS / release))
    assert [record.elapsed for record in records] == [0, 0.5, 1]
    for record, line in zip(records, read_results(RESULTS / release), strict=True):
        prediction = record.load_prediction(RESULTS / release)
        assert (prediction.size, prediction.view) == ((480, 270), "road")
        assert (prediction.actions, prediction.reasons) == (line["actions"], line["reasons"])
        assert str(prediction.decision) == line["decision"]["text"]
        assert [vars(region) for region in prediction.regions] == line["regions"]
        assert [point._asdict() for point in prediction.scanpath] == line.get("scanpath", [])
        assert prediction.task == line.get("task")
        assert prediction.has_detector == ("objects" in line)
        for road_object, stored in zip(prediction.objects, line.get("objects", []), strict=True):
            assert vars(road_object).items() >= stored.items()
            assert road_object.time_to_collision is None
        assert prediction.heatmap.sum() == pytest.approx(1)
        assert prediction.lane_mask is None


@pytest.mark.parametrize("release", RELEASES)
def test_events_searches_the_results_of_each_release(release, tmp_path):
    run_cli("events", RESULTS / release, "--out", tmp_path)
    with (tmp_path / "events.csv").open() as file:
        events = [(row["kind"], float(row["end"])) for row in csv.DictReader(file)]
    assert events == [("stop" if release < "0.3" else "person_ahead", 1.0)]
