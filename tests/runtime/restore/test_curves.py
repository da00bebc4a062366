"""The OpenCV twins of the tone graph, on frames large enough to be cut into strips."""

import cv2
import numpy as np
import pytest

from damenet.core import curve
from damenet.core.threads import share_out
from damenet.runtime.restore.curves import apply_power_curve
from tests.runtime.fakes import scene


@pytest.mark.parametrize("size_hw", [(1, 1), (4, 1), (7, 5), (601, 803)])
def test_the_power_curve_is_its_formula(size_hw):
    rng, frame = np.random.default_rng(0), scene(size_hw=size_hw, low=0, high=255)
    gain, offset = rng.uniform(0.5, 2, (8, 8, 3)), rng.uniform(-0.3, 0.1, (8, 8, 3))
    tone = np.dstack([gain, offset, np.full((8, 8), 0.7)]).transpose(2, 0, 1)[None]
    gain, offset = (cv2.resize(grid, size_hw[::-1]) for grid in (gain, offset))
    exact = np.clip(255 * (gain * (frame / 255 + 0.004) ** 0.7 + offset), 0, 255)
    assert np.abs(apply_power_curve(frame, np.float32(tone)) - exact).max() < 0.6


def test_the_table_curve_is_the_same_in_strips_as_whole(monkeypatch):
    frame = scene(size_hw=(601, 803))
    tone = np.random.default_rng(0).random(curve.TABLE_SHAPE, np.float32)
    in_strips = curve.apply_table(frame, tone)
    monkeypatch.setattr(curve, "_STRIP_PX", frame.size)
    np.testing.assert_array_equal(in_strips, curve.apply_table(frame, tone))


def test_the_limit_on_colour_is_skipped_only_where_it_changes_nothing(monkeypatch):
    rng, tone = np.random.default_rng(0), np.zeros(curve.TABLE_SHAPE, np.float32)
    limited = 0
    for colour in rng.integers(0, 256, (300, 3)):
        frame = np.full((2, 5, 3), colour, np.uint8)
        gain, above_luma = rng.uniform(1, 3.4), colour.max() - colour @ (0.114, 0.587, 0.299)
        tone[0], tone[1] = curve.TOP - (gain * above_luma + rng.uniform(-8, 8)) / 255, gain
        pictures = [curve.apply_table(frame, tone)]
        for answer in (True, False):
            with monkeypatch.context() as patch:
                patch.setattr(curve, "_may_pass_top", lambda *_, answer=answer: answer)
                pictures.append(curve.apply_table(frame, tone))
        np.testing.assert_array_equal(pictures[0], pictures[1])
        limited += not np.array_equal(pictures[1], pictures[2])
    assert 50 < limited < 250


def test_each_job_is_done_once_and_a_failure_is_not_lost(monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 3)
    done = []
    share_out(done.append, range(50))
    assert sorted(done) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        share_out(lambda job: 1 / (job - 30), range(50))
