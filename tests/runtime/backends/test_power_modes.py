"""A Jetson whose power mode has switched cores and multiprocessors off."""

import subprocess
import sys
from types import SimpleNamespace

import cv2
import pytest

from damenet import DamenetError, Restorer
from damenet.cli.main import main
from damenet.export.engines import build_engines
from damenet.runtime.backends import jetson, nvidia
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import scene


@pytest.fixture
def board(tmp_path, monkeypatch, gpu):
    """The stand-in for TensorRT keeps its own ONNX Runtime. Any other import of it fails."""
    board = SimpleNamespace(mode="MODE_30W\n2", version="1.23.2", online=tmp_path / "online")
    board.online.write_text("0-7\n")
    (tmp_path / "present").write_text("0-11\n")

    def nvpmodel(words, **_):
        assert words == ["nvpmodel", "-q"]
        return subprocess.CompletedProcess(words, 0, f"NV Power Mode: {board.mode}\n")

    monkeypatch.setattr(nvidia, "is_jetson", lambda: True)
    monkeypatch.setattr(jetson, "_CPUS", tmp_path)
    monkeypatch.setattr(jetson, "_onnxruntime_version", lambda: board.version)
    monkeypatch.setattr(jetson.subprocess, "run", nvpmodel)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return board


def test_no_command_loads_onnx_runtime_until_it_needs_it():
    modules = ", ".join(f"damenet.cli.{name}" for name in ("export", "parity", "doctor", "stream"))
    code = f"import sys, {modules}; assert 'onnxruntime' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_export_doctor_and_streaming_work_with_cores_off(board, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("damenet.evaluation.parity._FRAME_HW", (64, 64))
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    assert main(["export", f"--output={tmp_path / 'b'}", "--size=64x64"]) == 0
    assert "FP16 engine" in capsys.readouterr().out
    assert main(["doctor", f"--model={tmp_path / 'b'}"]) == 0
    with Restorer(tmp_path / "b") as restorer:
        restorer.factors = {"noise": "on"}
        assert {r.mode for r in restorer.stream([scene(), scene(1)])} == {"restored"}


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_the_cpu_backend_says_how_to_bring_the_cores_up(board, backend):
    with pytest.raises(DamenetError, match=r"MODE_30W \(2\).*0-7 of 0-11.*sudo nvpmodel -m 0"):
        Restorer(backend=backend)


def test_every_core_or_a_mended_release_lifts_the_ban(board):
    board.version = "1.27.0"
    assert jetson.onnxruntime_problem() is None
    board.version = "1.23.2"
    board.online.write_text("0-11\n")
    assert jetson.onnxruntime_problem() is None


def test_engines_from_another_power_mode_are_refused_by_its_name(board, gpu, tmp_path):
    for path in SHIPPED_BUNDLE.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    build_engines(tmp_path, (64, 64))
    board.mode, gpu.multiprocessors = "MAXN\n0", 16
    with pytest.raises(DamenetError, match=r"in power mode MAXN \(0\).*MODE_30W \(2\).*export"):
        Restorer(tmp_path, backend="tensorrt")
