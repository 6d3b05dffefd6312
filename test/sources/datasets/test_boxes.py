"""Box labels in each tool's layout, written by the tests."""

import json
import pickle

import numpy as np
import pytest
from support.files import write_image, write_video

from ruap_ros import RuapError
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.datasets.class_names import map_class_names

IMAGE = np.full((100, 200, 3), 90, np.uint8)
EXPECTED_BOXES = [("vehicle", [0.1, 0.25, 0.5, 0.75]), ("light", [0.6, 0.0, 0.7, 0.25])]
HEADER = "image,label,x0,y0,x1,y1\n"
TABLE = f"{HEADER}a.png,Car,20,25,100,75\na.png,traffic light,120,0,140,25\n"
TABLE += "a.png,dog,1,1,9,9\nb.png,,,,,\n"
SIZED_TABLE = "image,label,x0,y0,x1,y1,image_width,image_height\n"
SIZED_TABLE += "a,car,.1,.25,.5,.75,1,1\na,light,.6,0,.7,.25,1,1\nb\n"
ROBOFLOW_TABLE = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
ROBOFLOW_TABLE += "a.png,400,200,car,40,50,200,150\na.png,400,200,light,240,0,280,50\nb.png\n"
CLASS_LIST = "bus\r\ntraffic-light\r\n"
YOLO_ROWS = "0 0.3 0.5 0.4 0.5\r\n\n1 0.6 0 0.7 0 0.7 0.25\n"
VOC_OBJECT = (
    "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    "</bndbox></object>"
)
VOC_FILE = (
    "<annotation><size><width>200</width><height>100</height></size>{}{}</annotation>".format(
        VOC_OBJECT.format("car", 20, 25, 100, 75), VOC_OBJECT.format("light", 120, 0, 140, 25)
    )
)
CVAT_FILE = """<?xml version="1.0"?><annotations><image name="a.png" width="400" height="200">
<box label="car" xtl="40" ytl="50" xbr="200" ybr="150"/>
<polygon label="light" points="240,0;280,0;280,50"/></image><image name="b.png"/></annotations>"""
CLIP_HEADER = "video,frame,x0,y0,x1,y1,occlusion,crossing\n"


