import itertools
import logging
import os
import signal
import subprocess
import sys
import time

import cv2
import pytest

from damenet import DamenetError, Restorer, open_source
from damenet.runtime.live.inputs import address, live
from damenet.runtime.live.inputs import camera as opencv_camera
from damenet.runtime.live.inputs import process as capture_process
from damenet.runtime.live.inputs.address import parse_live
from tests.runtime.rig import (
    PASSWORD,
    frame_number,
    live_outputs,
    needs,
    read_lines,
    read_video,
    take,
    wait_until,
)

needs_server = needs("mediamtx", "ffmpeg")
needs_gstreamer = pytest.mark.skipif(
    not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER), reason="this OpenCV lacks GStreamer"
)
TEST_PATTERN = "videotestsrc is-live=true pattern=red {} ! video/x-raw,width=96,height=64"


@needs_server
def test_a_slow_reader_gets_the_newest_frame_and_drops_are_counted(camera, backend):
    camera.start()
    with open_source(camera.url) as source:
        results = []
        for result in itertools.islice(Restorer(backend=backend).stream(source), 20):
            results.append(result)
            time.sleep(0.1)
    assert [result.index - result.dropped for result in results] == list(range(20))
    # With a backlog, each frame would be the one after the last; 3 or more go by in 100 ms.
    steps = [
        (frame_number(b.raw) - frame_number(a.raw)) % 32 for a, b in itertools.pairwise(results)
    ]
    assert sum(steps) >= 2 * len(steps)
    assert results[-1].time == pytest.approx(time.time(), abs=10)


@needs_server
def test_a_stalled_server_is_reported_and_sigterm_still_stops(camera, launch, tmp_path):
    camera.start()
    process = launch("--input", camera.url, "--output", "out.mp4", "--telemetry", "t.jsonl")
    wait_until(lambda: len(read_lines(tmp_path / "t.jsonl")) > 10)
    camera.stall()
    wait_until(lambda: "no frame for 2 s; reconnecting" in process.log)
    process.terminate()
    assert process.wait(60) == 0  # with the server still silent
    recorded = [line for line in read_lines(tmp_path / "t.jsonl") if line["recordings"]]
    assert len(read_video(tmp_path / "out.mp4")[0]) == len(recorded) > 0


@needs_server
def test_frames_resume_after_a_late_start_and_a_restart(camera, launch, tmp_path):
    telemetry = tmp_path / "t.jsonl"
    process = launch("--input", camera.url, "--output", "out.mp4", "--telemetry", telemetry)
    wait_until(lambda: "(Connection refused); still trying" in process.log)
    for outages in (1, 2):
        count = len(read_lines(telemetry))
        camera.start()
        wait_until(lambda count=count: len(read_lines(telemetry)) > count + 15)
        camera.kill()
        wait_until(lambda outages=outages: process.log.count("lost rtsp://") >= outages)
    process.terminate()
    assert process.wait(60) == 0
    lines = [line for line in read_lines(telemetry) if line["recordings"]]
    _, times_s, _ = read_video(tmp_path / "out.mp4")
    assert len(times_s) == len(lines)
    assert times_s[-1] == pytest.approx(lines[-1]["time"] - lines[0]["time"], rel=0.02)
    assert "s3cr3t" not in process.log + telemetry.read_text()


@needs_server
def test_a_wrong_password_is_named_but_not_shown(camera, caplog, capfd):
    camera.start()
    with open_source(camera.url.replace(PASSWORD, "wr0ng/w0rd")):
        wait_until(lambda: "Unauthorized" in caplog.text)
    shown = caplog.text + "".join(capfd.readouterr())
    assert "wr0ng" not in shown
    assert "w0rd" not in shown


@needs_server
@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGSEGV])
def test_capture_that_hangs_or_crashes_is_replaced(camera, monkeypatch, blow):
    monkeypatch.setattr(live, "_STALL_S", 1.0)
    camera.start()
    with open_source(camera.url) as source:
        captures = iter(source)
        next(captures)
        first = source._feed._process
        os.kill(first._process.pid, blow)
        wait_until(lambda: source._feed._process is not first)
        replaced_s = time.time()
        assert next(capture for capture in captures if capture.time > replaced_s).frame.size
    wait_until(lambda: source._feed._process._process.poll() is not None)


