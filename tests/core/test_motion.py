"""Planes, motion and aligned crops, checked on flights whose motion is known."""

import cv2
import numpy as np
import pytest
from skimage import data

from damenet.core import motion, views
from damenet.core.planes import from_planes, to_planes, unpack_luma
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.flights import fly
from damenet.mdur.metrics import psnr
from damenet.mdur.terrain import in_rows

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
    earlier, now = (to_planes(f) for f in benchmark_clip([EARLIER, NOW], task, "a"))
    error = np.hypot(*(motion.follow(now, earlier) - (11, -7)).T)
    assert np.median(error) < 0.8


@pytest.mark.parametrize("task", [(), ("snow",), ("rain",), ("noise",)])
def test_a_streams_history_is_placed_to_a_fraction_of_a_pixel(task):
    shift = np.array([[1, 0, 5.4], [0, 1, -2.7]])
    last_output = cv2.warpAffine(NOW, shift, NOW.shape[1::-1], None, cv2.INTER_CUBIC, 1)
    (now,) = benchmark_clip([NOW], task, "a")
    error = np.hypot(*(motion.follow(to_planes(now), to_planes(last_output)) - shift[:, 2]).T)
    assert np.median(error) < 0.25


@pytest.mark.parametrize("size_hw", [(32, 32), (64, 256), (128, 128)])
def test_a_blank_frame_has_no_motion(size_hw):
    planes = to_planes(np.full((*size_hw, 3), 90, np.uint8))
    assert np.array_equal(
        motion.follow(planes, planes), np.zeros((*np.divide(size_hw, 4).astype(int), 2))
    )


def test_a_small_orange_figure_keeps_its_colour_in_planes():
    frame = np.full((32, 32, 3), 120, np.uint8)
    frame[12:18, 14:16] = (20, 110, 250)
    blue, _, red = from_planes(to_planes(frame))[12:18, 14:16].mean((0, 1))
    assert red - blue > 0.9 * 230


@pytest.mark.parametrize("shift_px", [1, 2, 6, 10])
def test_rows_of_crops_are_matched_with_themselves(shift_px):
    field = to_frame(in_rows(to_floats(PHOTO), np.random.default_rng(shift_px)))
    now, earlier = field[shift_px:, shift_px:][:256, :384], field[:256, :384]
    pairs = views.changes(now, earlier, 64, 4).astype(int)
    assert np.abs(pairs[..., 0] - pairs[..., 1]).mean() < 1.5


@pytest.mark.parametrize("count", [1, 2, 12])
def test_a_flight_of_any_length_has_a_flow_for_each_frame(count):
    for seed in range(20):
        flight = fly(PHOTO, (32, 32), count, np.random.default_rng(seed))
        assert [len(part) for part in flight] == [count] * 3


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