def format_coco(prefix="", scale=1, size=None, **first_annotation):
    width, height = size or (200 * scale, 100 * scale)
    boxes = (np.array([[20, 25, 80, 50], [120, 0, 20, 25]]) * scale).tolist()
    images = [
        {"id": index, "file_name": f"{prefix}{stem}.png", "width": width, "height": height}
        for index, stem in enumerate("ab")
    ]
    annotations = [
        {"image_id": 0, "category_id": 3, "bbox": boxes[0], **first_annotation},
        {"image_id": 0, "category_id": 10, "bbox": boxes[1], "iscrowd": 0, "segmentation": []},
    ]
    categories = [{"id": 3, "name": "truck"}, {"id": 10, "name": "traffic light"}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


def write_dataset(root, image_directories, files):
    for directory in image_directories.split():
        for stem in "ab":
            write_image(root / directory / f"{stem}.png", IMAGE)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def read_annotations(path):
    frames = [frame for item in open_recordings([path], boxes=True) for frame in item.frames()]
    return [
        frame.boxes(frame.decode()) if getattr(frame, "boxes", None) else None for frame in frames
    ]


LAYOUTS = {
    "csv": (".", {"boxes.csv": TABLE}),
    "csv of any name": (".", {"labels.csv": TABLE}),
    "csv with sizes and stems": (".", {"boxes.csv": SIZED_TABLE}),
    "spreadsheet": (
        ".",
        {"Boxes.csv": "\ufeffMy labels\r\n\r\n" + TABLE.replace(",", ";").replace("20;", "20,0;")},
    ),
    "roboflow csv": ("train", {"train/_annotations.csv": ROBOFLOW_TABLE}),
    "coco": ("train2017", {"annotations/instances_train.json": format_coco()}),
    "coco for larger images": (".", {"annotations.json": format_coco(scale=2)}),
    "coco with strings": (".", {"a.json": "\ufeff" + format_coco(bbox=["20", "25", "80", "50"])}),
    "coco with a polygon alone": (
        ".",
        {"a.json": format_coco(bbox=[], segmentation=[[20, 25, 100, 25, 100, 75]])},
    ),
    "label studio coco": ("images", {"result.json": format_coco("..\\media\\upload\\")}),
    "fiftyone coco": ("data", {"labels.json": format_coco()}),
    "roboflow coco": ("valid", {"valid/_annotations.coco.json": format_coco()}),
    "roboflow yolo": (
        "train/images",
        {"data.yaml": "names: {0: bus, 1: traffic-light}", "train/labels/a.txt": YOLO_ROWS},
    ),
    "fiftyone yolo": (
        "images/val",
        {"dataset.yaml": "nc: 2\nnames: [bus, light]", "labels/valid/a.txt": YOLO_ROWS},
    ),
    "cvat yolo": (
        "obj_train_data",
        {"obj.names": CLASS_LIST, "obj.data": "", "obj_train_data/a.txt": YOLO_ROWS},
    ),
    "labelimg yolo": (".", {"classes.txt": CLASS_LIST, "a.TXT": YOLO_ROWS}),
    "labelimg yolo apart": ("images", {"out/classes.txt": CLASS_LIST, "out/a.txt": YOLO_ROWS}),
    "yolo with a confidence and a track id": (
        ".",
        {"classes.txt": CLASS_LIST, "a.txt": "0 .3 .5 .4 .5 0.9\n1 .65 .125 .1 .25 0.8 1"},
    ),
    "labelimg voc": ("images", {"xml/a.xml": VOC_FILE, "xml/b.xml": "<annotation></annotation>"}),
    "cvat xml": ("images", {"annotations.xml": CVAT_FILE}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_open_recordings_reads_the_same_boxes_from_each_layout(layout, tmp_path):
    with collect_skipped_items() as report:
        labeled, empty = read_annotations(write_dataset(tmp_path, *LAYOUTS[layout]))
    assert [box.class_name for box in labeled.boxes] == [name for name, _ in EXPECTED_BOXES]
    corners = [box.corners for box in labeled.boxes]
    np.testing.assert_allclose(corners, [box for _, box in EXPECTED_BOXES])
    assert empty == ([], ["light", "vehicle"])
    assert not report.items
    (recording,) = pickle.loads(pickle.dumps(open_recordings([tmp_path], boxes=True)))
    assert next(recording.frames()).boxes(IMAGE) == labeled


def test_image_with_no_row_is_unlabeled(tmp_path):
    write_image(write_dataset(tmp_path, ".", {"boxes.csv": TABLE}) / "c.png", IMAGE)
    assert read_annotations(tmp_path)[2] is None


def test_subsets_with_repeated_file_names_keep_their_own_boxes(tmp_path):
    files = {
        "coco/annotations/instances_Train.json": format_coco(),
        "coco/annotations/instances_Validation.json": format_coco(image_id=1),
        "yolo/data.yaml": "names: [bus, light]",
        "yolo/labels/train/a.txt": YOLO_ROWS,
        "yolo/labels/val/b.txt": YOLO_ROWS,
    }
    directories = "coco/images/Train coco/images/Validation yolo/images/train yolo/images/val"
    annotations = read_annotations(write_dataset(tmp_path, directories, files))
    assert [len(annotation.boxes) for annotation in annotations] == [2, 0, 1, 1, 2, 0, 0, 2]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "names: [bus, light]", "labels/one/a.txt": YOLO_ROWS},
        {"obj.names": CLASS_LIST, "images/one/a.txt": YOLO_ROWS, "images/two/a.txt": ""},
        {
            "annotations/one.json": format_coco(),
            "annotations/two.json": json.dumps(json.loads(format_coco()) | {"annotations": []}),
        },
    ],
)
def test_split_with_no_boxes_is_unlabeled_and_reported(files, tmp_path):
    with collect_skipped_items() as report:
        annotations = read_annotations(write_dataset(tmp_path, "images/one images/two", files))
    assert [annotation is None for annotation in annotations] == [False, False, True, True]
    assert any("two" in item.name and item.item_count == 2 for item in report.items)


