import signal
import sys
import threading
import time

import pytest

from damenet import DamenetError
from damenet.bundle.manifest import describe_file, load_manifest
from damenet.export.engines import TIMING_CACHE_NAME, build_engines


@pytest.mark.parametrize("gpu", ["10.3.0", "11.4.0.106"], indirect=True)
def test_engines_are_built_for_the_padded_size_and_recorded(bundle, gpu):
    perceiver, restorer = records = build_engines(bundle, (720, 1280))

    manifest = load_manifest(bundle)
    assert manifest.engines == records
    assert (perceiver.size_hw, restorer.size_hw) == (None, (736, 1280))
    assert [config._shapes for config in gpu.builds] == [{}, {"frame": (1, 736, 1280, 3)}]
    assert not any(config._tf32 for config in gpu.builds)
    for record in records:
        assert record.sha256 == describe_file(bundle / record.file).sha256
        assert record.graph_sha256 == manifest.graphs[record.network].graph.sha256
        assert record.tensorrt == sys.modules["tensorrt"].__version__
        assert record.gpu == "Orin (SM 8.7, 8 multiprocessors)"


def test_the_timing_cache_is_reused_and_a_damaged_one_is_replaced(bundle, gpu):
    cache = bundle / TIMING_CACHE_NAME
    build_engines(bundle, (64, 64))
    build_engines(bundle, (64, 96))
    assert cache.read_bytes() == b"++++"
    cache.write_bytes(b"damaged")
    build_engines(bundle, (64, 64))
    assert cache.read_bytes() == b"++"


@pytest.mark.parametrize(
    ("call", "reason"), [("parse", "3 with operator DFT"), ("build", "of memory")]
)
def test_a_failed_build_gives_tensorrts_reason_and_keeps_the_old_engines(bundle, gpu, call, reason):
    build_engines(bundle, (64, 64))
    before = {path: path.read_bytes() for path in bundle.iterdir()}
    gpu.failing.add(call)
    with pytest.raises(DamenetError, match=reason):
        build_engines(bundle, (96, 96))
    assert {path: path.read_bytes() for path in bundle.iterdir()} == before


def test_ctrl_c_cancels_a_build(bundle, gpu):
    answers = []

    def press_ctrl_c():
        time.sleep(0.2)  # for the caller to reach its wait
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        deadline = time.monotonic() + 30
        monitor = gpu.builds[0].progress_monitor
        while monitor.step_complete("Timing", 0) and time.monotonic() < deadline:
            time.sleep(0.01)
        answers.append(monitor.step_complete("Timing", 0))

    gpu.during_build = press_ctrl_c
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            build_engines(bundle, (64, 64))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert answers == [False]
    assert load_manifest(bundle).engines == ()


def test_without_any_tensorrt_nothing_is_built(bundle, no_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    assert build_engines(bundle, (64, 64)) == ()
    assert not list(bundle.glob("*.engine"))


def test_without_a_gpu_tensorrt_for_rtx_builds_a_check(bundle, no_gpu):
    pytest.importorskip("tensorrt_rtx", reason="needs the tensorrt-check extra")
    records = build_engines(bundle, (64, 96))
    assert [record.gpu for record in records] == [None, None]
    assert all((bundle / record.file).stat().st_size > 1000 for record in records)
