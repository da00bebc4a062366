import gc
import logging
import shlex
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from damenet import DamenetError, Restorer
from damenet.bundle.manifest import load_manifest
from damenet.export.engines import build_engines
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend
from damenet.runtime.model import Model
from tests.runtime.fakes import scene

RELEASE_ORDER = [
    "synchronize",
    "free execution context",
    "free engine",
    "free runtime",
    "free buffer",
    "free stream",
    "pop",
]


@pytest.fixture(params=["cuda-python", "pycuda"])
def bindings(request):
    return request.param


@pytest.fixture
def built(bundle, gpu):
    build_engines(bundle, (96, 128))
    return bundle


def dim(seed=0, size_hw=(96, 128)):
    return scene(seed, size_hw, low=10, high=110)


def last_events(gpu):
    """The order of what happened from the last synchronisation, once the context is popped."""
    for thread in threading.enumerate():
        if thread.name == "damenet-gpu":
            thread.join(30)
    start = len(gpu.events) - 1 - gpu.events[::-1].index("synchronize")
    return list(dict.fromkeys(gpu.events[start:]))


def change_manifest(bundle, **changes):
    load_manifest(bundle).model_copy(update=changes).save(bundle)


def change_records(bundle, **changes):
    records = load_manifest(bundle).engines
    change_manifest(bundle, engines=tuple(r.model_copy(update=changes) for r in records))


@pytest.mark.parametrize("gpu", ["10.3.0", "11.4.0.106"], indirect=True)
@pytest.mark.parametrize("size_hw", [(96, 128), (7, 5), (200, 301)])
def test_an_engine_restores_frames_of_its_own_size_and_others(built, size_hw):
    frame = dim(size_hw=size_hw)
    with Restorer(built, backend="tensorrt") as restorer:
        np.testing.assert_array_equal(restorer.restore(frame).frame, frame * 2)


def test_buffers_are_made_once_and_results_do_not_share_them(built, gpu):
    frames = [dim(seed) for seed in range(3)]
    with Restorer(built, backend="tensorrt") as restorer:
        restorer.restore(dim())
        made = gpu.made.copy()
        results = [restorer.restore(frame) for frame in frames]
        assert gpu.made == made
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_array_equal(result.frame, frame * 2)


def test_one_thread_owns_the_gpu_whoever_loads_and_calls(built, gpu):
    with ThreadPoolExecutor(3) as pool:
        backend = pool.submit(TensorRTBackend, built).result()
        model = Model(backend)

        def is_doubled(frame):
            return (model.restore(frame, model.perceive(frame), np.ones(8)) == frame * 2).all()

        assert all(pool.map(is_doubled, [dim(seed) for seed in range(9)]))
    backend.close()
    backend.close()
    assert last_events(gpu) == RELEASE_ORDER
    assert len(gpu.threads) == 1
    assert gpu.memory == {}
    with pytest.raises(DamenetError, match="closed"):
        model.perceive(dim())


def test_ctrl_c_during_inference_releases_everything_in_order(built, gpu):
    interrupted = threading.Event()

    def press_ctrl_c():
        gpu.before_launch = lambda: None
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(30)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), Restorer(built, backend="tensorrt") as restorer:
        gpu.before_launch = press_ctrl_c
        try:
            restorer.restore(dim())
        finally:
            signal.signal(signal.SIGINT, previous)
            interrupted.set()
    assert last_events(gpu) == RELEASE_ORDER


def test_a_backend_that_is_never_closed_is_still_released(built, gpu):
    TensorRTBackend(built)
    gc.collect()
    assert last_events(gpu) == RELEASE_ORDER


@pytest.mark.parametrize("call", ["launch", "synchronize"])
def test_a_gpu_error_is_a_fault_and_the_gpu_is_still_released(built, gpu, call):
    with Restorer(built, backend="tensorrt") as restorer:
        gpu.failing = {call}
        assert restorer.restore(dim()).mode == "fault"
        gpu.failing = set()
        assert restorer.restore(dim()).mode == "restored"
        gpu.failing = {call}
    assert last_events(gpu) == RELEASE_ORDER


def test_running_out_of_gpu_memory_while_loading_is_one_line(built, gpu):
    gpu.failing.add("mem_alloc")
    with pytest.raises(DamenetError, match="free some GPU memory"):
        TensorRTBackend(built)
    assert last_events(gpu)[-1] == "pop"


def cut_in_half(bundle, gpu):
    path = bundle / "restorer.engine"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda b, _: change_records(b, tensorrt="10.16.0"), "by TensorRT 10.16.0, not 10.3.0"),
        (lambda _, gpu: setattr(gpu, "multiprocessors", 16), "built for Orin (SM 8.7, 8 multi"),
        (lambda b, _: change_records(b, graph_sha256="1" * 64), "from another model"),
        (lambda b, _: change_records(b, gpu=None), "only a check"),
        (cut_in_half, "cut short"),
        (lambda b, _: (b / "perceiver.engine").unlink(), "missing"),
        (lambda _, gpu: gpu.failing.add("deserialize"), "magic tag"),
    ],
)
def test_an_unusable_engine_is_named_with_the_command_that_rebuilds_it(
    built, gpu, caplog, spoil, cause
):
    spoil(built, gpu)
    with pytest.raises(DamenetError) as raised:
        open_backend(built, "tensorrt")
    assert cause in str(raised.value)
    assert shlex.split(str(raised.value).partition(" machine, run ")[2]) == [
        *("damenet", "export", "--model", str(built), "--output", str(built)),
        *("--precision", "fp32", "--size", "128x96"),
    ]

    caplog.set_level(logging.INFO, "damenet")
    assert open_backend(built).name == "onnxruntime"
    assert str(raised.value) in caplog.text


def test_auto_says_that_it_took_tensorrt_and_why(built, caplog):
    caplog.set_level(logging.INFO, "damenet")
    with open_backend(built) as backend:
        assert backend.name == "tensorrt"
    assert "TensorRT on Orin" in caplog.text and "built here" in caplog.text


def test_auto_warns_when_a_bundles_engines_go_unused(built, gpu, caplog):
    gpu.failing.add("init")
    assert open_backend(built).name == "onnxruntime"
    assert [r.levelname for r in caplog.records if "no GPU" in r.message] == ["WARNING"]


def test_asking_for_tensorrt_never_falls_back(bundle, no_gpu):
    with pytest.raises(DamenetError, match="tensorrt is not installed"):
        open_backend(bundle, "tensorrt")


def test_an_old_tensorrt_is_refused_by_version(built, monkeypatch):
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.6.2")
    with pytest.raises(DamenetError, match=r"8\.6\.2 is too old"):
        open_backend(built, "tensorrt")


def test_a_wrong_backend_folder_or_graph_is_named(bundle, tmp_path):
    with pytest.raises(DamenetError, match="'cuda' is not a backend"):
        Restorer(bundle, backend="cuda")
    with pytest.raises(DamenetError, match="not a bundle"):
        Restorer(str(tmp_path))
    (bundle / "restorer.onnx").write_bytes(b"")
    with pytest.raises(DamenetError, match=r"restorer\.onnx is missing or damaged"):
        Restorer(bundle, backend="onnxruntime")


def test_onnx_runtime_works_again_after_an_interruption(bundle):
    with OnnxRuntimeBackend(bundle) as backend:
        backend.interrupt()
        assert Model(backend).perceive(dim()).scores[3] == pytest.approx(0.9)
