import itertools
from functools import partial

import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.runtime.capture import Capture
from tests.runtime.fakes import FakeBackend, TieredBackend, largest_step, lumas, pan, scene, shown


@pytest.fixture(params=[FakeBackend, TieredBackend], ids=["photo for light", "tone for light"])
def play(request):
    return partial(play_on, request.param)


def play_on(kind, frames, script=(), **settings):
    """Streams the frames; `script` maps a frame's index to the scores from that frame on."""
    backend = kind(**settings)

    def feed():
        for index, frame in enumerate(frames):
            backend.scores = dict(script).get(index, backend.scores)
            yield frame

    with Restorer(backend=backend) as restorer:
        return list(restorer.stream(feed())), backend


def mask_changes(results):
    return sum(a.active != b.active for a, b in itertools.pairwise(results))


def test_clean_frames_pass_through_without_running_the_restorer(play):
    frames = pan(5)
    results, backend = play(frames, scores={"haze": 0.2})
    assert all(result.frame is frame for result, frame in zip(results, frames, strict=True))
    assert {(result.mode, result.active) for result in results} == {("clean", ())}
    assert backend.calls["restorer"] == 0


def test_results_carry_the_captures_index_time_and_drops(play):
    results, _ = play([Capture(scene(), 7, 1.5, 3), scene()])
    assert [(r.index, r.time, r.dropped) for r in results] == [(7, 1.5, 3), (1, 1 / 30, 0)]
    assert results[0].scores["low_light"] == pytest.approx(0.9)


@pytest.mark.parametrize("seed", range(4))
def test_haze_near_the_threshold_and_a_blinking_lamp_do_not_flicker(play, seed):
    rng, dark = np.random.default_rng(seed), scene(seed)
    lit = cv2.circle(dark.copy(), (40, 30), 3, (255, 255, 255), -1)
    results, _ = play(
        [lit if index // 3 % 2 else dark for index in range(100)],
        scores=lambda _: {"haze": rng.uniform(0.25, 0.85)},
        gain=lambda _: rng.normal(0.8, 0.03),
    )
    assert mask_changes(results) <= 1
    assert largest_step(shown(results)) < 1


def test_a_large_lamp_at_night_is_not_a_cut(play):
    dark = scene(low=2, high=25)
    lit = cv2.circle(dark + 3, (64, 40), 30, (255, 255, 255), -1)
    flickering = lambda thumbnail: {"low_light": 0.4 if thumbnail.max() > 200 else 0.9}  # noqa: E731
    results, _ = play([dark, lit] * 10, scores=flickering)
    assert mask_changes(results) == 0


def test_steady_darkness_on_a_pan_is_as_steady_as_the_clean_clip(play):
    rng, clean = np.random.default_rng(0), pan(120)
    results, _ = play(
        [frame // 3 for frame in clean],
        scores=lambda _: {"low_light": rng.uniform(0.4, 1), "noise": rng.uniform(0, 0.6)},
        gain=lambda _: rng.normal(3, 0.1),
    )
    assert largest_step(shown(results)) <= largest_step(lumas(clean)) + 0.5


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"low_light": 1}),
        ({"low_light": 1}, {}),
        ({}, {"rain": 1}),
        ({"rain": 1}, {"rain": 1, "low_light": 1}),
        ({"low_light": 1}, {"low_light": 1, "rain": 1}),
        ({"low_light": 1}, {"rain": 1}),
    ],
    ids=str,
)
def test_a_mask_change_fades_under_a_level_a_frame_and_arrives(play, before, after):
    settings = {"gain": 1.3, "residual": {"rain": -12}}
    results, backend = play([scene()] * 170, {0: before, 5: after}, **settings)
    (goal,), _ = play([scene()], scores=after, **settings)
    assert largest_step(shown(results)) < 1
    assert abs(shown(results)[0] - shown([goal])[0]) > 10
    assert shown(results)[-1] == pytest.approx(shown([goal])[0], abs=0.5)
    assert (results[-1].mode, results[-1].active) == (goal.mode, goal.active)
    assert backend.calls["restorer"] <= len(results)


@pytest.mark.parametrize("fps", [10, 30, 60])
def test_a_strong_correction_arrives_within_three_seconds_at_any_rate(play, fps):
    dark = scene(low=10, high=30)
    captures = [Capture(dark, index, index / fps) for index in range(3 * fps)]
    results, _ = play(captures, {0: {}, 1: {"low_light": 0.95}}, gain=7)
    assert shown(results)[-1] == pytest.approx(7 * lumas([dark])[0], abs=1)


