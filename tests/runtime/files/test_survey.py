import itertools
import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from damenet import DamenetError, Restorer
from damenet.runtime.files import survey as surveys
from damenet.runtime.files.outputs import Rule
from damenet.runtime.files.photos.photo import restore_photo
from damenet.runtime.files.survey import RECORD_NAME, flattened
from damenet.runtime.stills import restore_photos
from tests.runtime.fakes import FakeBackend, scene

STEP_PX = 48


@pytest.fixture
def backend():
    """It names haze in the brighter photos only, and gives each photo a gain of its own."""
    return FakeBackend(
        lambda thumbnail: {"haze": float(thumbnail.mean() > 95)},
        gain=lambda thumbnail: 70 / thumbnail.mean(),
    )


@pytest.fixture
def restorer(backend):
    with Restorer(backend=backend) as restorer:
        yield restorer


def plan_survey(restorer, paths, folder, resume=False):
    return surveys.plan_survey(restorer, paths, folder, Rule(), resume)


def flown(folder, count=5):
    """Photos that overlap by half, over ground that gets brighter."""
    ground = scene(0, (64, STEP_PX * (count + 1)), 40, 80)
    ground = ground + np.linspace(0, 100, ground.shape[1]).astype(np.uint8)[:, None]
    folder.mkdir()
    paths = [folder / f"{index:03}.png" for index in range(count)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), ground[:, index * STEP_PX : (index + 2) * STEP_PX])
    return paths


def largest_step(folder):
    photos = [cv2.imread(str(path)) for path in sorted(folder.glob("*.png"))]
    return max(
        cv2.absdiff(left[:, STEP_PX:], right[:, :STEP_PX]).max()
        for left, right in itertools.pairwise(photos)
    )


def marks(folder):
    found = []
    for path in sorted(folder.glob("*.png")):
        with Image.open(path) as image:
            found.append(image.info.get("ProcessingSoftware"))
    return found


def test_neighbours_agree_and_carry_the_same_tag(restorer, tmp_path):
    flown(tmp_path / "in")
    restore_photos(restorer, tmp_path / "in", tmp_path / "alone")
    assert restore_photos(restorer, tmp_path / "in", tmp_path / "out", as_survey=True) == []
    assert largest_step(tmp_path / "alone") > 20 and None in marks(tmp_path / "alone")
    assert largest_step(tmp_path / "out") <= 1
    (mark,) = set(marks(tmp_path / "out"))
    assert ": haze (survey " in mark


@pytest.mark.parametrize(
    ("usual", "odd", "how"),
    [
        ((10, 40), (60, 180), "brighter"),
        ((60, 180), (10, 40), "darker"),
        ((130, 170), (5, 200), "clearer"),
    ],
)
def test_a_photo_that_plainly_differs_is_judged_alone(
    restorer, backend, tmp_path, caplog, usual, odd, how
):
    backend.gain = lambda thumbnail: 1 + 20 / thumbnail.mean()
    backend.scores = lambda seen: {"low_light": seen.mean() < 50, "haze": seen.min() > 100}
    (tmp_path / "in").mkdir()
    for seed in range(3):
        cv2.imwrite(str(tmp_path / f"in/{seed}.png"), scene(seed, (64, 96), *usual))
    restore_photos(restorer, tmp_path / "in", tmp_path / "without", as_survey=True)
    cv2.imwrite(str(tmp_path / "in/1b.png"), scene(9, (64, 96), *odd))
    restore_photos(restorer, tmp_path / "in/1b.png", tmp_path / "alone")
    restore_photos(restorer, tmp_path / "in", tmp_path / "out", as_survey=True)
    (note,) = caplog.messages
    assert f"1b.png is judged alone: it is far {how}" in note
    for path in (tmp_path / "alone/1b.png", tmp_path / "without/1.png"):
        same = (cv2.imread(str(each)) for each in (path, tmp_path / "out" / path.name))
        np.testing.assert_array_equal(*same)


