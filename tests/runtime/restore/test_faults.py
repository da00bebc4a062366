import gc
import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from damenet import DamenetError, Restorer
from damenet.runtime import restorer as restorer_module
from damenet.runtime.capture import Capture
from damenet.runtime.restore import watchdog
from damenet.runtime.restore.watchdog import Timeout
from tests.runtime.fakes import FakeBackend, scene


def live():
    return (Capture(scene(), index, time.time()) for index in itertools.count())


def until_restored(results):
    deadline = time.monotonic() + 30
    while next(results).mode != "restored":
        assert time.monotonic() < deadline
        time.sleep(0.01)


def new_threads(before):
    return set(threading.enumerate()) - before


@pytest.mark.parametrize("network", ["perceiver", "restorer"])
@pytest.mark.parametrize("kind", ["raise", "nan"])
def test_a_faulty_frame_goes_out_raw_and_leaves_no_trace(kind, network, caplog):
    captures = [Capture(scene() + index, index, index / 30) for index in range(6)]
    settings = {"gain": lambda thumbnail: 150 / thumbnail.mean()}
    with Restorer(backend=FakeBackend(**settings)) as restorer:
        expected = list(restorer.stream(captures[:2] + captures[3:]))

    backend = FakeBackend(**settings)
    with Restorer(backend=backend) as restorer:
        stream = restorer.stream(captures)
        results = [next(stream), next(stream)]
        backend.fail_next(kind, network)
        faulty = next(stream)
        results += stream

    assert (faulty.mode, faulty.active, restorer.faults) == ("fault", (), 1)
    assert faulty.frame is captures[2].frame
    assert faulty.fault in caplog.text
    for result, wanted in zip(results, expected, strict=True):
        assert (result.mode, result.fault, result.scores) == ("restored", None, wanted.scores)
        np.testing.assert_array_equal(result.frame, wanted.frame)


def test_one_picture_fails_open_too():
    backend, frame = FakeBackend(), scene()
    backend.fail_next("nan")
    with Restorer(backend=backend) as restorer:
        result = restorer.restore(frame)
        assert (result.mode, result.fault) == ("fault", "the restorer's output is not finite")
        assert result.frame is frame
        assert restorer.restore(frame).mode == "restored"


def test_constant_faults_do_not_flood_the_log(caplog):
    with Restorer(backend=FakeBackend(scores=lambda _: 1 / 0)) as restorer:
        assert {result.mode for result in restorer.stream([scene()] * 30)} == {"fault"}
    assert 1 <= len(caplog.records) <= 3


def test_a_hung_backend_costs_one_wait_and_no_threads_and_work_resumes():
    before, backend = set(threading.enumerate()), FakeBackend()
    with Restorer(backend=backend, min_fps=0) as restorer:
        results = restorer.stream(live())
        until_restored(results)
        backend.fail_next("hang")
        assert "did not answer" in next(results).fault
        assert backend.hanging.wait(30)
        calls = backend.calls.copy()
        for result in itertools.islice(results, 20):
            assert result.frame is result.raw and "still not answering" in result.fault
        assert backend.calls == calls
        (thread,) = new_threads(before)
        backend.wake()
        until_restored(results)
    thread.join(30)
    assert not new_threads(before)


def test_slowness_that_is_a_fault_when_live_is_none_for_a_file(monkeypatch):
    monkeypatch.setattr(restorer_module, "LIVE_TIMEOUT", Timeout(0.05, 0))
    backend = FakeBackend(delay_s=0.2)
    with Restorer(backend=backend, min_fps=0) as restorer:
        assert next(restorer.stream([Capture(scene(), 0, 0.0)])).mode == "restored"
        assert restorer.restore(scene()).mode == "restored"
        backend.fail_next("hang")
        assert next(restorer.stream(live())).mode == "fault"
        backend.wake()