class UsbCamera:
    """As V4L2 does, it settles the rate by the format in force when the rate is asked for."""

    def __init__(self, *_):
        self.values = {cv2.CAP_PROP_FOURCC: int.from_bytes(b"YUYV", "little")}

    def set(self, key, value):
        raw = self.values[cv2.CAP_PROP_FOURCC].to_bytes(4, "little") != b"MJPG"
        self.values[key] = min(value, 10 if raw else 30) if key == cv2.CAP_PROP_FPS else value

    def get(self, key):
        return float(self.values[key])


def test_a_usb_camera_is_asked_for_mjpg(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", UsbCamera)
    device = opencv_camera.open_camera(parse_live("/dev/video2", (1920, 1080), 60))
    assert opencv_camera.describe_mode(device) == "1920x1080 MJPG at 30 fps"


PRETEND_DEVICE = """
import time, cv2, numpy

class Device:
    count = -1
    def __init__(self, *_): pass
    def set(self, *_): pass
    def release(self): pass
    def isOpened(self): return True
    def get(self, key): return 64.0
    def read(self):
        time.sleep(0.03)
        self.count += 1
        return True, numpy.full((64, 64, 3), 20 + 5 * (self.count % 32), numpy.uint8)

cv2.VideoCapture = Device
"""


def test_a_usb_camera_s_raw_recording_has_the_frames_that_were_dropped(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(PRETEND_DEVICE)
    monkeypatch.syspath_prepend(tmp_path)  # the capture process takes our path
    with open_source("/dev/null") as source:
        outputs = live_outputs(source=source, raw_output=str(tmp_path / "raw.mp4"))
        take(source, 1)
        take(source, 1, lambda capture: time.sleep(0.2) or capture.dropped >= 20)
        outputs.close()
    numbers = [frame_number(frame) for frame in read_video(tmp_path / "raw.mp4")[0]]
    missed = outputs.states[0].dropped  # by the encoder, on a busy machine
    assert len(numbers) + missed > 20
    assert sum((b - a) % 32 != 1 for a, b in itertools.pairwise(numbers)) <= missed


def test_an_oversized_camera_is_refused_before_a_frame_is_read(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", UsbCamera)
    device = opencv_camera.open_camera(parse_live("0", (9000, 9000)))
    with pytest.raises(DamenetError, match="9000x9000, past the limit"):
        next(opencv_camera.read_frames(device, "camera 0"))


def test_csi_without_gstreamer_names_the_cause_and_the_fix(monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(DamenetError, match=r"csi://0 needs GStreamer.*pip uninstall opencv-python"):
        open_source("csi://0")


def test_csi_asks_argus_for_the_sensor_size_and_rate():
    pipeline = parse_live("csi://1", (1920, 1080), 60).target
    assert pipeline.startswith("nvarguscamerasrc sensor-id=1 ! ")
    assert "width=1920,height=1080,framerate=60/1" in pipeline


def test_argus_gets_time_to_let_a_client_go(monkeypatch):
    """The camera is a child that takes longer to leave than any other kind is allowed."""
    leaving = [sys.executable, "-c", "import sys, time; sys.stdin.read(); time.sleep(1)"]
    monkeypatch.setattr(address, "_ARGUS_RELEASE_S", 60.0)
    monkeypatch.setattr(address, "_RELEASE_S", 0.01)
    monkeypatch.setattr(
        capture_process, "start_child", lambda _, **pipes: subprocess.Popen(leaving, **pipes)
    )
    for text, code in (("csi://0", 0), ("0", -signal.SIGKILL)):
        capture = capture_process.CaptureProcess()
        capture.connect(parse_live(text))
        capture.close()
        assert capture._process.returncode == code


@needs_gstreamer
@pytest.mark.parametrize("ending", ["", ",format=BGR ! appsink"])
def test_a_pipeline_gives_bgr_and_restarts_when_it_ends(caplog, ending):
    caplog.set_level(logging.INFO, "damenet")
    with open_source(TEST_PATTERN.format("num-buffers=4") + ending) as source:
        captures = list(itertools.islice(source, 6))
    assert list(captures[-1].frame[0, 0]) == pytest.approx([0, 0, 255], abs=3)
    assert ": 96x64" in caplog.text


@needs_gstreamer
@pytest.mark.parametrize(
    ("pipeline", "words"),
    [
        ("nosuchsrc user-pw=hunter2 ! queue", 'no element "nosuchsrc"'),
        ("videotestsrc ! ! queue", "syntax error"),
        (TEST_PATTERN.format("") + ",format=NV12 ! appsink", "does not deliver BGR"),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused(pipeline, words):
    with pytest.raises(DamenetError, match=words) as refusal, open_source(pipeline) as source:
        next(iter(source))
    assert "hunter2" not in str(refusal.value)