def test_another_flights_survey_is_neither_replaced_nor_resumed(restorer, tmp_path):
    paths, folder = flown(tmp_path / "in"), tmp_path / "out"
    plan_survey(restorer, paths[:2], folder)
    for resume in (False, True):
        with pytest.raises(DamenetError, match=f"{RECORD_NAME} would be lost"):
            plan_survey(restorer, paths[2:], folder, resume)


def test_a_factor_that_few_photos_have_is_left_in_all(restorer, backend, tmp_path):
    backend.scores = lambda thumbnail: {"haze": float(thumbnail.mean() > 130)}
    paths = flown(tmp_path / "in")
    assert restorer.restore(cv2.imread(str(paths[-1]))).active == ("haze",)
    restore_photos(restorer, tmp_path / "in", tmp_path / "out", as_survey=True)
    assert all((tmp_path / "out" / p.name).read_bytes() == p.read_bytes() for p in paths)


@pytest.mark.parametrize(("shape", "first_map"), [((1, 7, 8, 8), 0), ((1, 5, 16, 64), 4)])
def test_only_the_part_of_a_curve_that_depends_on_place_is_flattened(shape, first_map):
    tone = np.random.default_rng(0).random(shape, np.float32)
    flat = flattened(tone)
    np.testing.assert_array_equal(flat[:, :first_map], tone[:, :first_map])
    assert not np.ptp(flat[:, first_map:], axis=(2, 3)).any()
    np.testing.assert_allclose(flat.mean(axis=(2, 3)), tone.mean(axis=(2, 3)), rtol=1e-5)


def test_a_resumed_survey_keeps_its_decision_though_the_photos_changed(restorer, tmp_path):
    paths, folder = flown(tmp_path / "in"), tmp_path / "out"
    begun = plan_survey(restorer, paths, folder)
    resumed = plan_survey(restorer, paths[:1], folder, resume=True)
    first, second = (restore_photo(restorer, paths[0], paths[0], s, id) for s in (begun, resumed))
    assert first == second
    assert resumed.decision.mask.any()
    assert not plan_survey(restorer, paths[:1], folder).decision.mask.any()


def test_a_survey_is_not_resumed_with_other_controls_or_a_damaged_record(restorer, tmp_path):
    paths, folder = flown(tmp_path / "in"), tmp_path / "out"
    plan_survey(restorer, paths, folder)
    restorer.strength = 0.5
    with pytest.raises(DamenetError, match="other controls"):
        plan_survey(restorer, paths, folder, resume=True)
    (folder / RECORD_NAME).write_text("{")
    with pytest.raises(DamenetError, match="is damaged"):
        plan_survey(restorer, paths, folder, resume=True)


def test_thermal_and_damaged_pictures_have_no_vote(restorer, tmp_path, monkeypatch):
    monkeypatch.setattr(surveys, "MAX_JUDGED", 5)
    paths = flown(tmp_path / "in")
    others = [path.with_suffix(".a.tif") for path in paths]
    for path in others:
        tifffile.imwrite(path, np.zeros((64, 64), np.float32))
    others[0].write_bytes(b"damaged")
    mixed, plain = (plan_survey(restorer, some, tmp_path) for some in (paths + others, paths))
    assert mixed.name == plain.name
    assert plan_survey(restorer, others, None) is None


def test_judging_takes_no_more_work_or_memory_for_more_photos(restorer, backend, tmp_path):
    paths, peaks = flown(tmp_path / "in"), []
    for repeats in (10, 100):
        backend.calls.clear()
        tracemalloc.start()
        plan_survey(restorer, paths * repeats, tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert backend.calls["perceiver"] == 2 * surveys.MAX_JUDGED
    assert peaks[1] < 1.2 * peaks[0]


def test_the_shipped_models_curve_is_the_same_all_over_a_photo(tmp_path):
    flown(tmp_path / "in", count=3)
    with Restorer(backend="onnxruntime") as restorer:
        restorer.factors = dict.fromkeys(restorer.factors, "off") | {"haze": "on"}
        assert restore_photos(restorer, tmp_path / "in", tmp_path / "out", as_survey=True) == []
    assert all(marks(tmp_path / "out")) and largest_step(tmp_path / "out") <= 3
