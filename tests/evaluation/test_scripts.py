import numpy as np
import pytest

from damenet import DamenetError, Restorer
from damenet.core.photos import find_photos
from damenet.runtime.capture import Capture
from scripts.detector_agreement import Detection, count_matches, measure
from scripts.steadiness import steadily_degraded, stream_pass
from tests.core.fakes import FakeBackend
from tests.mdur.pictures import save

CAR = Detection("vehicle", (0, 0, 10, 10))


def grey(level):
    return np.full((128, 128, 3), level, np.uint8)


@pytest.mark.parametrize(
    ("found", "matches"),
    [
        ([CAR, CAR], 1),
        ([Detection("vehicle", (3, 0, 13, 10))], 1),  # 70 / 130
        ([Detection("vehicle", (4, 0, 14, 10))], 0),  # 60 / 140
        ([Detection("vehicle", (20, 20, 30, 30))], 0),
        ([Detection("person", CAR.box_xyxy)], 0),
    ],
)
def test_a_detection_comes_back_once_with_its_kind_and_half_its_area(found, matches):
    assert count_matches([CAR], found) == count_matches(found, [CAR]) == matches


def test_agreement_counts_only_frames_with_something_to_find(tmp_path):
    save(tmp_path / "car.png", grey(150))
    save(tmp_path / "field.png", grey(50))

    def detect(frame):
        return [CAR] if frame.mean() > 100 else []

    with Restorer(backend=FakeBackend(gain=6)) as restorer:
        found = measure(detect, "fake", restorer, find_photos(tmp_path), [("low_light",)])
        with pytest.raises(DamenetError, match="found no cars or people"):
            measure(detect, "fake", restorer, find_photos(tmp_path / "field.png"), [])
    assert (found.frames_read, found.frames_used, found.clean_detections) == (2, 1, 1)
    counts = {"degraded": 0, "degraded_extra": 0, "restored": 1, "restored_extra": 0}
    assert found.tasks == {"low_light": counts}


@pytest.mark.parametrize("factor", ["haze", "low_light", "over_exposure"])
def test_steady_light_and_haze_are_the_same_in_every_frame(factor):
    first, later = (steadily_degraded(grey(100), (factor,), 0, index) for index in (0, 7))
    assert np.array_equal(first, later)
    assert not np.array_equal(first, grey(100))


@pytest.mark.parametrize("factor", ["rain", "snow", "noise"])
def test_steady_weather_and_grain_move_but_keep_their_strength(factor):
    frame = np.full((512, 512, 3), 100, np.uint8)
    first, later = (steadily_degraded(frame, (factor,), 0, index) for index in (0, 7))
    assert not np.array_equal(first, later)
    assert first.std() == pytest.approx(later.std(), rel=0.08)


def test_jumps_are_measured_against_the_clean_clips():
    clip = [Capture(grey(level), index, index / 30) for index, level in enumerate((100, 100, 102))]
    with Restorer(backend=FakeBackend(scores={})) as restorer:
        alone = stream_pass(restorer, clip, (), 0)
    with Restorer(backend=FakeBackend(gain=2)) as restorer:
        doubled = stream_pass(restorer, clip, (), 0)
    two_levels = 2 * 219 / 255
    assert (alone.untouched, alone.harmless, alone.largest_excess) == (1, 1, 0)
    assert (doubled.untouched, doubled.harmless, doubled.mask_changes) == (0, 0, 0)
    assert doubled.clean_jumps.largest == pytest.approx(two_levels)
    assert doubled.output_jumps.mean == pytest.approx(two_levels)
    assert doubled.largest_excess == pytest.approx(two_levels)
