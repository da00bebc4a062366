import cv2
import numpy as np
import pytest

from damenet import Restorer
from tests.runtime.fakes import VideoBackend, largest_step, pan, scene, shown

SNOW = {"scores": {}, "falling": {"snow": 0.9}}


def snowy(frames):
    rng, snowed = np.random.default_rng(0), []
    for frame in frames:
        snowed.append(frame.copy())
        for centre in rng.integers(0, frame.shape[1::-1], (frame.size // 3000, 2)).tolist():
            cv2.circle(snowed[-1], centre, 1, (255,) * 3, -1)
    return snowed


def flakes(frame):
    return np.count_nonzero(frame.min(axis=2) > 215)


def streamed(frames, backend=None):
    backend = backend or VideoBackend(**SNOW)
    with Restorer(backend=backend) as restorer:
        return list(restorer.stream(frames)), backend


def test_a_stream_takes_the_video_tier_and_one_picture_the_photo_tier():
    with Restorer(backend=VideoBackend({"noise": 1})) as restorer:
        assert restorer.tiers == ("tone", "video", "photo")
        for choice, in_stream in [("auto", "video"), ("video", "video"), ("photo", "photo")]:
            restorer.tier = choice
            assert restorer.restore(scene()).tier == "photo"
            assert restorer.session().step(scene()).tier == in_stream
        restorer.tier, restorer.backend.scores = "auto", {"haze": 1}
        assert restorer.session().step(scene()).tier == "tone"


def test_snow_is_removed_in_full_from_the_second_frame():
    frames = snowy(pan(6))
    (first, *rest), _ = streamed(frames)
    assert first.frame is frames[0]
    assert rest[0].scores["snow"] == pytest.approx(0.9)
    for result in rest:
        assert (result.active, result.tier) == (("snow",), "video")
        assert flakes(result.frame) < 0.15 * flakes(result.raw)


def test_under_a_curve_the_snow_goes_with_no_step_in_brightness():
    frames = snowy([scene() // 2] * 2)
    results, _ = streamed(frames, VideoBackend({"low_light": 1}, falling={"snow": 0.9}, gain=1.5))
    assert flakes(results[1].frame) < 0.15 * flakes(results[1].raw)
    assert largest_step(shown(results)) < 0.5


def test_what_looks_like_snow_in_one_frame_starts_nothing_in_a_stream():
    backend = VideoBackend({"snow": 1, "rain": 1})
    for frames in (pan(6), [scene()] * 12):
        assert {result.mode for result in streamed(frames, backend)[0]} == {"clean"}
    with Restorer(backend=backend) as restorer:
        assert restorer.restore(scene()).left == ("rain", "snow")


def test_the_past_is_moved_into_place():
    _, backend = streamed(pan(4, step=4), VideoBackend({"noise": 1}))
    inputs, inner = backend.last_inputs["video"], np.s_[0, :4, 4:-4, 4:-4]
    for name in ("earlier_output", "earlier_input"):
        assert cv2.absdiff(inputs[name][inner], inputs["planes"][inner]).mean() < 2
    changes = backend.last_inputs["perceiver"]["changes"]
    assert np.median(cv2.absdiff(changes[..., 0], changes[..., 1])) <= 1


@pytest.mark.parametrize("after", [scene(7), scene(0, (64, 96))], ids=["a cut", "a new size"])
def test_no_history_outlives(after):
    _, backend = streamed([*pan(3), after], VideoBackend({"noise": 1}))
    inputs = backend.last_inputs["video"]
    np.testing.assert_array_equal(inputs["earlier_output"], inputs["planes"])
    np.testing.assert_array_equal(inputs["earlier_input"], inputs["planes"][:, :4])
    assert not backend.last_inputs["perceiver"]["moving"].item()


@pytest.mark.parametrize("kind", ["raise", "nan"])
def test_a_frame_that_fails_leaves_no_history(kind):
    frames, backend = snowy(pan(6)), VideoBackend(**SNOW)
    expected, _ = streamed(frames[:3] + frames[4:])
    with Restorer(backend=backend) as restorer:
        session = restorer.session()
        results = [session.step(frame) for frame in frames[:3]]
        backend.fail_next(kind, "video")
        assert session.step(frames[3]).mode == "fault"
        results += [session.step(frame) for frame in frames[4:]]
    np.testing.assert_equal([r.frame for r in results], [r.frame for r in expected])


def test_a_repeated_frame_gives_the_last_output_again_and_the_snow_stays_named():
    frames = snowy(pan(12))
    results, backend = streamed([frame for frame in frames for _ in range(2)])
    for first, again in zip(results[2::2], results[3::2], strict=True):
        np.testing.assert_array_equal(again.frame, first.frame)
    assert backend.calls["video"] == len(frames) - 1 and results[-1].active == ("snow",)
    changes = backend.last_inputs["perceiver"]["changes"]
    assert cv2.absdiff(changes[..., 0], changes[..., 1]).max() > 50


@pytest.mark.parametrize("size_hw", [(96, 128), (96, 1280)])
def test_a_faint_thing_that_appears_in_a_repeated_frame_is_shown(size_hw):
    frames = snowy(pan(3, size_hw))
    again = frames[-1].copy()
    again[40:44, 40:44] = np.minimum(again[40:44, 40:44], 200) + 9
    results, backend = streamed([*frames, again])
    assert backend.calls["video"] == 2
    np.testing.assert_array_equal(results[3].frame - results[2].frame, again - frames[-1])


def test_a_caller_may_reuse_its_array_and_draw_on_results():
    frames = snowy(pan(4))
    frames.append(frames[-1])
    expected, _ = streamed(frames)
    buffer = np.empty_like(frames[0])
    with Restorer(backend=VideoBackend(**SNOW)) as restorer:
        session = restorer.session()
        for frame, wanted in zip(frames, expected, strict=True):
            buffer[:] = frame
            result = session.step(buffer)
            np.testing.assert_array_equal(result.frame, wanted.frame)
            result.frame[:] = 0


def test_a_frame_larger_than_the_engine_has_a_history_for_each_tile():
    frames = snowy(pan(4, (150, 201)))
    results, backend = streamed(frames, VideoBackend(**SNOW, fixed_hw=(96, 128)))
    assert backend.calls["video"] == 3 * 4
    for result in results[1:]:
        assert result.frame.shape == result.raw.shape
        assert flakes(result.frame) < 0.15 * flakes(result.raw)


@pytest.mark.parametrize("size_hw", [(1, 1), (5, 7), (33, 200)])
def test_any_size_goes_through(size_hw):
    rng = np.random.default_rng(0)
    frames = [rng.integers(90, 110, (*size_hw, 3), np.uint8) for _ in range(3)]
    results, _ = streamed(frames, VideoBackend({"noise": 1, "blur": 1, "haze": 1}))
    assert {(result.tier, result.frame.shape[:2]) for result in results} == {("video", size_hw)}


def test_bars_stay_untouched():
    frames = [cv2.copyMakeBorder(f, 20, 20, 0, 0, cv2.BORDER_CONSTANT) for f in snowy(pan(3))]
    result = streamed(frames, VideoBackend({"haze": 1}, falling={"snow": 1}))[0][-1]
    assert result.active == ("snow", "haze") and not result.frame[:20].any()


def test_sharpening_runs_only_for_blur():
    frames = pan(4)
    _, backend = streamed(frames, VideoBackend({"noise": 1}))
    assert backend.calls["sharpen"] == 0
    results, backend = streamed(frames, VideoBackend({"blur": 1, "haze": 1}))
    assert [backend.calls[name] for name in ("perceiver", "sharpen")] == [4, 4]
    assert results[-1].frame.mean() == pytest.approx(1.25 * frames[-1].mean(), abs=1)


def test_a_protected_region_is_hidden_from_the_changes_too():
    seen = []
    for level in (30, 250):
        frames = [frame.copy() for frame in pan(2, (200, 300))]
        frames[0][:60, :90], frames[1][:60, :90] = 120, level
        with Restorer(backend=VideoBackend()) as restorer:
            restorer.protected = [(0, 0, 90, 60)]
            list(restorer.stream(frames))
            seen.append(restorer.backend.last_inputs["perceiver"])
    assert seen[0]["moving"].item() == 1
    np.testing.assert_equal(*seen)


def test_a_live_stream_tries_the_video_tier_and_keeps_it():
    with Restorer(backend=VideoBackend(**SNOW), min_fps=0.01) as restorer:
        results = list(restorer.stream(snowy(pan(4)), live=True))
    assert [result.tier for result in results] == [None, "video", "video", "video"]
