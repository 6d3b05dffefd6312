import pytest
from support.files import make_camera_messages, render_drive, write_bag, write_image

from ruap_ros import RuapError
from ruap_ros.core.skip_report import collect_skipped_items
from ruap_ros.sources.datasets.catalog import open_recordings
from ruap_ros.sources.datasets.csv_table import parse_number, read_table

IMAGE = render_drive(1)[0]


@pytest.fixture
def directory(tmp_path):
    for name in ("a.png", "b.png"):
        write_image(tmp_path / name, IMAGE)
    return tmp_path


def open_table(directory, text, name="study.csv"):
    (directory / name).write_bytes(text.encode())
    return list(open_recordings([directory / name])[0].frames())


def read_fixations(directory, text):
    return (open_table(directory, text)[0].gaze(IMAGE).points * (160, 96)).round(3).tolist()


def test_tables_of_one_directory_merge_and_hide_no_other_file(directory):
    (directory / "Fixations.CSV").write_text("image,x,y\na.png,5,5")
    (directory / "labels.csv").write_text("image,actions,reasons\na.png,stop,\nb.png,forward,")
    (directory / "boxes.csv").write_text("image,label,x0,y0,x1,y1\nb.png,car,5,5,50,50")
    write_bag(directory / "drive.bag", {"/image": make_camera_messages([IMAGE] * 2)})
    write_image(directory / "more/c.png", IMAGE)
    labeled, *others = open_recordings([directory], boxes=True)
    truth = [(bool(item.gaze), item.labels["stop"], bool(item.boxes)) for item in labeled.frames()]
    assert truth == [(True, True, False), (False, False, True)]
    assert [recording.length for recording in others] == [2, 1]


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y,interactions\na.png,40.5,24,2\n",
        '\ufeff"Image","X","Y"\r\n"a.png", 40.5 ,24\r\n,,\r\n',
        "My study\n\ny;image;x;\n24;a.png;40,500;\n",
        "image\tx\ty\n.\\a.png\t4.05e1\t24",
        "image,x,y,Image Width,Image Height\na.png,81,48,320,192",
    ],
)
def test_fixation_table_reads_as_people_save_it(directory, text):
    assert read_fixations(directory, text) == [[40.5, 24]]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1.005;15,5", [1005, 15.5]),
        ("1.005;15.5", [1.005, 15.5]),
        ("1.005,5;8,125", [1005.5, 8.125]),
        ("1 005;1,005.5", [1005, 1005.5]),
    ],
)
def test_read_table_uses_the_decimal_mark_of_the_whole_table(tmp_path, row, expected):
    (tmp_path / "a.csv").write_text(f"x;y\n{row}")
    ((location, cells),) = read_table(tmp_path / "a.csv", ["x", "y"])
    assert [parse_number(cell, location) for cell in cells] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,x,y\na.png,left,24", "line 2: 'left'"),
        ('image,x,y\na.png,"1,024",24', "line 2: '1,024'"),
        ("image,x,y\na.png,40,5,24", "more cells"),
        ("image,col,row\na.png,1,2", "header"),
        ("image,actions,reasons\na.png,stop,red_lihgt", "unknown label 'red_lihgt'"),
        ("image,actions,reasons\na.png,100,", "spreadsheet"),
        ("image,actions,reasons\na.png,,", "labels no image"),
    ],
)
def test_ambiguous_table_is_refused_with_its_cause(directory, text, message):
    with pytest.raises(RuapError, match=message):
        open_table(directory, text)


def test_total_rows_and_outside_fixations_are_skipped_and_counted(directory):
    with collect_skipped_items() as report:
        points = read_fixations(directory, "image,x,y\na.png,5,6\na.png,161,6\nTotal,166,12")
    assert points == [[5, 6]]
    assert {cause: entry["count"] for cause, entry in report.summarize_items().items()} == {
        "table rows that name no image": 1,
        "fixations outside their image": 1,
    }


@pytest.mark.parametrize(
    ("scale", "message"), [(12, "7 of 8 fixations lie outside"), (1 / 160, "normalized")]
)
def test_fixations_at_another_scale_are_refused(directory, scale, message):
    rows = [f"a.png,{10 * index * scale},{5 * index * scale}" for index in range(1, 9)]
    with pytest.raises(RuapError, match=message):
        open_table(directory, "\n".join(["image,x,y", *rows]))


def test_label_names_equal_label_flags_and_unused_labels_stay_unknown(directory):
    rows = f'a.png,Stop; left,"red_light, car_ahead"\nb.png,0110,{"000100010":0<21}\n'
    first, second = open_table(directory, f"image,actions,reasons\n{rows}")
    positives = dict.fromkeys(["stop", "left", "red_light", "car_ahead"], True)
    assert first.labels == second.labels == positives | {"right": False}
