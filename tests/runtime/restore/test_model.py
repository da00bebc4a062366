import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet import DamenetError, Restorer
from damenet.bundle.manifest import SizeRule
from damenet.core.picture import Picture
from damenet.core.yuv import Coding
from damenet.mdur.tasks import task_mask
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.model import Model
from damenet.runtime.restore.letterbox import NO_BARS, Bars, find_bars
from damenet.runtime.restore.margins import find_margin
from damenet.runtime.restore.tiling import map_tiles, tile_size
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import FakeBackend, scene

ANY_SIZE = SizeRule(multiple=32, minimum=64)


def noise(size_hw):
    return np.random.default_rng(0).integers(30, 120, (*size_hw, 3), np.uint8)


def dark_when_dim(thumbnail):
    return {"low_light": float(thumbnail.mean() < 100)}


def boxed(picture, bars, level=0):
    return cv2.copyMakeBorder(picture, *bars, cv2.BORDER_CONSTANT, value=(level,) * 3)


@pytest.fixture(scope="module")
def shipped():
    with OnnxRuntimeBackend(SHIPPED_BUNDLE) as backend:
        yield Model(backend)


@pytest.mark.parametrize("size_hw", [(1, 1), (5, 7), (498, 613), (1920, 1080), (1080, 1920)])
def test_a_frame_up_to_1080p_goes_through_whole_and_comes_out_unshifted(size_hw):
    backend, frame = FakeBackend(gain=2), noise(size_hw)
    with Restorer(backend=backend) as restorer:
        np.testing.assert_array_equal(restorer.restore(frame).frame, frame * 2)
    assert backend.calls["restorer"] == 1


@pytest.mark.parametrize("size_hw", [(1, 1), (5, 7), (1, 200), (98, 113)])
def test_the_shipped_model_takes_odd_sizes(shipped, size_hw):
    frame = noise(size_hw)
    assert shipped.restore(frame, shipped.perceive(frame), np.ones(8)).shape == frame.shape


@settings(max_examples=60)
@given(st.tuples(st.integers(1, 300), st.integers(1, 300)), st.tuples(*[st.integers(2, 12)] * 2))
def test_tiles_cover_any_size_exactly_and_know_where_they_are(size_hw, sixteenths):
    picture, fixed_hw = noise(size_hw), (16 * sixteenths[0], 16 * sixteenths[1])

    def invert(tile):
        top, left, bottom, right = np.rint(np.multiply(tile.window, size_hw * 2)).astype(int)
        assert (bottom - top, right - left) == fixed_hw == tile.picture.size_hw
        assert top % 8 == left % 8 == 0
        part = picture[top:bottom, left:right]
        assert (tile.picture.bgr[: part.shape[0], : part.shape[1]] == part).all()
        return Picture(255 - tile.picture.bgr)

    rule = SizeRule(multiple=16, minimum=16, fixed_hw=fixed_hw)
    np.testing.assert_array_equal(map_tiles(Picture(picture), rule, invert).bgr, 255 - picture)
    planes = Picture(Picture(noise(np.multiply(size_hw, 2))).yuv(Coding()))
    inverted = map_tiles(planes, rule, lambda tile: tile.picture.mapped(np.invert))
    np.testing.assert_equal(inverted.arrays, planes.mapped(np.invert).arrays)


def test_tiles_that_disagree_leave_no_step():
    levels = itertools.cycle([100, 140])
    joined = (
        map_tiles(
            Picture(np.zeros((1200, 2000, 3), np.uint8)),
            ANY_SIZE,
            lambda tile: Picture(np.full_like(tile.picture.bgr, next(levels))),
        )
        .bgr[..., 0]
        .astype(int)
    )
    assert (joined.min(), joined.max()) == (100, 140)
    assert max(np.abs(np.diff(joined, axis=axis)).max() for axis in (0, 1)) == 1


def test_a_survey_photo_is_perceived_once_and_restored_in_small_tiles():
    backend, frame = FakeBackend(gain=2), np.tile(noise((456, 684)), (8, 8, 1))
    assert frame.shape[:2] == (3648, 5472)
    with Restorer(backend=backend) as restorer:
        assert np.array_equal(restorer.restore(frame).frame, frame * 2)
    assert backend.calls == {"perceiver": 1, "condition": 1, "restorer": 24}
    inputs = backend.last_inputs
    assert np.array_equal(inputs["restorer"]["thumbnail"], inputs["perceiver"]["thumbnail"])


@given(st.integers(1, 20_000), st.integers(1, 20_000))
def test_no_tile_is_larger_than_1080p(height, width):
    assert np.prod(tile_size((height, width), ANY_SIZE)) <= 1088 * 1920


def test_the_shipped_model_gives_tiles_the_tone_of_the_whole(shipped):
    frame, mask = scene(size_hw=(192, 256), low=5, high=50), task_mask(["low_light"])
    perception = shipped.perceive(frame)
    whole = shipped.restore(frame, perception, mask, "photo")
    with OnnxRuntimeBackend(SHIPPED_BUNDLE) as backend:
        backend.size = backend.size.model_copy(update={"fixed_hw": (128, 160)})
        tiled = Model(backend).restore(frame, perception, mask, "photo")
    assert abs(tiled.mean() - whole.mean()) < 3


@pytest.mark.parametrize("level", [0, 16])
@pytest.mark.parametrize("bars", [(40, 40, 0, 0), (0, 0, 50, 51), (20, 20, 30, 30)])
def test_bars_do_not_make_a_bright_scene_dark_and_stay_untouched(bars, level):
    picture = scene(low=110, high=140)
    frame = boxed(picture, bars, level)
    assert frame.mean() < 100
    with Restorer(backend=FakeBackend(dark_when_dim)) as restorer:
        assert restorer.restore(frame).mode == "clean"
    with Restorer(backend=FakeBackend({"noise": 1}, residual={"noise": 9})) as restorer:
        np.testing.assert_array_equal(
            restorer.restore(frame).frame, boxed(picture + 9, bars, level)
        )


