import numpy as np
import pytest

from damenet import Restorer
from damenet.runtime.capture import Capture
from scripts import camera_grain
from scripts.steadiness import steadily_degraded, stream_pass
from tests.runtime.fakes import FakeBackend, pan
from tests.runtime.rig import write_video


def grey(level):
    return np.full((128, 128, 3), level, np.uint8)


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


def test_a_cameras_grain_is_scored_at_two_strengths_beside_nlmeans(tmp_path, capsys):
    write_video(tmp_path / "flight.mp4", pan(16))
    camera_grain.main([str(tmp_path)])
    strong, faint = (line.split() for line in capsys.readouterr().out.splitlines()[-2:])
    assert (strong[0], faint[0]) == ("strong", "faint")
    assert float(strong[1]) < float(faint[1]) - 3
    assert float(strong[2]) > 0 and float(strong[4]) > 0


def test_jumps_are_measured_against_the_clean_clips(monkeypatch):
    monkeypatch.setattr("damenet.runtime.model.is_scene", lambda *_: True)  # the frames are flat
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
