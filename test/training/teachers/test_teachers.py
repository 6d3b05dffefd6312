import numpy as np
import onnx
import pytest
from support.commands import run_cli
from support.files import compute_centroid, draw_gaze_blob, render_drive, write_image, write_video

from ruap_ros import RuapError
from ruap_ros.sources.datasets.catalog import open_sources
from ruap_training.cache import Cache
from ruap_training.datasets.samples import SampleStore
from ruap_training.recipes.schema import TeacherSpec
from ruap_training.teachers.factory import load_teacher

FIRST_CHANNEL = """<ir_version: 9, opset_import: ["": 18]>
teacher (float[1, 1, 3, 2, 2] x) => (float[1, 1, 2, 2] y) {
    zero = Constant<value = int64 {0}>()
    y = Gather<axis = 2>(x, zero)
}"""


def test_onnx_teacher_gets_its_declared_preprocessing(tmp_path):
    onnx.save(onnx.parser.parse_model(FIRST_CHANNEL), tmp_path / "t.onnx")
    input_spec = {
        "width": 2,
        "height": 2,
        "channels": "bgr",
        "scale": 1,
        "mean": (10, 0, 0),
        "std": (100, 1, 1),
    }
    teacher = load_teacher(
        TeacherSpec(onnx=str(tmp_path / "t.onnx"), input=input_spec, output="log")
    )
    rgb = np.zeros((2, 2, 3), np.uint8)
    rgb[0, 1, 2] = rgb[1, 1, 0] = 100
    assert teacher([rgb], [])[0]["map"].ravel() == pytest.approx(
        np.array([1, np.e, 1, 1]) / (3 + np.e)
    )
    with pytest.raises(RuapError, match="does not run"):
        load_teacher(TeacherSpec(onnx=str(tmp_path / "t.onnx"), input={"width": 5, "height": 5}))


def test_maps_teacher_finds_maps_named_like_extracted_frames(tmp_path):
    video = write_video(tmp_path / "a.mp4", render_drive(20))
    run_cli("extract", video, "--out", tmp_path / "maps")
    samples = (
        SampleStore(Cache(tmp_path / "cache")).collect_samples(open_sources([video]))[0].samples
    )
    first, second = sorted((tmp_path / "maps").rglob("*.png"))
    write_image(second, draw_gaze_blob(0.8, 0.3))
    spec = TeacherSpec(maps=str(tmp_path / "maps"))
    assert compute_centroid(load_teacher(spec, samples)([], samples)[1]["map"]) == pytest.approx(
        (0.8, 0.3), abs=0.01
    )
    first.unlink()
    with pytest.raises(RuapError, match=r"no map for a\.mp4/000000"):
        load_teacher(spec, samples)


@pytest.mark.slow
def test_train_teacher_learns_its_observers_fixations(tmp_path):
    rng = np.random.default_rng(0)
    rows = ["image,x,y"]
    for index, (x, y) in enumerate(rng.uniform(0.15, 0.85, (24, 2))):
        write_image(tmp_path / f"photos/{index}.png", draw_gaze_blob(x, y))
        rows.append(f"{index}.png,{160 * x},{96 * y}")
    (tmp_path / "photos/fixations.csv").write_text("\n".join(rows))
    options = ["--out", tmp_path, "--epochs", 20, "--terms", "Mine"]
    run_cli("train", "teacher", tmp_path / "photos", *options)
    teacher = load_teacher(TeacherSpec(readout=str(tmp_path / "dinov2.safetensors")))
    assert compute_centroid(teacher([draw_gaze_blob(0.75, 0.3)], [])[0]["map"]) == pytest.approx(
        (0.75, 0.3), abs=0.06
    )
    assert teacher.terms == ("Mine",)
