import json
import os
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from support.commands import read_results

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame_result import FrameResult
from ruap_ros.core.prediction import Decision, Fixation, Prediction, Region, RoadObject
from ruap_ros.outputs.result_records import (
    build_record_fields,
    encode_png,
    quantize_heatmap,
    read_records,
)

ROAD_OBJECT = RoadObject(
    *(1.0, 2.0, 3.0, 4.0, 0.25, "person", 0.75),
    id=7,
    distance=12.5,
    lane="ego",
    lateral_offset=-0.5,
    closing_speed=5.0,
    time_to_collision=2.5,
    collision_risk=0.5,
)
PREDICTION = Prediction(
    heatmap=np.array([[0.0, 0.5], [0.1, 0.4]], np.float32),
    lane_mask=np.array([[0, 1], [2, 1]], np.uint8),
    regions=(Region(0.0, 0.0, 8.0, 4.0, 0.5),),
    objects=(ROAD_OBJECT,),
    has_detector=True,
    actions={"forward": 0.25, "stop": 0.75},
    reasons={"person_ahead": 0.875},
    decision=Decision(("stop",), ("person_ahead",), {"stop": (0,)}, {"person_ahead": (0,)}),
    collision_risk=0.5,
    lane_change="left",
    scanpath=(Fixation(3.0, 4.0),),
    task="braking",
    size=(64, 32),
)
RESULT = FrameResult(
    prediction=PREDICTION,
    source="a.bag",
    topic="/front",
    stamp=1.7e9 + 0.125,
    elapsed=0.125,
    speed=-1.5,
    position=(48.1234567, 11.7654321),
)
HEATMAP_PNG = encode_png(quantize_heatmap(PREDICTION.heatmap, np.uint16))
LANE_MASK_PNG = encode_png(PREDICTION.lane_mask)


def write_jsonl(directory):
    (directory / "heatmap.png").write_bytes(HEATMAP_PNG)
    (directory / "lanes.png").write_bytes(LANE_MASK_PNG)
    record = build_record_fields(RESULT, "abc", "heatmap.png", "lanes.png")
    (directory / "results.jsonl").write_text(json.dumps(record))


def write_parquet(directory):
    result_parquet = pytest.importorskip("ruap_ros.outputs.result_parquet")
    (directory / "results.parquet").mkdir()
    writer = result_parquet.ParquetRecordWriter(directory / "results.parquet/000000.parquet")
    writer.write_record(build_record_fields(RESULT, "abc", HEATMAP_PNG, LANE_MASK_PNG), {})
    writer.close()


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(Path(__file__).with_name("results") / "0.4.0", tmp_path / "results")


@pytest.mark.parametrize("write_results", [write_jsonl, write_parquet])
def test_read_records_returns_every_field_that_was_written(write_results, tmp_path):
    write_results(tmp_path)
    (record,) = read_records(tmp_path)
    for name in ("source", "topic", "stamp", "elapsed", "speed", "position"):
        assert getattr(record, name) == getattr(RESULT, name)
    prediction = record.load_prediction(tmp_path)
    np.testing.assert_allclose(prediction.heatmap, PREDICTION.heatmap, atol=1e-5)
    np.testing.assert_array_equal(prediction.lane_mask, PREDICTION.lane_mask)
    for name in {field.name for field in fields(Prediction)} - {"heatmap", "lane_mask"}:
        assert getattr(prediction, name) == getattr(PREDICTION, name), name


def test_parquet_schema_has_every_field_of_a_record_and_of_an_object():
    schema = pytest.importorskip("ruap_ros.outputs.result_parquet").SCHEMA
    assert schema.names == [*build_record_fields(RESULT, None, b"", None), "extras"]
    assert {field.name for field in schema.field("objects").type.value_type} == {*vars(ROAD_OBJECT)}


def test_read_records_accepts_a_byte_order_mark_crlf_and_blank_lines(results):
    expected = list(read_records(results))
    text = "\r\n\r\n".join(map(json.dumps, read_results(results)))
    (results / "results.jsonl").write_text(text, encoding="utf-8-sig", newline="")
    assert list(read_records(results)) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [("[" * 200_000, "not valid JSON"), ("[1]", "is no result"), ('{"name": "a"}', "stamp")],
    ids=["nested", "list", "incomplete"],
)
def test_read_records_names_the_damaged_line(results, line, cause):
    with (results / "results.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(SourceError, match=f"line 4 of .*{cause}"):
        list(read_records(results))


def test_read_records_rejects_a_line_over_the_limit(results):
    os.truncate(results / "results.jsonl", 3 << 30)
    with pytest.raises(SourceError, match=r"line 4 of .* is over the limit of 16 MiB"):
        list(read_records(results))


def test_load_prediction_rejects_a_heatmap_over_the_limit(results):
    os.truncate(results / "heatmaps/000000.png", 3 << 30)
    with pytest.raises(SourceError, match=r"000000\.png is missing or damaged, or over 16 MiB"):
        next(read_records(results)).load_prediction(results)


def test_read_records_names_a_truncated_parquet_file(tmp_path):
    write_parquet(tmp_path)
    os.truncate(tmp_path / "results.parquet/000000.parquet", 1000)
    with pytest.raises(SourceError, match=r"000000\.parquet is no table of results"):
        list(read_records(tmp_path))
