"""Bags and videos after a power cut, and files whose headers lie."""

import re
import struct
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1
from support.files import (
    EPOCH,
    make_camera_messages,
    make_image_message,
    read_frames,
    render_drive,
    write_bag,
    write_video,
)

from ruap_ros.core.errors import SourceError
from ruap_ros.core.frame import MalformedFrameCounter
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources import serialization

TOPIC = "/camera/image_raw"
NOISE = np.random.default_rng(0).integers(256, size=(20, 120, 160, 3), dtype=np.uint8)


def write_mcap(path, frames, compression, chunk_size=2**30):
    """Write `frames`, by default in one chunk, so that any truncation corrupts it."""
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=chunk_size, compression=compression)
        writer.start("ros2")
        schema = writer.register_schema(serialization.IMAGE, "ros2msg", b"")
        channel = writer.register_channel(TOPIC, "cdr", schema)
        for message in make_camera_messages(frames):
            writer.add_message(channel, EPOCH, serialization.serialize_message(message), EPOCH)
        writer.finish()
    return path


def write_storage_file(directory, file_format, frames=NOISE):
    storage, _, compression = file_format.partition(" ")
    if storage == "mcap":
        return write_mcap(directory / "a.mcap", frames, CompressionType[compression or "NONE"])
    topics = {TOPIC: make_camera_messages(frames)}
    if storage == "ros1":
        return write_bag(directory / "a.bag", topics, compression=compression)
    return next(write_bag(directory / "a", topics, "sqlite3", compression).glob("*.db3*"))


def decode_frames(path):
    return [rgb for _, rgb in MalformedFrameCounter().decode_frames(read_frames(path))]


@pytest.mark.parametrize("file_format", ["mcap", "ros1", "sqlite"])
@pytest.mark.parametrize("tail", [b"", bytes(5000)])
def test_truncated_bag_gives_every_intact_frame_and_is_reported(
    tmp_path, caplog, file_format, tail
):
    path = write_storage_file(tmp_path, file_format)
    data = path.read_bytes()
    path.write_bytes(data[: data.index(NOISE[13, 60].tobytes()[:12])] + tail)
    np.testing.assert_array_equal(decode_frames(path), NOISE[:13])
    assert caplog.text.count("was cut short") == 1


@pytest.mark.parametrize("file_format", ["mcap ZSTD", "mcap LZ4", "ros1 LZ4", "sqlite FILE"])
def test_truncated_compressed_data_loses_only_last_block(tmp_path, caplog, file_format):
    path = write_storage_file(tmp_path, file_format)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    decoded = decode_frames(path)
    assert 12 <= len(decoded) <= 15
    np.testing.assert_array_equal(decoded, NOISE[: len(decoded)])
    assert "was cut short" in caplog.text


def test_sqlite_rows_are_recovered_without_interior_pages(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(1500, 30, 40, 3), dtype=np.uint8)
    path = write_storage_file(tmp_path, "sqlite", frames)
    data = path.read_bytes()
    path.write_bytes(data[: data.index(frames[100, 10].tobytes())])
    np.testing.assert_array_equal(decode_frames(path), frames[:100])


@pytest.mark.parametrize("compression", ["", "BZ2"])
def test_ros1_bag_is_recovered_from_unfinished_chunk(tmp_path, compression):
    data = bytearray(write_storage_file(tmp_path, f"ros1 {compression}").read_bytes())
    with rosbag1.Reader(tmp_path / "a.bag") as reader:
        *_, chunk = reader.chunks.values()
    struct.pack_into("<I", data, chunk.datapos - 4, 0)
    struct.pack_into("<Q", data, data.index(b"index_pos=") + 10, 0)
    (tmp_path / "b.bag.active").write_bytes(data[: chunk.datapos + chunk.datasize])
    np.testing.assert_array_equal(decode_frames(tmp_path / "b.bag.active"), NOISE)


def test_empty_last_part_is_reported_and_skipped(tmp_path, caplog):
    bag = write_bag(tmp_path / "a", {TOPIC: make_camera_messages(NOISE)})
    next(bag.glob("*.mcap")).rename(bag / "a_0.mcap")
    (bag / "a_1.mcap").touch()
    assert len(decode_frames(bag)) == len(NOISE)
    assert "a_1.mcap is not a readable bag" in caplog.text


