from contextlib import closing

import numpy as np
import pytest

from damenet import DamenetError, open_source
from damenet.evaluation.speed import delay
from damenet.evaluation.speed.loopback import Camera, number_of, numbered
from tests.core.fakes import scene
from tests.stream.rig import take


def test_a_frame_s_number_survives_a_tone_curve():
    for number in range(delay.LOOP_FRAMES):
        lifted = (255 * (numbered(scene(), number) / 255) ** 0.3).astype(np.uint8)
        assert number_of(lifted) == number


def test_an_rtsp_frame_comes_out_without_waiting_for_the_next():
    """The camera falls silent after frame 39. At so low a stated rate, no time-out draws it out."""
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 96, 3), np.uint8)
    with closing(Camera(noise)) as camera:
        assert len(camera._frames[-1]) > 2  # so its slices are sent in fragments
        camera._frames += [[]] * 10_000
        with open_source(camera.url, fps=0.01) as source:
            (last,) = take(source, 1, lambda capture: number_of(capture.frame) == 39)
    assert np.corrcoef(last.frame[16:, :, 1].ravel(), noise[39, 16:, :, 1].ravel())[0, 1] > 0.6


def test_each_frame_is_timed_from_the_camera_to_the_ground():
    run = delay.run_live(delay.pan(scene()), 1, ["--bypass"])
    assert 1 < len(run.sightings) <= len(run.telemetry)
    assert {line["mode"] for line in run.telemetry} == {"bypass"}
    assert all(each.delay_ms > 0 for each in run.sightings)
    assert min(e.delay_ms for e in run.sightings) >= min(t["latency_ms"] for t in run.telemetry)


def test_a_run_that_fails_gives_its_reason():
    with pytest.raises(DamenetError, match=r"gave out: .*strength"):
        delay.measure_delay(scene(), 1, ["--strength=7"])
