import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.mdur.degrade import STRENGTHS, benchmark_frame, degrade
from damenet.mdur.tasks import FACTORS, MIXES, TASKS
from tests.mdur.pictures import scene

GREY = np.full((96, 96, 3), 102, np.uint8)  # 0.4
SEEDS = range(12)


def test_every_task_gives_the_same_picture_on_every_run():
    for task in TASKS:
        assert np.array_equal(*(benchmark_frame(scene(), task, "a.jpg", 3) for _ in range(2)))


@pytest.mark.parametrize("factor", FACTORS)
def test_the_seed_and_the_name_both_change_the_picture(factor):
    def count(keys):
        return len({benchmark_frame(scene(), (factor,), *key).tobytes() for key in keys})

    assert count(("a.jpg", seed) for seed in range(4)) > 1
    assert count((name, 0) for name in ["a", "b", "雨", "\udcff"]) > 1


def test_the_clean_task_changes_no_level():
    ramp = np.tile(np.arange(256, dtype=np.uint8)[None, :, None], (4, 1, 3))
    assert np.array_equal(benchmark_frame(ramp, (), "a"), ramp)


@settings(max_examples=80)
@given(
    st.sampled_from(MIXES),
    st.tuples(st.integers(64, 81), st.integers(64, 81)),
    st.sampled_from([None, 0, 255]),
    st.sampled_from([0.0, 1.0]),
    st.integers(0, 2**32),
)
def test_any_mix_keeps_the_size_and_leaves_the_original_alone(task, size_hw, level, wide, seed):
    clean = scene(0, size_hw) if level is None else np.full((*size_hw, 3), level, np.uint8)
    original = clean.copy()
    with np.errstate(invalid="raise", divide="raise"):
        frame, strengths = degrade(clean, task, np.random.default_rng(seed), wide)
    assert (frame.shape, frame.dtype) == (clean.shape, np.uint8)
    assert np.array_equal(clean, original)
    assert np.isfinite(strengths).all()
    for factor in set(FACTORS) & set(STRENGTHS):
        assert (strengths[STRENGTHS.index(factor)] != 0) == (factor in task)


@pytest.mark.parametrize(
    ("factor", "lowest", "highest"),
    [
        ("low_light", 0.25 * 0.4**1.8, 0.55 * 0.4**1.2),
        ("over_exposure", 1.4 * 0.4, 2.0 * 0.4**0.8),
        ("haze", 0.4 * 0.8 + 0.68 * 0.2, 0.4 * 0.25 + 0.97 * 0.75),
    ],
)
def test_global_factors_stay_in_the_benchmarks_range(factor, lowest, highest):
    for seed in SEEDS:
        frame = benchmark_frame(GREY, (factor,), "a", seed)
        assert 255 * lowest - 1 <= frame.min() <= frame.max() <= 255 * highest + 1


def test_noise_has_the_benchmarks_strength_and_no_bias():
    for seed in SEEDS:
        frame = benchmark_frame(GREY, ("noise",), "a", seed)
        assert 7.8 <= frame.std() / np.sqrt(0.5 + 0.4) <= 30.5
        assert frame.mean() == pytest.approx(102, abs=1)


@pytest.mark.parametrize("factor", ["rain", "snow"])
def test_precipitation_only_brightens_and_only_in_places(factor):
    for seed in SEEDS:
        frame = benchmark_frame(GREY, (factor,), "a", seed)
        assert frame.min() == 102
        assert 0.005 < (frame > 122).mean() < 0.5


def test_blur_softens_a_dot_without_moving_it():
    dot = np.zeros((65, 65, 3), np.uint8)
    dot[31:34, 31:34] = 255
    for seed in SEEDS:
        frame = benchmark_frame(dot, ("blur",), "a", seed)[..., 0]
        moments = cv2.moments(frame)
        assert frame.max() < 255
        assert moments["m10"] / moments["m00"] == pytest.approx(32, abs=0.05)
        assert moments["m01"] / moments["m00"] == pytest.approx(32, abs=0.05)