@pytest.mark.parametrize("finished", [True, False])
def test_part_with_incomplete_copy_is_read_once(tmp_path, finished):
    bag = write_bag(tmp_path / "a", {TOPIC: make_camera_messages(NOISE)})
    plain = next(bag.glob("*.mcap")).rename(bag / "a_0.mcap")
    packed = bag / "a_0.mcap.zstd"
    packed.write_bytes(zstandard.compress(plain.read_bytes()))
    incomplete = plain if finished else packed
    incomplete.write_bytes(incomplete.read_bytes()[:300_000])
    if not finished:
        (bag / "metadata.yaml").unlink()
    assert len(decode_frames(bag)) == len(NOISE)


def test_truncated_video_is_reported(tmp_path, caplog):
    path = write_video(tmp_path / "a.avi", render_drive(20))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 5 < len(decode_frames(path)) < 15
    assert "was cut short" in caplog.text


def test_message_with_huge_decompressed_size_is_one_malformed_frame(tmp_path):
    bomb = zstandard.FRAME_HEADER + b"\xe0" + (2**40).to_bytes(8, "little") + bytes(20)
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        schema = writer.register_schema(serialization.IMAGE, "ros2msg", b"")
        channel = writer.register_channel(TOPIC, "cdr", schema)
        for data in (bomb, serialization.serialize_message(make_image_message(NOISE[0]))):
            writer.add_message(channel, EPOCH, data, EPOCH)
        writer.finish()
    np.testing.assert_array_equal(decode_frames(tmp_path / "a.mcap"), NOISE[:1])


@cache
def get_small_file(file_format):
    with tempfile.TemporaryDirectory() as directory:
        path = write_storage_file(
            Path(directory),
            file_format,
            NOISE[:4, :6, :8] if file_format != "sqlite" else NOISE[:4, :40, :40],
        )
        return path.name, path.read_bytes()


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(["mcap", "mcap ZSTD", "ros1", "ros1 BZ2", "sqlite"]),
    st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=8)), max_size=3),
    st.floats(0.3, 1.3),
)
def test_corrupt_bag_gives_frames_or_source_error(file_format, corruptions, length_fraction):
    name, data = get_small_file(file_format)
    # Padding makes up most of these files, so the corruptions go where there is something else.
    offsets = [match.start() for match in re.finditer(rb"[^\0 ]", data)]
    data = bytearray(data)
    for fraction, corruption in corruptions:
        offset = offsets[round(fraction * (len(offsets) - 1))]
        data[offset : offset + len(corruption)] = corruption
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, name).write_bytes(data[: round(length_fraction * len(data))])
        try:
            assert all(rgb.shape[2] == 3 for rgb in decode_frames(Path(directory, name)))
        except SourceError as error:
            assert "\n" not in str(error)  # noqa: PT017


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_bad_sector_loses_only_affected_frames(tmp_path, storage):
    frames = np.random.default_rng(1).integers(256, size=(40, 240, 320, 3), dtype=np.uint8)
    if storage == "ros1":
        path = write_bag(
            tmp_path / "a.bag", {TOPIC: make_camera_messages(frames)}, compression="LZ4"
        )
    elif storage == "mcap":
        path = write_mcap(tmp_path / "a.mcap", frames, CompressionType.NONE, 2**19)
    else:
        path = next(
            write_bag(tmp_path / "a", {TOPIC: make_camera_messages(frames)}, storage).glob("a.*")
        )
    data = bytearray(path.read_bytes())
    start = data.index(frames[7, 100].tobytes()[:16]) // 4096 * 4096
    data[start : start + 4096] = bytes(4096)
    if storage == "ros1":
        start = data.rindex(b"\x04\x22\x4d\x18", 0, start)
        data[start : start + 16] = bytes(16)
    path.write_bytes(data)
    with collect_skipped_items() as report:
        decoded = decode_frames(path)
    np.testing.assert_array_equal(decoded[-25:], frames[-25:])
    assert 34 <= len(decoded) < 40
    (item,) = report.items
    assert re.search(rf"\({40 - len(decoded)} messages are lost: \w", item.name)
