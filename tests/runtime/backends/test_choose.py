"""Which backend runs without engines, what it says of itself, and that it tells nobody else."""

import logging
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from damenet import DamenetError, Restorer
from damenet.export.precision import convert_bundle
from damenet.runtime.backends import open_vino
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.backends.jetson import import_onnxruntime
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import scene

pytestmark = pytest.mark.usefixtures("no_gpu")
needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def cuda(monkeypatch):
    """A build of ONNX Runtime for CUDA. Returns the providers that a session really starts."""
    onnxruntime, started = import_onnxruntime(), [CUDA, CPU]

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            assert not enable_fallback
            super().__init__(graph, options, providers=[CPU])
            self.asked = providers

        def get_providers(self):
            return started if CUDA in self.asked else [CPU]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return started


def test_a_gpu_provider_comes_before_openvino_and_is_named(cuda):
    with Restorer() as restorer:
        assert (restorer.backend.name, restorer.device) == ("onnxruntime", "GPU (CUDA)")
        assert restorer.precision == "fp32" and not restorer.backend.reason


def test_a_gpu_provider_that_does_not_start_is_not_claimed(cuda, bundle, caplog):
    cuda.remove(CUDA)
    with open_backend(bundle, "onnxruntime") as backend:
        assert backend.device == "CPU" and f"{CUDA} did not start" in backend.reason
    assert [r.levelname for r in caplog.records if "did not start" in r.message] == ["WARNING"]


def test_a_cpu_runs_an_fp16_bundles_masters_and_says_so(bundle, tmp_path, caplog):
    caplog.set_level(logging.INFO, "damenet")
    manifest = convert_bundle(bundle, tmp_path / "half", "fp16")
    (tmp_path / "half" / manifest.graphs["restorer"].graph.file).unlink()
    with open_backend(tmp_path / "half", "onnxruntime") as backend:
        assert (backend.device, backend.precision) == ("CPU", "fp32")
    assert "ONNX Runtime on CPU (fp32), as asked" in caplog.text


def test_without_openvino_auto_takes_onnx_runtime_and_asking_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert open_backend(SHIPPED_BUNDLE).name == "onnxruntime"
    with pytest.raises(DamenetError, match=r"install damenet\[openvino\]"):
        open_backend(SHIPPED_BUNDLE, "openvino")


@needs_openvino
def test_auto_takes_openvino_whose_stream_is_onnx_runtimes_through_changes_of_size():
    sizes = [(64, 96), (96, 64), (70, 130), (64, 96)]
    frames = [np.roll(scene(size_hw=size), shift, 1) for size in sizes for shift in (0, 2)]
    pictures = {}
    for name in ("auto", "onnxruntime"):
        with Restorer(backend=name, tier="video") as restorer:
            restorer.factors = {"noise": "on"}
            results = list(restorer.stream(frames))
            assert {result.tier for result in results} == {"video"}
            pictures[restorer.backend.name] = np.concatenate([r.frame.ravel() for r in results])
    assert np.abs(pictures["openvino"].astype(int) - pictures["onnxruntime"]).mean() < 0.5


@needs_openvino
def test_openvino_names_the_16_bits_that_a_cpu_prefers(monkeypatch):
    openvino = open_vino.import_openvino()
    monkeypatch.setattr(openvino.Core, "get_property", lambda *_: openvino.Type.bf16, False)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert open_backend(SHIPPED_BUNDLE, "openvino").precision == "fp32, video in bf16"


WATCHED_RUN = """
import os, sys

def watch(event, arguments):
    is_unguarded = event == "import" and arguments[0] == "onnxruntime.capi"
    if event.startswith("socket.") or (is_unguarded and os.getenv("ORT_DISABLE_TELEMETRY") != "1"):
        os._exit(7)

sys.addaudithook(watch)
import numpy, damenet
with damenet.Restorer(backend=sys.argv[1], tier="video") as restorer:
    restorer.factors = {"noise": "on"}
    assert restorer.session().step(numpy.full((64, 64, 3), 99, "uint8")).tier == "video"
assert "openvino_telemetry" not in sys.modules
"""


@pytest.mark.parametrize("name", ["onnxruntime", pytest.param("openvino", marks=needs_openvino)])
def test_no_backend_starts_its_makers_telemetry_or_writes_an_id(name, tmp_path):
    """The run ends before any socket is made, and the telemetry package is a stand-in."""
    home = tmp_path / "home"
    home.mkdir()
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(8)")
    env = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    env |= {"HOME": str(home), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert subprocess.run([sys.executable, "-c", WATCHED_RUN, name], env=env).returncode == 0
    assert not list(home.iterdir())


@needs_openvino
def test_ctrl_c_still_works_once_openvino_has_been_closed():
    program = """
import signal, damenet
signal.signal(signal.SIGINT, signal.default_int_handler)
damenet.Restorer(backend="openvino").close()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "interrupted\n"