def test_bars_are_found_through_compression_and_under_text():
    frame = boxed(scene(size_hw=(254, 640)), (53, 53, 0, 0))
    cv2.putText(frame, "ALT 120 m  BAT 87%", (20, 35), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2)
    frame = cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 1)
    assert find_bars(frame) == pytest.approx((53, 53, 0, 0), abs=7)


def nights():
    ground = scene(size_hw=(60, 320))
    yield "black sky over a straight horizon", boxed(ground, (120, 0, 0, 0))
    yield "a lit shore between sky and sea", boxed(ground, (80, 40, 0, 0))
    town = np.zeros((180, 320, 3), np.uint8)
    cv2.ellipse(town, (160, 90), (170, 50), 0, 0, 360, (90, 90, 90), -1)
    yield "a town in the middle of the dark", town
    for radius in (25, 40, 70):
        yield "the moon", cv2.circle(np.zeros_like(town), (160, 90), radius, (255,) * 3, -1)
    yield "all black", np.zeros((180, 320, 3), np.uint8)
    yield "sensor noise", noise((180, 320)) // 8


def test_a_night_is_not_mistaken_for_bars():
    assert [name for name, frame in nights() if find_bars(frame) != NO_BARS] == []


def fisheye(size_hw):
    return cv2.circle(np.zeros(size_hw, np.uint8), (size_hw[1] // 2, size_hw[0] // 2), 88, 1, -1)


def tilted(size_hw, degrees=4):
    turn = cv2.getRotationMatrix2D((size_hw[1] / 2, size_hw[0] / 2), degrees, 1)
    return cv2.warpAffine(np.ones(size_hw, np.uint8), turn, size_hw[::-1])


@pytest.mark.parametrize("level", [0, 16])
@pytest.mark.parametrize("shape", [fisheye, tilted])
def test_a_dead_margin_of_any_shape_is_neither_judged_nor_changed(shape, level):
    picture, is_live = scene(size_hw=(180, 320), low=110, high=140), shape((180, 320)) > 0
    frame = np.where(is_live[..., None], picture, np.uint8(level))
    backend = FakeBackend({"noise": 1}, residual={"noise": 9})
    with Restorer(backend=backend) as restorer:
        for result in (restorer.restore(frame), *restorer.stream([frame] * 2)):
            np.testing.assert_array_equal(result.frame, frame + 9 * is_live[..., None])
            assert (
                min(backend.last_inputs["perceiver"][v].min() for v in ("thumbnail", "crops")) > 90
            )
        (result,) = restorer.stream([Picture(Picture(frame).yuv(Coding()))])
    lumas = result.picture.arrays[0], result.raw_picture.arrays[0]
    np.testing.assert_array_equal(lumas[0] != lumas[1], is_live)


def test_a_night_that_fades_into_black_has_no_margin():
    glow = cv2.GaussianBlur(fisheye((180, 320)) * np.float32(1), (0, 0), 25)[..., None]
    town = (scene(size_hw=(180, 320)) * glow**2).astype(np.uint8)
    moon = cv2.circle(np.zeros_like(town), (160, 90), 40, (255,) * 3, -1)
    for frame in (town, moon, np.zeros_like(town), noise((180, 320)) // 8):
        assert find_margin(Picture(frame)) is None


def test_known_bars_last_through_a_dark_scene_but_not_once_they_are_lit():
    bars = Bars(30, 30, 0, 0)
    night = boxed(boxed(scene(size_hw=(40, 128)), (56, 0, 0, 0)), bars)
    assert find_bars(night, earlier=bars) == bars
    assert find_bars(scene(size_hw=(156, 128)), earlier=bars) == NO_BARS


def test_colour_bars_and_text_do_not_blow_up_the_shipped_model(shipped):
    colours = np.array(list(itertools.product((255, 0), repeat=3)), np.uint8)
    frame = cv2.resize(colours[None], (128, 96), interpolation=cv2.INTER_NEAREST)
    cv2.putText(frame, "REC", (10, 60), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)
    restored = shipped.restore(frame, shipped.perceive(frame), task_mask(["noise", "artifact"]))
    assert np.abs(restored.astype(int) - frame).mean() < 40


def test_views_and_read_only_arrays_give_the_same_picture():
    frame = noise((70, 90))
    frame.flags.writeable = False
    with Restorer(backend=FakeBackend(gain=2)) as restorer:
        for view in (frame, frame[..., ::-1], frame[::-1, 3:], np.asfortranarray(frame)):
            np.testing.assert_array_equal(restorer.restore(view).frame, view * 2)


@pytest.mark.parametrize(
    ("frame", "named"),
    [
        (None, "not NoneType"),
        (np.zeros((8, 8, 3), np.float32), "not float32"),
        (np.zeros((8, 8), np.uint8), r"shape \(8, 8\)"),
        (np.zeros((8, 8, 4), np.uint8), r"shape \(8, 8, 4\)"),
        (np.zeros((0, 8, 3), np.uint8), r"shape \(0, 8, 3\)"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "limit of 80 megapixels"),
    ],
)
def test_a_wrong_array_is_an_error_and_not_a_fault(frame, named):
    with Restorer(backend=FakeBackend()) as restorer:
        with pytest.raises(DamenetError, match=named):
            restorer.restore(frame)
        with pytest.raises(DamenetError, match=named):
            next(restorer.stream([frame]))
