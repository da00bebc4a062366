from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet import DamenetError, Restorer
from damenet.runtime.capture import Capture
from tests.runtime.fakes import FakeBackend, TieredBackend, largest_step, pan, scene, shown

DARK_NOISE = {"scores": {"low_light": 1, "noise": 1}, "gain": 1.3, "residual": {"noise": -12}}
REGION = (20, 10, 70, 50)
INSIDE = np.s_[10:60, 20:90]


@pytest.fixture(params=[FakeBackend, TieredBackend], ids=["photo for light", "tone for light"])
def restorer(request):
    with Restorer(backend=request.param(**DARK_NOISE)) as restorer:
        yield restorer


def flown(restorer, name, value, frames=150):
    """Results from just before a control is changed in flight."""
    session = restorer.session()
    first = session.step(scene())
    setattr(restorer, name, value)
    return [first, *(session.step(scene()) for _ in range(frames))]


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("factors", {"fog": "off"}, "'fog' is not a factor"),
        ("factors", {"snow": False}, "snow must be"),
        ("factors", {"snow": np.zeros(2)}, "snow must be"),
        ("factors", "snow=off", "factors must be"),
        *(("strength", bad, "from 0 to 1") for bad in (-0.1, 2, float("nan"), "1", None, True)),
        ("min_fps", -1, "min_fps must be"),
        ("min_fps", float("inf"), "min_fps must be"),
        ("tier", "best", "no tier 'best'"),
        ("tier", "video", "use auto, tone, photo"),
        ("protected", REGION, "a protected region is"),
        ("protected", None, "must be a list"),
        ("protected", [(0, 0, 0, 5)], "sides from 1"),
        ("protected", [(-1, 0, 5, 5)], "from 0"),
        ("protected", [(0.5, 0, 5, 5)], "whole pixels"),
        ("protected", [REGION] * 65, "limit of 64"),
        ("bypass", "off", "True or False"),
    ],
)
def test_a_bad_value_gets_one_line_and_changes_nothing(name, value, named):
    with Restorer(backend=TieredBackend()) as restorer:
        before = getattr(restorer, name)
        with pytest.raises(DamenetError, match=named) as error:
            setattr(restorer, name, value)
        assert "\n" not in str(error.value)
        assert getattr(restorer, name) == before


def test_factors_read_back_whole_and_cannot_be_edited_in_place(restorer):
    restorer.factors = {"snow": "off"}
    restorer.factors = {**restorer.factors, "haze": "on"}
    assert [restorer.factors[name] for name in ("snow", "haze", "rain")] == ["off", "on", "auto"]
    with pytest.raises(TypeError):
        restorer.factors["rain"] = "off"


@pytest.mark.parametrize(
    ("name", "value", "active", "tier"),
    [
        ("factors", {"noise": "off"}, ("low_light",), "tone"),
        ("factors", {"low_light": "off"}, ("noise",), "photo"),
        ("factors", {"low_light": "off", "noise": "off"}, (), None),
        ("factors", {"blur": "on"}, ("low_light", "blur", "noise"), "photo"),
        ("tier", "tone", ("low_light",), "tone"),
        ("strength", 0.3, ("low_light", "noise"), "photo"),
        ("strength", 0, (), None),
        ("protected", [REGION], ("low_light", "noise"), "photo"),
    ],
    ids=str,
)
def test_a_control_arrives_in_flight_without_a_jump(restorer, name, value, active, tier):
    results = flown(restorer, name, value)
    last, goal = results[-1], restorer.restore(scene())
    assert largest_step(shown(results)) < 1
    assert (last.active, last.tier, last.wanted_tier) == (active, tier, tier)
    assert (goal.active, goal.tier, goal.mode) == (active, tier, last.mode)
    assert np.abs(last.frame.astype(int) - goal.frame).max() <= 1


def test_a_named_tier_gives_way_only_to_a_factor_that_is_off_and_there(restorer):
    restorer.tier, restorer.factors = "photo", {"noise": "off"}
    assert restorer.restore(scene()).tier == "tone"
    restorer.backend.scores = {"low_light": 1}
    assert restorer.restore(scene()).tier == "photo"


def test_a_factor_that_is_off_is_still_measured(restorer):
    restorer.factors = {"noise": "off"}
    assert restorer.restore(scene()).scores["noise"] == 1


def test_the_tone_tier_does_not_claim_to_remove_rain(restorer):
    restorer.tier, restorer.backend.scores = "tone", {"rain": 1}
    for result in (restorer.restore(scene()), *restorer.stream(pan(3))):
        assert (result.mode, result.active, result.tier) == ("unrestored", (), None)
        assert result.left == ("rain",)
        assert result.frame is result.raw and result.wanted_tier is None


def test_strength_0_is_the_input_and_a_half_lies_half_way(restorer):
    frame = scene()
    full = restorer.restore(frame).frame
    restorer.strength = 0
    assert restorer.restore(frame).frame is frame is restorer.session().step(frame).frame
    restorer.strength = 0.5
    for half in (restorer.restore(frame), restorer.session().step(frame)):
        assert np.abs(half.frame - (full / 2 + frame / 2)).max() <= 1


