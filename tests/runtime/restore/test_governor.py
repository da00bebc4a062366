import itertools
import threading

import numpy as np
import pytest

from damenet import Restorer
from damenet.runtime.capture import Capture
from damenet.runtime.restore import governor
from tests.runtime.fakes import FakeBackend, TieredBackend, largest_step, lumas, scene, shown

FRAME = scene(size_hw=(64, 64), low=20, high=60)
DARK_RAIN = {"scores": {"low_light": 1, "rain": 1}, "gain": 2, "residual": {"rain": -12}}


def trials():
    return [thread for thread in threading.enumerate() if thread.name == "damenet-trial"]


class Flight(TieredBackend):
    """A camera and a backend on a fake clock, which only the photo tier's graph moves on.

    A trial runs beside the stream, so its time passes on its own thread alone.
    """

    def __init__(self, monkeypatch, cost_s, fps=30, min_fps=20, in_turn=False, **settings):
        super().__init__(**DARK_RAIN | settings)
        self.cost_s, self.fps, self.in_turn = cost_s, fps, in_turn
        self.now, self.trial_s, self.index = 0.0, 0.0, 0
        self.trial_count, self.waits_s = 0, []
        monkeypatch.setattr(governor, "wait", self.wait)
        monkeypatch.setattr(governor.Governor, "_started", self.started(governor.Governor._started))
        self.restorer = Restorer(backend=self, min_fps=min_fps)
        self.session = self.restorer.session(live=True)
        self.session._clock = lambda: self.now

    def started(self, real):
        def started(*arguments):
            before, self.trial_count = self.now, self.trial_count + 1
            trial = real(*arguments)
            trial.exception(60)
            self.trial_s, self.now = self.now - before, before
            return trial

        return started

    def wait(self, futures, timeout_s):
        self.now += min(self.trial_s, timeout_s)
        return type("Waited", (), {"done": self.trial_s <= timeout_s})

    look_s, frame = 0.0, FRAME

    def answer(self, network, inputs):
        if network == "perceiver":
            self.now += self.look_s
        if network == "restorer":
            self.now += self.cost_s(self) if callable(self.cost_s) else self.cost_s
        return super().answer(network, inputs)

    def fly(self, seconds):
        results, end = [], self.now + seconds
        while self.now < end:
            if self.in_turn:  # a loop that reads a frame, restores it, and numbers it itself
                self.index, self.now = self.index + 1, self.now + 1 / self.fps
            else:
                self.index = max(self.index + 1, int(self.now * self.fps))
                self.now = max(self.now, self.index / self.fps)
            start = self.now
            time = start if self.in_turn else self.index / self.fps
            results.append(self.session.step(Capture(self.frame, self.index, time)))
            self.waits_s.append(self.now - start)
        return results


@pytest.fixture
def flight(monkeypatch):
    made = []

    def make(*arguments, **settings):
        made.append(Flight(monkeypatch, *arguments, **settings))
        return made[-1]

    yield make
    for each in made:
        each.restorer.close()


def tiers(results):
    return [tier for tier, _ in itertools.groupby(result.tier for result in results)]


def test_a_machine_with_room_has_the_wanted_tier_from_the_first_frame(flight):
    assert {(r.tier, r.wanted_tier) for r in flight(0.02).fly(2)} == {("photo", "photo")}


@pytest.mark.parametrize("in_turn", [False, True])
def test_a_slow_machine_lifts_the_dark_in_every_frame_and_never_waits(flight, in_turn):
    slow = flight(0.26, in_turn=in_turn)
    results = slow.fly(20)
    assert {(r.tier, r.wanted_tier, r.active) for r in results} == {
        ("tone", "photo", ("low_light",))
    }
    assert shown(results).min() > 1.9 * lumas([FRAME])[0]
    assert len(results) >= 29 * 20 and max(slow.waits_s) <= 1 / 20
    assert 3 <= slow.trial_count <= 7


@pytest.mark.parametrize("in_turn", [False, True])
def test_it_falls_back_and_returns_without_a_jump(flight, in_turn):
    board = flight(0.02, in_turn=in_turn)
    results = board.fly(1)
    board.cost_s = 0.2
    slowed = board.fly(4)
    assert sum(result.tier == "photo" for result in slowed) <= 3
    board.cost_s = 0.02
    results += slowed + board.fly(11)
    assert tiers(results) == ["photo", "tone", "photo"]
    assert np.ptp(shown(results)) > 10 and largest_step(shown(results)) < 1.6


def test_a_tier_that_is_only_a_little_slow_is_held_down_too(flight):
    board = flight(0.02)
    board.fly(0.5)
    board.cost_s = 0.055
    assert tiers(board.fly(3)) == ["photo", "tone"]


def test_a_slow_perceiver_is_asked_less_often(flight):
    board = flight(0.3)
    board.look_s = 0.2
    assert len(board.fly(5)) > 5 * 20 and board.calls["perceiver"] >= 5


def test_one_hiccup_is_no_reason_to_fall_back(flight):
    costs_s = iter([0.02] * 10 + [0.9] + [0.02] * 99)
    assert tiers(flight(lambda _: next(costs_s)).fly(3)) == ["photo"]


