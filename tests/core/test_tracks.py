"""The tracker, behind a restorer that takes every bright thing for weather."""

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from damenet.core.planes import to_planes, unpack_luma
from damenet.core.tracks import keep_tracked, no_tracks
from damenet.mdur.clips import benchmark_clip
from damenet.train.models.edge import tracks as on_a_gpu

PHOTO = np.ascontiguousarray(data.chelsea()[..., ::-1] // 2)
COUNT, PAN_PX = 14, 3
GROUND = [PHOTO[:256, PAN_PX * index :][:, :384].copy() for index in range(COUNT)]
FLOW = np.full((64, 96, 2), (PAN_PX, 0), np.float32)


def with_figure(velocity_xy, size_wh=(4, 8)):
    frames = [frame.copy() for frame in GROUND]
    for index, frame in enumerate(frames):
        x, y = np.add((190, 120), np.subtract(velocity_xy, (PAN_PX, 0)) * (index - COUNT // 2))
        frame[y : y + size_wh[1], x : x + size_wh[0]] = 245
    return frames


def steps(frames, task, name="a"):
    for frame, ground in zip(benchmark_clip(frames, task, name), GROUND, strict=True):
        yield to_planes(frame), to_planes(ground)


def shown(frames, task, name="a"):
    tracks, lumas = no_tracks(to_planes(frames[0])), []
    for planes, output in steps(frames, task, name):
        planes, tracks = keep_tracked(planes, output, FLOW, tracks)
        lumas.append(unpack_luma(planes))
    return lumas


def added(frames):
    greys = ([cv2.cvtColor(x, cv2.COLOR_BGR2GRAY) for x in each] for each in (frames, GROUND))
    return np.subtract(*greys, dtype=float)


def kept(frames, task):
    signal = added(frames)[5:]
    left = added([cv2.cvtColor(x, cv2.COLOR_GRAY2BGR) for x in shown(frames, task)])[5:]
    return (left * signal).sum() / (signal**2).sum()


@pytest.mark.parametrize("task", [("snow",), ("rain",)])
@pytest.mark.parametrize("size_wh", [(4, 8), (5, 12)])
@pytest.mark.parametrize("velocity_xy", [(6, 0), (-9, 0), (6, -8)])
def test_a_fast_white_figure_is_put_back(velocity_xy, size_wh, task):
    assert kept(with_figure(velocity_xy, size_wh), task) > 0.8


@pytest.mark.parametrize("task", [("snow",), ("rain",)])
def test_a_crosshair_that_stays_put_is_put_back(task):
    frames = [frame.copy() for frame in GROUND]
    for frame in frames:
        cv2.drawMarker(frame, (191, 128), (255, 255, 255), cv2.MARKER_CROSS, 60)
    assert kept(frames, task) > 0.9


@pytest.mark.parametrize("name", "abcdef")
@pytest.mark.parametrize("task", [("snow",), ("rain",)])
def test_weather_is_not_put_back_however_slowly_it_falls(task, name):
    weather = added(list(benchmark_clip(GROUND, task, name)))
    left = added([cv2.cvtColor(x, cv2.COLOR_GRAY2BGR) for x in shown(GROUND, task, name)])
    assert (left**2).sum() < 0.02 * (weather**2).sum()


@pytest.mark.parametrize("task", [(), ("snow",), ("rain",)])
def test_the_gpus_form_puts_back_the_same(task):
    tracks = no_tracks(to_planes(GROUND[0]))
    state, differing, back = [torch.tensor(part)[None].float() for part in tracks], 0, 0
    for planes, output in steps(with_figure((7, 2)), task):
        quick, tracks = keep_tracked(planes, output, FLOW, tracks)
        pictures = (torch.tensor(x)[None].float() for x in (planes, output, FLOW))
        exact, *state = on_a_gpu.keep_tracked(*pictures, *state)
        differing += np.count_nonzero(exact[0].numpy() != quick)
        back += np.count_nonzero(quick != output)
    assert differing < 0.05 * back
