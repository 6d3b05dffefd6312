from pathlib import Path

import pytest

from ruap_ros import RuapError
from ruap_ros.core.files import read_limited_bytes, write_atomically


def write_directory(target, text, error=None):
    with write_atomically(target) as staged:
        staged.mkdir()
        (staged / text).touch()
        if error:
            raise error


def test_write_atomically_replaces_directory_entirely_or_not_at_all(tmp_path):
    write_directory(tmp_path / "model", "first")
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / "model", "interrupted", KeyboardInterrupt)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["first", "model"]
    write_directory(tmp_path / "model", "second")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "second"]


def test_read_limited_bytes_rejects_long_file_and_endless_device(tmp_path):
    (tmp_path / "a").write_bytes(b"12345")
    assert read_limited_bytes(tmp_path / "a", 5) == b"12345"
    for path in (tmp_path / "a", Path("/dev/zero")):
        with pytest.raises(RuapError, match="over the limit"):
            read_limited_bytes(path, 4)
