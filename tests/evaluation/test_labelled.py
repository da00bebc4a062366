import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from damenet.cli.main import main
from damenet.core.photos import find_photos
from damenet.evaluation.quality.labelled.classes import classes_by_label
from damenet.evaluation.quality.labelled.detector import Detection, Detector
from damenet.evaluation.quality.labelled.precision import ap50, match
from damenet.evaluation.quality.labelled.yolo import read_labels
from tests.mdur.pictures import save

A, B, C, NOWHERE = ((0.2 * index, 0, 0.2 * index + 0.1, 0.1) for index in range(4))
LINE = "1 0.5 0.5 0.25 0.25"
MIDDLE = (0.375, 0.375, 0.625, 0.625)


def cars(true, *detections):
    return match([("car", box) for box in true], [Detection("car", *each) for each in detections])


def points(*pictures):
    return ap50(pictures, np.ones((1, len(pictures)), int))[0]


def test_ap_is_as_worked_out_by_hand():
    # Right, wrong, wrong, right, right, of four: precisions of 1, then 2/4 raised to 3/5, and 3/5.
    first = cars([A, B], (0.9, A), (0.7, A), (0.6, B))
    second = cars([A, C], (0.8, NOWHERE), (0.3, C))
    assert points(first, second) == pytest.approx(100 * (1 + 3 / 5 + 3 / 5) / 4)
    assert (first.found, second.found) == ({0, 1}, set())
    person = match([("person", A)], [Detection("car", 0.1, A)])
    assert points(first, second, person) == pytest.approx(55 / 2)
    assert points(cars([A], (0.5, A)), cars([], (0.9, A))) == 50


@pytest.mark.parametrize(("shift", "expected"), [(0.03, 100), (0.04, 0)])  # 7/13 and 6/14
def test_a_detection_must_overlap_by_half(shift, expected):
    assert points(cars([A], (1, (shift, 0, 0.1 + shift, 0.1)))) == expected


BOXES = st.sampled_from([A, B, C])
PICTURE = st.tuples(st.sets(BOXES, min_size=1), st.lists(st.tuples(st.floats(0, 1), BOXES)))


@given(st.lists(st.tuples(PICTURE, st.integers(1, 3)), min_size=1, max_size=4))
def test_a_picture_drawn_twice_counts_as_two_pictures(drawn):
    pictures = [cars(true, *found) for (true, found), _ in drawn]
    copies = [count for _, count in drawn]
    repeated = [each for each, count in zip(pictures, copies, strict=True) for _ in range(count)]
    assert ap50(pictures, np.array([copies]))[0] == pytest.approx(points(*repeated))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))


def boxes(source, *classes):
    (labelled,), _ = read_labels(source, find_photos(source), classes)
    return labelled.boxes


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{LINE}\r\n\r\n",
        "1.0\t5e-1  .5 0.250000 0.25 ",
        f"{LINE} 0.93",
        f"# cars\n{LINE}\n{LINE}",
        "1 0.375 0.375 0.625 0.375 0.625 0.625 0.375 0.625",
    ],
)
def test_labels_are_read_as_tools_save_them(tmp_path, text):
    save(tmp_path / "a.b.jpg")
    write(tmp_path, {"a.b.txt": text})
    assert boxes(tmp_path) == [("vehicle", MIDDLE)]


@pytest.mark.parametrize(
    ("picture", "label", "names", "source"),
    [
        ("a.JPG", "a.TXT", {"classes.txt": "dog\r\nbus\r\n"}, "."),
        ("images/val/a.png", "labels/val/a.txt", {"data.yaml": "names: {1: bus}"}, "images/val"),
        ("valid/images/a.png", "valid/labels/a.txt", {"data.yaml": "names: [dog, bus]"}, "."),
        ("obj_train_data/a.png", "obj_train_data/a.txt", {"obj.names": "dog\nbus"}, "."),
    ],
)
def test_folders_are_read_as_tools_lay_them_out(tmp_path, picture, label, names, source):
    save(tmp_path / picture)
    write(tmp_path, {label: LINE, **names})
    assert boxes(tmp_path / source) == [("bus", MIDDLE)]
    assert boxes(tmp_path / source, "cat", "truck") == [("truck", MIDDLE)]


def test_a_sets_classes_take_the_detectors_labels():
    found = classes_by_label(["Pedestrian", "bus", "vehicle"], ["person", "car", "bus", "kite"])
    assert found == {"person": "person", "car": "vehicle", "bus": "bus"}


@pytest.fixture
def seen(monkeypatch):
    """The pictures given to a detector that sees a car in what is brighter than 100."""
    frames = []

    def detect(frame):
        frames.append(frame)
        x, y, width, height = cv2.boundingRect(np.uint8(frame.min(axis=2) > 100))
        corners = tuple(edge / 64 for edge in (x, y, x + width, y + height))
        return [Detection("car", 0.9, corners)] if width else []

    monkeypatch.setattr(
        "damenet.cli.evaluate.load_detector", lambda name: Detector(name, name, ["car"], detect)
    )
    return frames


