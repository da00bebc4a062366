import shutil
import socket
import sys

import cv2
import pytest

from damenet.cli import doctor
from damenet.cli.main import main
from damenet.export.engines import build_engines
from damenet.runtime.backends import nvidia
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import scene


@pytest.fixture
def examine(capsys, monkeypatch):
    """Runs the doctor, on a PC unless told otherwise: its exit status, and each check's line."""

    def run(*arguments, jetson=False):
        monkeypatch.setattr(nvidia, "is_jetson", lambda: jetson)
        status = main(["doctor", *map(str, arguments)])
        lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()
        return status, {line.split()[1]: line for line in lines}

    return run


def test_a_pc_without_a_gpu_passes_with_notes(examine, no_gpu):
    status, lines = examine()
    assert status == 0
    assert " ".join(lines) == "OpenCV GStreamer TensorRT CUDA camera network bundle engines"
    assert lines["bundle"].startswith("ok")
    assert lines["TensorRT"].startswith("note") and "pip install" in lines["TensorRT"]


def test_a_bare_jetson_fails_with_a_fix_for_each_part(examine, bundle, no_gpu, monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    status, lines = examine("--model", bundle, jetson=True)
    assert status == 1
    fixes = {"GStreamer": "JetPack's", "TensorRT": "nvidia-jetpack", "CUDA": "[tensorrt]"}
    for name, fix in fixes.items():
        assert lines[name].startswith("FAIL") and fix in lines[name]


def test_a_ready_jetson_passes_until_its_engines_go_stale(examine, bundle, gpu, monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    build_engines(bundle, (64, 96))
    status, lines = examine("--model", bundle, jetson=True)
    assert status == 0 and "96x64" in lines["engines"]
    gpu.name = "Thor"
    status, lines = examine("--model", bundle, jetson=True)
    assert status == 1 and "damenet export" in lines["engines"]


def test_a_damaged_bundle_fails(examine, bundle, no_gpu):
    (bundle / "perceiver.onnx").write_bytes(b"")
    status, lines = examine("--model", bundle)
    assert status == 1 and "export the bundle again" in lines["bundle"]


def test_a_damaged_graph_that_only_an_accelerator_runs_fails(
    examine, no_gpu, tmp_path, monkeypatch
):
    # An older bundle that another test opened may have borrowed the very same graph.
    monkeypatch.setattr("damenet.bundle.manifest.SUPPLIED", {})
    bundle = shutil.copytree(SHIPPED_BUNDLE, tmp_path / "copy")
    (bundle / "motion.fp32.onnx").write_bytes(b"")
    status, lines = examine("--model", bundle)
    assert status == 1 and "motion.fp32.onnx is missing or damaged" in lines["bundle"]


def test_an_opencv_that_does_not_load_still_gets_a_report(examine, bundle, no_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    status, lines = examine("--model", bundle)
    assert status == 1 and "pip install" in lines["OpenCV"] and len(lines) == 8


def test_a_source_is_asked_for_a_frame(examine, bundle, no_gpu, tmp_path):
    clip = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"MJPG"), 30, (128, 96))
    writer.write(scene())
    writer.release()
    status, lines = examine("--model", bundle, "--camera", clip)
    assert status == 0 and "128x96" in lines["camera"]


def test_a_silent_camera_fails_without_showing_its_password(examine, bundle, no_gpu, monkeypatch):
    monkeypatch.setattr(doctor, "_CAMERA_WAIT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"rtsp://pilot:hunter2@127.0.0.1:{silent.getsockname()[1]}/live"
        status, lines = examine("--model", bundle, "--camera", url)
    assert status == 1
    assert "gave no frame" in lines["camera"] and "hunter2" not in lines["camera"]
    assert "check the user name, password" in lines["camera"]


def test_a_small_limit_on_socket_buffers_is_noted_with_its_fix(
    examine, no_gpu, monkeypatch, tmp_path
):
    (tmp_path / "limit").write_text("212992")
    monkeypatch.setattr("damenet.runtime.live.transport.udp._SYSTEM_LIMIT", tmp_path / "limit")
    line = examine("--model", tmp_path)[1]["network"]
    assert line.startswith("note") and "sysctl net.core.rmem_max=" in line
