"""Videos as cameras and editors really write them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from support.files import read_frames, render_drive, write_video

from ruap_ros.core.errors import SourceError
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.discovery import open_source
from ruap_ros.sources.selection import trim_recording

FRAMES = render_drive(20)


def encode_video(
    path, codec="h264", container_format=None, rate=25, times=range(20), tracks=(20,), **options
):
    with av.open(
        str(path), "w", container_format, container_options=options.pop("muxer", {})
    ) as container:
        aspect = options.pop("aspect", None)
        streams = [container.add_stream(codec, rate, options) for _ in tracks]
        for stream in streams:
            stream.codec_context.width, stream.codec_context.height = 160, 96
            if aspect:
                stream.codec_context.sample_aspect_ratio = aspect
        for stream, count in zip(streams, tracks, strict=True):
            for rgb, time in zip(FRAMES[:count], times, strict=False):
                video_frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
                video_frame.pts = time
                video_frame.time_base = Fraction(1, rate)
                container.mux(stream.encode(video_frame))
            container.mux(stream.encode())
    return path


def is_similar(frame, rgb):
    return np.abs(frame.decode().astype(int) - rgb).mean() < 8


# The MPEG clock wraps after 2**33 ticks of 90 kHz.
WRAP = 2**33 * 25 // 90_000
TIMED = {
    "B-frames in AVI": ("a.avi", {"bf": "3", "b_strategy": "0"}, 0.04),
    "a bare stream": ("a.hevc", {"codec": "hevc", "rate": 20, "x265-params": "log-level=0"}, 0.05),
    "a clock that wraps": ("a.ts", {"times": range(WRAP - 10, WRAP + 10)}, 0.04),
    "an unlisted suffix": ("00001.MTS", {"container_format": "mpegts"}, 0.04),
    "no suffix": ("recording", {"container_format": "mp4"}, 0.04),
}


@pytest.mark.parametrize("case", TIMED)
def test_video_frames_come_in_order_at_file_rate(case, tmp_path):
    name, options, step = TIMED[case]
    encode_video(tmp_path / name, **options)
    frames = read_frames(tmp_path)
    assert np.diff([frame.seconds for frame in frames]) == pytest.approx([step] * 19)
    assert all(map(is_similar, frames, FRAMES))


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda rgb: rgb.transpose(1, 0, 2)),
        ((0, -1, 1, 0), lambda rgb: np.rot90(rgb, -1)),
    ],
)
def test_video_display_matrix_is_applied(matrix, stored, tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.ascontiguousarray(stored(FRAMES[0]))])
    data = path.read_bytes()
    a, b, c, d = np.array(matrix) << 16
    offset = data.index(b"tkhd") + 44
    values = np.array([a, b, 0, c, d, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(data[:offset] + values + data[offset + 36 :])
    assert is_similar(read_frames(path)[0], FRAMES[0])


def test_open_video_gives_one_camera_per_track(tmp_path):
    path = encode_video(tmp_path / "a.mov", tracks=(20, 14))
    assert [(one.topic, one.length) for one in open_source(path)] == [
        ("/track_0/image", 20),
        ("/track_1/image", 14),
    ]
    assert (len(read_frames(path)), len(read_frames(path, "/track_1/image"))) == (34, 14)


def test_open_video_ignores_cover_art(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        cover = container.add_stream("mjpeg", 1)
        video = container.add_stream("mpeg4", 25)
        cover.codec_context.pix_fmt = "yuvj420p"
        cover.disposition = av.stream.Disposition.attached_pic
        for stream in (cover, video):
            stream.codec_context.width, stream.codec_context.height = 160, 96
        for stream, frames in ((cover, FRAMES[:1]), (video, FRAMES)):
            for rgb in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
            container.mux(stream.encode())
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert len(container.streams.video) == 2
    assert len(read_frames(tmp_path / "a.mp4")) == 20


def test_dropped_frames_are_not_reported_as_truncation(tmp_path):
    path = encode_video(tmp_path / "a.avi", "mpeg4", times=[*range(5), *range(8, 20)])
    with collect_skipped_items() as report:
        assert len(read_frames(path)) == 17
    assert not report.items


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(4, 3), 213), (Fraction(101, 100), 160)])
def test_video_pixel_aspect_is_corrected_beyond_tolerance(aspect, width, tmp_path):
    assert read_frames(encode_video(tmp_path / "a.mp4", aspect=aspect))[0].decode().shape == (
        96,
        width,
        3,
    )


def test_playlist_opens_no_other_file(tmp_path):
    encode_video(tmp_path / "a.ts")
    (tmp_path / "list.txt").write_text("ffconcat version 1.0\nfile a.ts\n")
    with pytest.raises(SourceError, match=r"list\.txt"):
        read_frames(tmp_path / "list.txt")
    assert len(read_frames(tmp_path)) == 20


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.ts"])
def test_reading_and_seeking_use_no_deprecated_api(tmp_path, name):
    (recording,) = open_source(encode_video(tmp_path / name, g="5"))
    frames = list(trim_recording(recording, 0.6).frames())
    assert len(frames) == 5
    assert all(map(is_similar, frames, FRAMES[15:]))
