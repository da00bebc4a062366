"""Weather over a clip, and light as cameras give it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

from damenet.mdur import grain, scenery
from damenet.mdur.camera import h264_clip, to_floats
from damenet.mdur.clips import ClipWeather, benchmark_clip
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import MIXES

PHOTO = np.ascontiguousarray(data.chelsea()[::2, ::2, ::-1])
GREY = np.full((200, 300, 3), 100, np.uint8)


@pytest.mark.parametrize("factor", ["rain", "snow", "noise"])
def test_weather_is_steady_in_strength_and_never_in_one_place(factor):
    added = [frame - 100.0 for frame in benchmark_clip([GREY] * 8, (factor,), "clip")]
    strengths = [each.std() for each in added]
    assert 3 < max(strengths) < 1.2 * min(strengths)
    assert abs(np.corrcoef(added[3].ravel(), added[4].ravel())[0, 1]) < 0.15


def test_light_and_blur_are_the_same_in_every_frame():
    first, second = benchmark_clip([PHOTO] * 2, ("haze", "low_light", "blur"), "clip")
    assert np.array_equal(first, second)
    assert psnr(first, PHOTO) < 25


@settings(max_examples=30)
@given(st.sampled_from(MIXES), st.integers(0, 10**6))
def test_a_twin_lacks_exactly_what_was_removed(task, seed):
    x = to_floats(PHOTO[:48, :64])
    conditions = ClipWeather(task, (48, 64), np.random.default_rng(seed), 0.5)
    seen, twin = conditions.with_twin(x, 3, task)
    assert twin is x
    assert seen.dtype == np.float32
    assert np.array_equal(conditions.with_twin(x, 3)[1], seen)


def test_h264_keeps_the_frames_in_order():
    frames = [PHOTO[i : i + 65, :99] for i in (0, 20, 40)]
    for coded, frame in zip(h264_clip(frames, 24), frames, strict=True):
        assert 32 < psnr(coded, frame) < 60


@given(st.integers(0, 10**6))
def test_fog_is_exposed_like_any_scene_and_its_target_is_nearer_the_clean_photo(seed):
    clean = to_floats(PHOTO[::3, ::3])
    seen, wanted = scenery.fog(clean, np.random.default_rng(seed))
    assert 0.3 < seen.mean() < 0.73
    assert wanted.mean() > 0.8 * min(seen.mean(), clean.mean())
    assert np.abs(wanted - clean).mean() < np.abs(seen - clean).mean()


@given(st.integers(0, 10**6))
def test_a_lifted_night_is_brighter_and_keeps_black_and_white(seed):
    night, _ = scenery.night(to_floats(PHOTO[::3, ::3]), np.random.default_rng(seed))
    night[0, :2] = [[0], [1]]
    lifted = scenery.lifted(night)
    assert lifted.mean() > 1.2 * (night.mean() - np.percentile(night.mean(2), 3))
    assert lifted[0, :2, 0] == pytest.approx([0, 1], abs=1e-4)


@given(st.integers(0, 10**6))
def test_dusk_lifts_the_ground_and_keeps_the_sky(seed):
    seen, wanted = scenery.dusk(to_floats(PHOTO[::3, ::3]), np.random.default_rng(seed))
    assert wanted[-10:].mean() > 1.4 * seen[-10:].mean()
    assert wanted[0].mean() == pytest.approx(seen[0].mean(), abs=0.03)


@given(st.integers(0, 10**6))
def test_any_grain_shows_and_does_not_tint(seed):
    sheet = grain.any_grain((64, 640), np.random.default_rng(seed)).sheet
    assert 2 < 255 * sheet.std() < 37
    assert np.abs(sheet.mean((0, 1))).max() < 0.25 * sheet.std()


def test_a_clips_grain_is_what_is_left_of_it_after_fading_and_a_codec():
    x, conditions = to_floats(GREY), ClipWeather(("noise",), (200, 300), np.random.default_rng(0))
    whole = conditions.grain_in(conditions.with_twin(x, 0)[0], x, 0)
    conditions.fade(["noise", "rain"], 0.5)
    faded = conditions(GREY, 0)
    assert conditions.grain_in(to_floats(faded), x, 0) == pytest.approx(whole / 2, rel=0.02)
    assert conditions.grain_in(to_floats(h264_clip([faded], 45)[0]), x, 0) < whole / 4


def test_rain_is_not_grain():
    x, conditions = to_floats(GREY), ClipWeather(("rain",), (200, 300), np.random.default_rng(0))
    assert conditions.grain_in(to_floats(conditions(GREY, 0)), x, 0) == 0