def test_a_cost_that_wavers_round_the_limit_does_not_flap(flight):
    rng = np.random.default_rng(0)
    assert len(tiers(flight(lambda _: rng.uniform(0.036, 0.06), fps=25).fly(30))) <= 3


def test_a_tier_that_passes_trials_but_fails_in_use_is_let_back_ever_more_seldom(flight):
    board = flight(lambda _: 0.02 if trials() else 0.3, fps=8, min_fps=8)
    first, second = (tiers(board.fly(60)).count("photo") for _ in range(2))
    assert first <= 4 and second <= 1


def crowded(cost_s, times):
    """A trial shares the cores with the stream, and the first call of all is slow."""
    first_s = iter([0.3])
    return lambda _: next(first_s, cost_s * times if trials() else cost_s)


@pytest.mark.parametrize("cost_s", [0.02, 0.03, 0.04])
def test_a_tier_that_fits_is_admitted_though_its_trials_take_twice_as_long(flight, cost_s):
    results = flight(crowded(cost_s, 2)).fly(5)
    assert tiers(results) == ["tone", "photo"] and results[-1].fitting_size is None
    assert sum(result.tier == "photo" for result in results) >= 0.75 * 5 * 30


def test_it_returns_after_a_slow_spell_because_it_has_learnt_what_a_trial_overstates(flight):
    board = flight(crowded(0.03, 1.8))
    results, usual, board.cost_s = board.fly(2), board.cost_s, 0.2
    results += board.fly(1)
    board.cost_s = usual
    assert tiers(results + board.fly(4)) == ["tone", "photo", "tone", "photo"]


def test_a_tier_that_does_not_fit_has_the_benefit_of_the_doubt_once(flight):
    assert tiers(flight(0.07).fly(40)) == ["tone", "photo", "tone"]


@pytest.mark.parametrize(("cost_s", "times"), [(0.06, 1), (0.12, 1), (0.12, 1.5), (0.3, 2)])
def test_a_stream_that_is_held_down_names_a_size_that_then_fits(flight, cost_s, times):
    def board_at(width, height):
        board = flight(crowded(cost_s * width * height / (384 * 256), times))
        board.frame = scene(size_hw=(height, width), low=20, high=60)
        return board

    held = board_at(384, 256).fly(2)[-1]
    assert held.tier == "tone"
    width, height = held.fitting_size
    assert width / height == pytest.approx(1.5, abs=0.03)
    assert cost_s * width * height / (384 * 256) > 0.015
    assert tiers(board_at(width, height).fly(3)) == ["tone", "photo"]


def test_no_size_is_named_where_none_would_fit(flight):
    assert {result.fitting_size for result in flight(0.3).fly(2)} == {None}


def test_min_fps_is_never_more_than_the_sources_rate(flight):
    assert tiers(flight(0.07, fps=10).fly(10))[-1] == "photo"


def test_min_fps_0_and_files_are_never_held_down(flight):
    board = flight(0.3)
    assert tiers(board.fly(0.2)) == ["tone"]
    board.restorer.min_fps = 0
    assert tiers(board.fly(2)) == ["photo"]
    board.restorer.min_fps, board.session.live = 20, False
    assert tiers(board.fly(2)) == ["photo"]


def test_rain_that_there_is_no_time_for_is_not_called_removed(flight):
    result = flight(0.3, scores={"rain": 1}).fly(1)[-1]
    assert (result.active, result.tier, result.wanted_tier) == ((), None, "photo")
    assert result.frame is result.raw and result.scores["rain"] == pytest.approx(1)


def test_a_trial_that_fails_is_logged_and_costs_no_frame(flight, caplog):
    board = flight(0.3)
    board.fly(0.5)
    board.fail_next("raise")
    assert tiers(board.fly(3)) == ["tone"]
    assert "injected fault" in caplog.text


class Stuck(TieredBackend):
    slow_s_per_megapixel = 1e6  # so that the watchdog never gives up on it


@pytest.mark.parametrize("thread_safe", [False, True])
def test_frames_go_out_while_a_trial_is_still_running(thread_safe):
    backend = Stuck(**DARK_RAIN)
    backend.thread_safe = thread_safe
    backend.fail_next("hang")
    with Restorer(backend=backend) as restorer:
        session = restorer.session(live=True)
        results = [session.step(FRAME, index / 30) for index in range(30)]
        assert backend.hanging.wait(30) and tiers(results) == ["tone"]
        if thread_safe:  # a cut cannot wait for it either
            backend.scores = {}
            assert session.step(scene(1, (64, 64)), 1.0).mode == "clean"
        backend.wake()


def test_a_format_2_bundle_falls_back_too():
    backend = FakeBackend(**DARK_RAIN, delay_s=0.2)
    with Restorer(backend=backend) as restorer:
        result = restorer.session(live=True).step(FRAME)
    assert (result.tier, result.wanted_tier) == ("tone", "photo")
    np.testing.assert_array_equal(result.frame, 2 * FRAME)