def test_leaving_a_tunnel_does_not_white_the_picture_out(play):
    light = np.concatenate([np.full(5, 0.2), np.geomspace(0.2, 1, 30), np.ones(15)])
    frames = [(scene() * share).astype(np.uint8) for share in light]
    results, _ = play(frames, gain=lambda thumbnail: 100 / thumbnail.mean())
    assert shown(results).max() < 170


@pytest.mark.parametrize(
    "second",
    [
        Capture(scene(1), 1, 0.04),
        Capture(scene(0) // 3, 1, 0.04),
        Capture(scene(0, (90, 120)), 1, 0.04),
        Capture(scene(0), 1, 60.0),
    ],
    ids=["another scene", "lights out", "another size", "a long gap"],
)
@pytest.mark.parametrize("first_scores", [{}, {"rain": 1}])
def test_a_frame_after_a_cut_is_restored_in_full_at_once(play, second, first_scores):
    results, _ = play([scene(0), second], {0: first_scores, 1: {"low_light": 0.9}}, gain=1.5)
    (alone,), _ = play([second.frame], gain=1.5)
    assert results[1].active == ("low_light",)
    np.testing.assert_array_equal(results[1].frame, alone.frame)


def test_scores_and_the_embedding_are_smoothed():
    results, backend = play_on(FakeBackend, [scene()] * 2, {0: {"haze": 1.0}, 1: {"haze": 0.0}})
    assert 0.9 < results[1].scores["haze"] < 1
    assert backend.last_inputs["restorer"]["embedding"][0, 2] == results[1].scores["haze"]


def test_a_fade_leaves_bars_and_the_raw_frame_alone(play):
    frame = cv2.copyMakeBorder(scene(), 0, 0, 20, 20, cv2.BORDER_CONSTANT, value=(16,) * 3)
    original = frame.copy()
    script = {0: {"haze": 1}, 1: {"haze": 1, "rain": 1}}
    results, _ = play([frame] * 30, script, residual={"rain": -20})
    assert mask_changes(results) == 1 and largest_step(shown(results)) < 1
    assert all((result.frame[:, :20] == 16).all() for result in results)
    np.testing.assert_array_equal(frame, original)


def test_bypass_calls_nothing_and_ends_with_a_full_restoration():
    backend = FakeBackend()
    with Restorer(backend=backend) as restorer:
        results = restorer.stream(itertools.repeat(scene()))
        first = next(results)
        restorer.bypass, calls = True, backend.calls.copy()
        bypassed = next(results)
        assert (bypassed.mode, bypassed.active, backend.calls) == ("bypass", (), calls)
        assert bypassed.frame is bypassed.raw
        restorer.bypass = False
        np.testing.assert_array_equal(next(results).frame, first.frame)


def test_the_restorer_gets_the_spectrum_of_this_frame_and_not_an_average():
    class Measuring(FakeBackend):
        def perceive(self, inputs):
            spectrum = np.full((1, 3), self.calls["perceiver"], np.float32)
            return super().perceive(inputs) | {"spectrum": spectrum}

    backend = Measuring({"blur": 0.9})
    with Restorer(backend=backend) as restorer:
        for _ in restorer.stream(pan(5)):
            assert (backend.last_inputs["restorer"]["spectrum"] == backend.calls["perceiver"]).all()
    assert backend.calls["restorer"] == 5


def test_the_first_measure_of_grain_stands_and_later_ones_are_smoothed():
    class Gauging(FakeBackend):
        def perceive(self, inputs):
            grain = [0, 0.5, 1][min(self.calls["perceiver"] - 1, 2)]
            return super().perceive(inputs) | {"grain": np.full((1, 1), grain, np.float32)}

    backend = Gauging({"noise": 0.9})
    with Restorer(backend=backend) as restorer:
        told = [backend.last_inputs["restorer"]["grain"].item() for _ in restorer.stream(pan(4))]
    assert told[:2] == [0, 0.5]
    assert 0.5 < told[2] < told[3] < 0.7


def test_the_tone_tier_perceives_a_few_times_a_second_but_a_change_of_light_at_once():
    frames = pan(60)
    _, backend = play_on(TieredBackend, frames)
    assert 10 <= backend.calls["perceiver"] == backend.calls["condition"] <= 20
    assert backend.calls["restorer"] == backend.calls["tone"] == 0
    _, backend = play_on(TieredBackend, [frames[0], frames[1], frames[2] + 12])
    assert backend.calls["perceiver"] == 2
    assert backend.last_inputs["perceiver"]["thumbnail"].mean() > frames[2].mean() + 10


def test_a_factor_is_active_for_as_long_as_its_curve_is_fading(play):
    script = {0: {"haze": 1, "rain": 1}, 1: {"rain": 1}}
    results, _ = play([scene()] * 120, script, gain=1.4)
    for result in results:
        assert "haze" in result.active or np.array_equal(result.frame, result.raw)
    assert results[-1].active == ("rain",)
