import itertools

import cv2
import numpy as np
import pytest

from damenet.runtime.app.demo.flight import SHIPPED_PHOTO, DemoSource
from damenet.runtime.live.outputs.overlay import overlay, side_by_side
from damenet.runtime.restorer import Restorer
from tests.runtime.fakes import scene
from tests.runtime.rig import read_video


def test_the_demo_writes_input_and_output_side_by_side(stream, tmp_path):
    assert stream("--demo", "--max-frames", 2, "--telemetry", "t.jsonl").code == 0
    frame = read_video(tmp_path / "demo.mp4")[0][0]
    assert frame.shape[1] == 1024
    assert frame[60:360, 512:].mean() > 1.1 * frame[60:360, :512].mean()


def test_the_camera_moves_and_the_weather_changes():
    frames = [capture.frame for capture in DemoSource(SHIPPED_PHOTO, (96, 64), 2)]
    assert len(frames) == 32
    clear, haze, night, glare = (frames[index] for index in (2, 6, 18, 26))
    assert not np.array_equal(frames[0], clear)
    assert haze.std() < 0.7 * clear.std()
    assert night.mean() < 0.5 * clear.mean() < 0.5 * glare.mean()


@pytest.mark.parametrize("size_hw", [(64, 64), (70, 3000), (2000, 90)])
def test_a_photo_of_any_shape_will_do(tmp_path, size_hw):
    cv2.imwrite(str(tmp_path / "own.png"), scene(size_hw=size_hw))
    source = DemoSource(tmp_path / "own.png", (96, 64), 1)
    assert {capture.frame.shape for capture in source} == {(64, 96, 3)}


@pytest.mark.parametrize("size_hw", [(1, 1), (5, 7), (3, 700), (481, 641), (400, 9)])
def test_views_take_any_size_and_leave_the_result_alone(backend, size_hw):
    result = Restorer(backend=backend).restore(scene(size_hw=size_hw))
    before = result.frame.copy()
    assert overlay(result).shape == before.shape
    assert [side % 2 for side in side_by_side(result).shape[:2]] == [0, 0]
    assert np.array_equal(result.frame, before)


def test_a_bar_is_as_long_as_its_score(backend):
    def lit_pixels(score):
        backend.scores = {"haze": score}
        panel = side_by_side(Restorer(backend=backend).restore(scene(size_hw=(64, 512))))[64:]
        return (panel[39] == (190, 214, 52)).all(axis=1).sum()

    assert lit_pixels(0.7) / lit_pixels(1.0) == pytest.approx(0.7, abs=0.05)


def test_the_flakes_move_on_while_the_figure_stays_in_sight():
    source = DemoSource(SHIPPED_PHOTO, (192, 144), 4)
    captures = list(itertools.islice(source, 28))
    flakes = []
    for capture in captures[26:28]:  # in the snow
        x, y = source.walker_xy(capture.index)
        assert capture.frame[y - 2 : y + 2, x - 1 : x + 1].min() > 230
        white = capture.frame.min(axis=2) > 200
        flakes.append(white[y - 30 : y + 15, x - 50 : x + 50])
    assert (flakes[0] & ~flakes[1]).sum() > 0.3 * flakes[0].sum() > 0


@pytest.mark.parametrize("size_wh", [(1, 1), (3, 200), (200, 3)])
def test_the_demo_takes_any_size(size_wh):
    assert {c.frame.shape for c in DemoSource(SHIPPED_PHOTO, size_wh, 0.5)} == {(*size_wh[::-1], 3)}