@settings(max_examples=20, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 140)] * 2, *[st.integers(1, 200)] * 2), max_size=3))
def test_protected_regions_come_out_bit_for_bit_and_are_never_seen(regions):
    frame, inside = scene(), np.zeros((96, 128), bool)
    for x, y, width, height in regions:
        inside[y : y + height, x : x + width] = True
    other = np.where(inside[..., None], 255 - frame, frame)
    backend, seen = FakeBackend(**DARK_NOISE), []
    with Restorer(backend=backend) as restorer:
        whole = restorer.restore(frame).frame
        restorer.protected = regions
        for picture in (frame, other):
            for result in (restorer.restore(picture), *restorer.stream([picture] * 2)):
                assert np.array_equal(result.frame, np.where(inside[..., None], picture, whole))
            seen.append(backend.last_inputs["perceiver"])
    np.testing.assert_equal(*seen)


def test_a_region_that_is_protected_in_flight_ends_bit_for_bit_and_can_be_let_go(restorer):
    session, frame = restorer.session(), scene()
    results = [session.step(frame)]
    for regions, expected in (([REGION], frame), ([], results[0].frame)):
        restorer.protected = regions
        results += [session.step(frame) for _ in range(62)]
        np.testing.assert_array_equal(results[-1].frame[INSIDE], expected[INSIDE])
    assert largest_step([result.frame[INSIDE].mean() for result in results]) < 1


def test_a_flashing_overlay_that_is_protected_is_no_cut():
    dark, lit = scene(), scene()
    dark[:, :90], lit[:, :90] = 30, 255
    backend = TieredBackend()
    with Restorer(backend=backend) as restorer:
        restorer.protected = [(0, 0, 90, 96)]
        list(restorer.stream([dark, lit, dark]))
    assert backend.calls["perceiver"] == 1


def test_no_data_is_not_judged():
    frame, valid = scene(low=110, high=140), np.ones((96, 128), bool)
    valid[:, :60] = False
    frame[~valid] = scene(low=30, high=50)[~valid]  # not black, which is left out anyway
    backend = FakeBackend(lambda thumbnail: {"low_light": float(thumbnail.mean() < 90)})
    with Restorer(backend=backend) as restorer:
        assert restorer.restore(frame).mode == "restored"
        assert restorer.restore(frame, valid).mode == "clean"
        assert backend.last_inputs["perceiver"]["crops"].min() > 90
        with pytest.raises(DamenetError, match="valid must be"):
            restorer.restore(frame, valid[1:])


def test_a_decision_stands_in_for_the_pictures_own(restorer):
    frame, backend = scene(), restorer.backend
    own, decision = restorer.restore(frame), restorer.decide(frame)
    backend.scores, backend.gain = {}, 2
    given = restorer.restore(frame, decision=decision)
    assert (given.active, given.scores) == (own.active, own.scores)
    np.testing.assert_array_equal(given.frame, own.frame)
    assert restorer.decide(frame).tone is None
    stronger = replace(decision, tone=restorer.decide(frame, scores=decision.scores).tone)
    assert restorer.restore(frame, decision=stronger).frame.mean() > own.frame.mean() + 50


@pytest.mark.parametrize(
    ("kind", "tier"), [(FakeBackend, "photo"), (TieredBackend, "tone")], ids=["old", "new"]
)
def test_the_manifest_says_which_tier_corrects_light_alone(kind, tier):
    with Restorer(backend=kind({"haze": 1})) as restorer:
        assert restorer.restore(scene()).tier == restorer.session().step(scene()).tier == tier
        restorer.tier = "photo"
        assert restorer.restore(scene()).tier == "photo"


@pytest.mark.parametrize("falling", ["rain", "snow"])
def test_one_pictures_rain_and_snow_are_left_in_and_named_unless_asked_for(restorer, falling):
    restorer.backend.scores = {falling: 1}
    result = restorer.restore(scene())
    assert (result.mode, result.left) == ("unrestored", (falling,)) and result.frame is result.raw
    assert not restorer.decide(scene()).mask.any()
    restorer.backend.scores = {falling: 1, "haze": 1}
    result = restorer.restore(scene())
    assert (result.active, result.left, result.tier) == (("haze",), (falling,), "tone")
    for restorer.tier, restorer.factors in (("photo", {}), ("auto", {falling: "on"})):
        result = restorer.restore(scene())
        assert (result.active, result.left, result.tier) == ((falling, "haze"), (), "photo")


def test_log_video_keeps_its_light_unless_that_is_switched_on(restorer):
    capture = Capture(scene(), 0, 0.0, keeps_light=True)
    result = restorer.session().step(capture)
    assert (result.active, result.left) == (("noise",), ("low_light",))
    restorer.factors = {"low_light": "on"}
    assert restorer.session().step(capture).active == ("low_light", "noise")


def test_a_session_numbers_its_frames_and_refuses_a_time_that_is_none(restorer):
    session = restorer.session()
    results = [session.step(scene()), session.step(scene()), session.step(scene(), 0.1)]
    assert [(r.index, r.time) for r in results] == [(0, 0), (1, 1 / 30), (2, 0.1)]
    for bad in (float("nan"), "noon"):
        with pytest.raises(DamenetError, match="number of seconds"):
            session.step(scene(), bad)