def test_a_backend_that_has_become_slow_is_learnt(monkeypatch):
    monkeypatch.setattr(restorer_module, "LIVE_TIMEOUT", Timeout(0.05, 5))
    backend = FakeBackend()
    with Restorer(backend=backend, min_fps=0) as restorer:
        results = restorer.stream(live())
        until_restored(results)
        backend.delay_s = 0.15
        until_restored(results)
    assert backend.calls["restorer"] >= 2


def test_the_first_call_at_a_larger_size_gets_more_time(monkeypatch):
    monkeypatch.setattr(restorer_module, "LIVE_TIMEOUT", Timeout(0.05, 5))
    monkeypatch.setattr(watchdog, "_START_UP_S", 0)
    backend = FakeBackend()
    monkeypatch.setattr(backend, "slow_s_per_megapixel", 30)
    with Restorer(backend=backend, min_fps=0) as restorer:
        until_restored(restorer.stream(live()))
        backend.delay_s = 0.3
        large = Capture(scene(size_hw=(480, 640)), 0, time.time())
        assert "restorer" not in (next(restorer.stream([large])).fault or "")


@pytest.mark.parametrize("is_live", [False, True])
def test_liveness_is_stated_whatever_the_clock_says(monkeypatch, is_live):
    monkeypatch.setattr(restorer_module, "LIVE_TIMEOUT", Timeout(0.02, 0))

    class Source(list):
        live = is_live

    # A board with no battery starts in 1970, and a file may bear any times.
    captures = [Capture(scene(), 0, 5.0 if is_live else time.time())]
    for streamed in (
        lambda: restorer.stream(Source(captures)),
        lambda: restorer.stream(captures, is_live),
    ):
        with Restorer(backend=FakeBackend(delay_s=0.3), min_fps=0) as restorer:
            (result,) = streamed()
        assert result.mode == ("fault" if is_live else "restored")
        assert result.latency_ms < 60_000


def test_closing_ends_two_running_streams_with_no_fault(monkeypatch):
    monkeypatch.setattr(restorer_module, "FILE_TIMEOUT", Timeout(3600, 0))
    monkeypatch.setattr(watchdog, "_CLOSE_WAIT_S", 0)
    backend, modes = FakeBackend(), []
    restorer = Restorer(backend=backend)

    def stream():
        with pytest.raises(DamenetError, match="closed"):
            modes.extend(result.mode for result in restorer.stream(itertools.repeat(scene())))

    backend.fail_next("hang")
    with ThreadPoolExecutor(2) as pool:
        streams = [pool.submit(stream) for _ in range(2)]
        assert backend.hanging.wait(30)
        restorer.close()
        try:
            for running in streams:
                running.result(30)
        finally:
            backend.wake()
    assert "fault" not in modes and restorer.faults == 0


def test_a_session_keeps_its_restorer_open():
    session = Restorer(backend=FakeBackend()).session()
    gc.collect()
    assert session.step(scene()).mode == "restored"


def test_live_latency_counts_from_capture():
    with Restorer(backend=FakeBackend()) as restorer:
        (result,) = restorer.stream([Capture(scene(), 0, time.time() - 2)])
    assert result.latency_ms >= 2000


def test_a_process_with_a_hung_backend_exits_and_never_loaded_torch():
    script = """
import sys, time
from damenet import Restorer
from damenet.runtime.capture import Capture
from tests.runtime.fakes import FakeBackend, scene
backend = FakeBackend()
restorer = Restorer(backend=backend, min_fps=0)
restorer.restore(scene())
backend.fail_next("hang")
print(next(restorer.stream([Capture(scene(), 0, time.time())])).mode, "torch" in sys.modules)
"""
    root = Path(__file__).parents[3]
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, timeout=120)
    assert output.split() == [b"fault", b"False"]


def test_closing_is_final_and_leaves_a_borrowed_backend_open():
    backend = FakeBackend()
    with Restorer(backend=backend) as restorer:
        pass
    restorer.close()
    assert not backend.closed
    with pytest.raises(DamenetError, match="closed"):
        restorer.restore(scene())
