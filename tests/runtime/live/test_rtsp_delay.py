from contextlib import closing

import numpy as np

from damenet import open_source
from tests.runtime.live.rtsp_camera import Camera, number_of
from tests.runtime.rig import take


def test_an_rtsp_frame_comes_out_without_waiting_for_the_next():
    """The camera falls silent after frame 39. At so low a stated rate, no time-out draws it out."""
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 96, 3), np.uint8)
    with closing(Camera(noise)) as camera:
        assert len(camera._frames[-1]) > 2  # so its slices are sent in fragments
        camera._frames += [[]] * 10_000
        with open_source(camera.url, fps=0.01) as source:
            (last,) = take(source, 1, lambda capture: number_of(capture.frame) == 39)
    assert np.corrcoef(last.frame[16:, :, 1].ravel(), noise[39, 16:, :, 1].ravel())[0, 1] > 0.6