def street(path, ground, car):
    picture = np.full((64, 64, 3), ground, np.uint8)
    picture[24:40, 24:40] = car
    save(path.with_suffix(".png"), picture)
    path.with_suffix(".txt").write_text(LINE)


@pytest.fixture
def labelled(tmp_path, backend, seen):
    def run(*options):
        folders = ["--labelled", str(tmp_path / "set"), "--output", str(tmp_path / "out")]
        assert main(["evaluate", *folders, *options]) == 0
        return json.loads((tmp_path / "out/scores.json").read_bytes())

    return run


def test_a_detector_is_scored_before_and_after(tmp_path, labelled):
    # Tripled, three dim cars appear, and a bright one is lost in its ground.
    for index, levels in enumerate([(10, 50), (11, 50), (12, 50), (50, 120)]):
        street(tmp_path / f"set/night/{index}", *levels)
    street(tmp_path / "set/day/a", 90, 200)
    scores = labelled()
    night = scores["sets"]["night"]
    assert list(night["ap50"]) == ["input", "restored", "clahe", "dark_channel", "gamma", "nlmeans"]
    assert (night["ap50"]["input"], night["ap50"]["restored"]) == (25, 75 * 3 / 4)
    assert (night["found"]["restored"], night["lost"]["restored"]) == (3, 1)
    gain, best = night["gains"]["restored"], night["best_filter"]
    assert gain["low"] < 0 < gain["value"] < gain["high"] == 100
    assert night["ap50"][best] == max(list(night["ap50"].values())[2:])
    assert night["leads"][best]["value"] == night["ap50"]["restored"] - night["ap50"][best]
    assert scores["mean"]["gains"]["restored"]["value"] == gain["value"] / 2
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert page.index("night/3.png") < page.index("Where most was found") < page.index("night/0")


def test_the_interval_is_paired(tmp_path, labelled, backend):
    backend.scores = {}
    for index in range(6):
        street(tmp_path / f"set/{index}", 10, 50 + 30 * index)
    assert labelled("--no-classical")["mean"]["gains"] == {
        "restored": {"value": 0, "low": 0, "high": 0}
    }


def test_only_new_pictures_cost_a_detection(tmp_path, labelled, seen, backend):
    street(tmp_path / "set/a", 10, 50)
    first = labelled("--filters=gamma")
    assert labelled("--filters=gamma") == first and len(seen) == 3
    backend.gain = 2.5
    labelled("--filters=gamma")
    assert len(seen) == 4
    labelled("--filters=gamma", "--detector=other")
    assert len(seen) == 7


def test_added_weather_gives_the_share_won_back(tmp_path, labelled, backend, monkeypatch):
    monkeypatch.setattr(
        "damenet.evaluation.quality.labelled.scoring.benchmark_frame",
        lambda frame, task, *_: frame // 4 if task else frame,
    )
    for index, car in enumerate((120, 200, 210, 220)):  # 120 comes back as 90, which is too dim
        street(tmp_path / f"set/{index}", 70, car)
    sets = labelled("--tasks=low,clean", "--no-classical")["sets"]
    assert sets["low_light"]["ap50"] == {"clean": 100, "input": 0, "restored": 75}
    assert sets["low_light"]["won_back"]["restored"]["value"] == 0.75
    assert sets["clean"]["won_back"] == {}


def test_what_is_left_out_is_named(tmp_path, labelled, capsys):
    street(tmp_path / "set/a", 10, 50)
    save(tmp_path / "set/bare.png", np.zeros((64, 64, 3), np.uint8))
    save(tmp_path / "set/sky/b.png")
    write(tmp_path / "set", {"a.txt": f"{LINE}\n0 0.1 0.1 0.1 0.1"})
    assert labelled("--no-classical")["mean"]["pictures"] == 2
    printed = capsys.readouterr().out
    for note in ("0 is person, 1 is vehicle", "left out: person", "left out: sky", "nothing: 2"):
        assert note in printed


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no labels"),
        ({"a.txt": f"{LINE}\n1 32 32 16 16"}, "a.txt, line 2: expected shares"),
        ({"a.txt": "1 nan 0.5 0.1 0.1"}, "line 1: expected shares"),
        ({"a.txt": "684,8,273,116,0,0,0,0"}, "expected 'class x y width height'"),
        ({"a.txt": "1 0,5 0,5 0,25 0,25"}, "'0,5'"),
        ({"a.txt": "2 0.5 0.5 0.25 0.25"}, "class 2 has no name"),
        ({"a.txt": "\udcff\udcfe1"}, "not UTF-8"),
        ({"a.txt": "1" * 10_000_001}, "limit of 10 MB"),
        ({"a.txt": LINE, "data.yaml": "nc: 2"}, "data.yaml has no list of class names"),
        ({"a.txt": LINE, "classes.txt": "weed\ncrop"}, "no box of a class"),
    ],
)
def test_bad_labels_get_one_line_before_any_work(tmp_path, backend, seen, refusal, files, message):
    save(tmp_path / "a.png")
    write(tmp_path, files)
    assert message in refusal("evaluate", "--labelled", tmp_path)
    assert not seen and not backend.calls
