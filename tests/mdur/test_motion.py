"""Planes, motion and aligned crops, checked on flights whose motion is known."""

import cv2
import numpy as np
import pytest
from skimage import data

from damenet.core import motion, views
from damenet.core.planes import from_planes, to_planes, unpack_luma
from damenet.mdur.camera import to_frame
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.flights import fly
from damenet.mdur.metrics import psnr

PHOTO = np.ascontiguousarray(data.chelsea()[..., ::-1])
NOW, EARLIER = PHOTO[20:276, 30:414], PHOTO[27:283, 19:403]


def test_planes_keep_luma_exactly_and_colour_nearly():
    planes = to_planes(NOW)
    grey = cv2.cvtColor(NOW, cv2.COLOR_BGR2GRAY)
    assert np.array_equal(planes[1], grey[::2, 1::2])
    assert np.array_equal(unpack_luma(planes), grey)
    assert np.abs(from_planes(planes) - NOW.astype(int)).mean() < 1.5


@pytest.mark.parametrize("task", [(), ("snow",), ("rain",), ("noise",)])
def test_the_flow_follows_the_ground_whatever_the_weather(task):
    earlier, now = (motion.guide(to_planes(f)) for f in benchmark_clip([EARLIER, NOW], task, "a"))
    error = np.hypot(*(motion.find_flow(now, earlier) - (11, -7)).T)
    assert np.median(error) < 0.8


def test_moved_planes_lie_on_the_new_frame():
    flow = np.full((64, 96, 2), (11, -7), np.float32)
    output, seen = motion.moved(to_planes(EARLIER), to_planes(EARLIER), flow)
    inside = np.s_[:, 8:, :-8]
    assert np.array_equal(seen[inside], to_planes(NOW)[:4][inside])
    assert (
        np.abs(output[inside] - to_planes(NOW)[inside].astype(int)).mean() < 0.3
    )  # chroma moves by half pixels


def test_a_crop_finds_its_ground_in_the_frame_before():
    pairs = views.changes(NOW, EARLIER, 48, 4).astype(int)
    assert pairs.shape == (4, 48, 48, 2)
    assert np.abs(pairs[..., 0] - pairs[..., 1]).mean() < 1


def test_a_frame_smaller_than_a_crop_has_changes_too():
    assert views.changes(NOW[:1, :3], EARLIER[:1, :3], 64, 12).shape == (12, 64, 64, 2)


def test_a_flights_flow_moves_each_frame_onto_the_next():
    gains = []
    for seed in range(12):
        flight = fly(PHOTO, (64, 64), 3, np.random.default_rng(seed), 8)
        earlier, now = (to_frame(x) for x in flight.frames[1:])
        planes = to_planes(earlier)
        placed = from_planes(motion.moved(planes, planes, flight.flows[2])[0])
        inside = np.s_[10:-10, 10:-10]
        gains.append(
            min(psnr(placed[inside], now[inside]), 50) - min(psnr(earlier[inside], now[inside]), 50)
        )
    assert np.mean(gains) > 3
