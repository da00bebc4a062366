"""What must not stop a flight's picture: its log, its model, its preview, its login."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from damenet import Restorer
from damenet.cli import stream as command
from damenet.runtime.app import watchers
from tests.runtime.rig import (
    ROOT,
    PretendCamera,
    frame_number,
    free_port,
    read_lines,
    read_video,
    wait_until,
)

LAUNCH = [sys.executable, "-m", "tests.runtime.launch"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    os.set_blocking(writer, True)
    yield reader, writer
    os.close(reader)
    os.close(writer)


def ask(port, path, body=None):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/{path}", body, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def test_a_log_that_nobody_reads_stops_neither_picture_nor_switch_nor_exit(tmp_path, full_pipe):
    port, telemetry = free_port(), tmp_path / "t.jsonl"
    flags = ["--camera", "--telemetry", telemetry, "--preview", str(port)]
    with subprocess.Popen(
        [*LAUNCH, '{"pretend_camera": 0.05}', *flags], env=ENVIRONMENT, stderr=full_pipe[1]
    ) as process:
        try:
            wait_until(lambda: read_lines(telemetry))
            assert ask(port, "bypass", b"true")["bypass"]
            wait_until(lambda: read_lines(telemetry)[-1]["mode"] == "bypass")
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_log_that_is_read_late_is_bounded_and_says_what_it_lost(full_pipe):
    program = (
        "import sys; from damenet.runtime.app.console import unblocked_console\n"
        "with unblocked_console():\n"
        "    for n in range(2000): sys.stderr.write(f'{n:0999}\\n')\n"
        "    print('written'); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": full_pipe[1]}
    with subprocess.Popen([sys.executable, "-c", program], env=ENVIRONMENT, **pipes) as process:
        assert process.stdout.readline() == b"written\n"
        log = b""
        while not log.endswith(b"1999\n"):
            log += os.read(full_pipe[0], 1 << 16)
        process.communicate(b"\n")
    assert b"lines were lost unread" in log
    assert len(log) < 1_000_000


@pytest.mark.parametrize("redirection", ["2>&- >&-", "2>/dev/full >/dev/full"])
def test_a_file_is_restored_with_nowhere_to_log(tmp_path, clip, redirection):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *LAUNCH, "{}"]
    flags = ["--input", clip, "--output", tmp_path / "o.mp4"]
    subprocess.run([*shell, *flags], env=ENVIRONMENT, check=True, timeout=120)
    assert len(read_video(tmp_path / "o.mp4")[0]) == 32


def test_a_dropped_login_finishes_the_files(launch, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # in case the tests run under nohup
    process = launch("--camera", "--output", "o.mp4", "--telemetry", "t.jsonl", pretend_camera=0.05)
    signal.signal(signal.SIGHUP, before)
    wait_until(lambda: len(read_lines(tmp_path / "t.jsonl")) > 3)
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 0
    recorded = [line for line in read_lines(tmp_path / "t.jsonl") if line["recordings"]]
    assert len(read_video(tmp_path / "o.mp4")[0]) == len(recorded)
    assert "factors: low_light" in process.log


@pytest.mark.parametrize("manifest", [None, "{ damaged"])
def test_without_a_model_the_raw_picture_is_recorded(stream, tmp_path, monkeypatch, clip, manifest):
    monkeypatch.setattr(command, "open_source", lambda *_: PretendCamera())
    monkeypatch.setattr("damenet.runtime.app.controls.Restorer", Restorer)
    if manifest:
        (tmp_path / "broken").mkdir()
        (tmp_path / "broken/manifest.json").write_text(manifest)
    flags = ["--model", "broken", "--output", "o.mp4", "--telemetry", "t.jsonl"]
    run = stream("--camera", "--max-frames", 3, *flags)
    assert run.code == 1
    assert "the raw picture goes out" in run.log
    assert frame_number(read_video(tmp_path / "o.mp4")[0][-1]) == 2
    assert all("broken" in line["fault"] for line in read_lines(tmp_path / "t.jsonl"))
    assert stream("--input", clip, "--model", "broken", "--output", "file.mp4").code == 1
    assert not (tmp_path / "file.mp4").exists()


def test_a_taken_port_is_reported_and_had_once_it_is_free(flying, tmp_path, monkeypatch):
    monkeypatch.setattr(watchers, "RETRY_S", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monitor = flying(preview=port, output=str(tmp_path / "o.mp4")).monitor
        wait_until(lambda: monitor.status().recording == "recording")
        assert "no preview: cannot serve" in monitor.status().line
    wait_until(lambda: "no preview" not in monitor.status().line)
    assert ask(port, "status")["backend"] == "fake"


def test_a_taken_port_is_an_error_if_the_preview_is_all_there_is(stream, monkeypatch):
    monkeypatch.setattr(command, "open_source", lambda *_: PretendCamera())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = stream("--camera", "--preview", taken.getsockname()[1])
    assert (run.code, run.error.count("\n")) == (1, 1)