def test_coco_object_with_no_box_leaves_its_image_unlabeled(tmp_path):
    write_dataset(tmp_path, ".", {"a.json": format_coco(image_id=1, bbox=[])})
    assert [annotation is None for annotation in read_annotations(tmp_path)] == [False, True]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("boxes.csv", f"{HEADER}a.png,car,50,50,20,20", "line 2: x1 and y1 are"),
        ("boxes.csv", f"{HEADER}a.png,,1,1,2,2", "box with no label"),
        ("boxes.csv", f"{HEADER}a.png,dog,1,1,2,2", "no known class name among dog"),
        ("boxes.csv", "image;label;x0;y0;x1;y1\na.png;car;1.005;1;1.037;9", "thousands"),
        ("annotations.json", "[" * 200_000, r"annotations\.json is not valid COCO"),
        ("result.json", format_coco()[:-9], r"result\.json is not valid COCO"),
        ("result.json", format_coco(bbox=["left", 1, 2, 3]), r"annotations\.0\.bbox"),
        ("result.json", format_coco(category_id=4), r"annotations\.0: .* category_id 4"),
        ("result.json", format_coco(size=(200, 200)), "200x200 .* 200x100, another aspect ratio"),
        ("result.json", format_coco(scale=0.005, size=(200, 100)), "normalized"),
        ("a.txt", "0 100 50 20 20", r"a\.txt, line 1: .* not normalized"),
        ("a.txt", "3 0.5 0.5 0.1 0.1", "class 3 is not among the 1"),
        ("a.xml", VOC_FILE[:-5], "not valid XML"),
    ],
    ids=lambda value: value[:24],
)
def test_malformed_label_file_is_refused_with_its_cause(name, text, message, tmp_path):
    with pytest.raises(RuapError, match=message):
        read_annotations(write_dataset(tmp_path, ".", {"classes.txt": "car", name: text}))


def test_two_files_that_label_one_image_differently_are_refused(tmp_path):
    files = {"export.json": format_coco(), "corrected.json": format_coco(image_id=1)}
    with pytest.raises(RuapError, match="differently; keep one"):
        read_annotations(write_dataset(tmp_path, ".", files))


@pytest.mark.parametrize("name", ["classes.txt", "a.txt", "annotations.json", "boxes.csv"])
def test_oversized_label_file_is_refused_unread(name, tmp_path):
    write_dataset(tmp_path, ".", {"classes.txt": CLASS_LIST, "a.txt": YOLO_ROWS})
    with (tmp_path / name).open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(RuapError, match=f"{name}.*limit"):
        read_annotations(tmp_path)


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (1 / 640, "normalized"),
        (100 / 640, "percent"),
        (1 / 2, "top left"),
        (2 / 3, "top left"),
        (1.5, "lie outside"),
        (1, None),
    ],
)
def test_check_scale_refuses_boxes_for_another_size(scale, message, tmp_path):
    write_image(tmp_path / "a.png", np.zeros((360, 640, 3), np.uint8))
    centers = np.random.default_rng(0).uniform((20, 100), (620, 330), (60, 2))
    boxes = np.hstack([centers - 20, centers + 20]) * scale
    rows = [f"a.png,car,{','.join(map(str, box))}\n" for box in boxes.tolist()]
    (tmp_path / "boxes.csv").write_text(HEADER + "".join(rows))
    if message:
        with pytest.raises(RuapError, match=message):
            read_annotations(tmp_path)
    else:
        assert len(read_annotations(tmp_path)[0].boxes) == 60


@pytest.mark.parametrize(
    "expected",
    [
        {"trafficLight-Red": "red_light", "trafficLight-RedLeft": "crowd_red_light"},
        {"Red Light": "red_light", "redleft": "crowd_red_light", "red_yellow": "crowd_red_light"},
        {"TL_green": "green_light", "traffic light off": None, "signal_unknown": "crowd_light"},
        {"go": "green_light", "stop": "red_light", "stopLeft": "crowd_red_light"},
        {"stop": "stop_sign", "warning": None, "street light": None, "red sign": None},
        {"Pedestrians": "person", "Person_sitting": "crowd_person", "pedestrian crossing": None},
        {"crowd_person": "crowd_person", "red car": "crowd_vehicle", "bus stop": None},
    ],
)
def test_map_class_names_ignores_what_may_be_a_hazard(expected):
    assert map_class_names(expected.keys()) == expected


def test_pedestrian_table_reads_numeric_flags_and_checks_its_scale(tmp_path):
    write_video(tmp_path / "a.mp4", [IMAGE] * 3)
    table = tmp_path / "pedestrians.csv"
    rows = "a.mp4,0,90,20,110,80,0,1\na.mp4,1,90,20,110,80,2,TRUE\nTotal,1,,,,,,\n"
    table.write_text(CLIP_HEADER + rows)
    flags = [[box.may_be_hazard for box in item.boxes] for item in read_annotations(tmp_path)]
    assert flags == [[True], [False], []]
    for row, message in (
        ("270,60,330,240,0,1", "outside"),
        ("9,2,11,8,low,1", "line 2: occlusion"),
    ):
        table.write_text(f"{CLIP_HEADER}a.mp4,0,{row}")
        with pytest.raises(RuapError, match=message):
            read_annotations(tmp_path)
