import logging
import shutil
import socket
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from damenet import Restorer
from damenet.runtime.app.journal import Journal
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.systemd import ServiceWatchdog
from damenet.runtime.live.outputs.outputs import OutputState
from damenet.runtime.live.outputs.overlay import overlay
from tests.runtime.rig import (
    ROOT,
    PretendCamera,
    needs,
    numbered_frame,
    read_lines,
    result_of,
    wait_until,
)

HAZE = {"mode": "restored", "active": ("haze",), "tier": "tone", "wanted_tier": "tone"}
UNIT = ROOT / "deploy/damenet.service"


class Flight:
    """A monitor on a clock of our own, behind a 30 fps camera."""

    def __init__(self, backend):
        self.now_s, self._dropped = 0.0, 0
        self.monitor = Monitor(Restorer(backend=backend), clock=lambda: self.now_s)

    def fly(self, seconds, fps=30, camera_fps=30, **fields):
        for _ in range(round(seconds * fps)):
            self.now_s += 1 / fps
            self._dropped += camera_fps / fps - 1
            result = replace(result_of(numbered_frame(0)), dropped=int(self._dropped), **fields)
            self.monitor.update(result)
        return self.monitor.status()

    def wait(self, seconds):
        self.now_s += seconds
        return self.monitor.status()


@pytest.fixture
def flight(backend):
    return Flight(backend)


def texts(status):
    return [problem.text for problem in status.problems]


def test_the_rate_is_the_real_one_and_nothing_is_claimed_without_frames(flight):
    assert flight.wait(0).state == "lost"
    status = flight.fly(4, fps=24, **HAZE)
    assert (status.fps, status.source_fps) == pytest.approx((24, 30), abs=0.5)
    assert status.line == "removing haze, tone tier, 24.0 fps, not recording"
    status = flight.wait(3)
    assert (status.signal, status.fps, status.tier) == (False, 0, None)
    assert flight.fly(1).fps == pytest.approx(30)


def test_falling_behind_is_told_from_a_slow_camera_and_does_not_flap(flight):
    assert not flight.fly(4, fps=5, camera_fps=5).behind
    assert texts(flight.fly(4, fps=10)) == ["falling behind"]
    assert flight.fly(4, fps=17).behind
    assert not flight.fly(4, fps=21).behind
    assert not flight.fly(4, fps=17).behind


@pytest.mark.parametrize("fields", [HAZE, {}])
def test_a_fall_back_is_told_even_if_it_leaves_the_picture_untouched(flight, fields):
    status = flight.fly(1, **fields | {"wanted_tier": "photo"})
    assert status.as_json()["fallen_back"]
    assert texts(status) == ["fallen back to the tone tier"]
    assert "clean" not in status.line


def test_the_overlay_names_the_tier():
    frame = result_of(numbered_frame(0, (640, 360)))
    tiers = [("tone", "tone"), ("photo", "photo"), ("tone", "photo"), (None, "photo")]
    results = [replace(frame, mode="restored", tier=a, wanted_tier=b) for a, b in tiers]
    assert len({overlay(result)[:40].tobytes() for result in results}) == len(tiers)


def test_a_stuck_restorer_is_not_blamed_on_the_camera(flight):
    flight.fly(1)
    flight.monitor.take()
    assert texts(flight.wait(5)) == ["waiting for the restorer"]


def test_a_cameras_outage_is_not_blamed_on_the_restorer(flight):
    flight.fly(1)
    flight.wait(100)
    flight.monitor.take()
    assert flight.wait(0.1).state == "lost"
    status = flight.wait(5)
    assert (status.state, status.silent_s) == ("stalled", pytest.approx(5.1))


def test_outputs_and_the_disk_are_reported(flight, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e8))
    outputs = [OutputState("a.mp4", "recording", "ok", None, tmp_path, 0)]
    flight.monitor.watch_outputs(lambda: outputs)
    wait_until(lambda: flight.wait(0).free_disk_gb)
    flight.monitor.close()
    assert flight.fly(1).recording == "recording"
    assert flight.wait(3).recording == "waiting"
    outputs.append(OutputState("b.mp4", "raw", "failed", "Read-only", tmp_path, 0))
    status = flight.fly(1)
    assert status.recording == "failed"
    assert list(map(str, status.problems)) == [
        "raw recording failed: b.mp4: Read-only",
        "disk nearly full: 0.20 GB free",
    ]


def test_engines_that_were_refused_are_explained(backend):
    backend.reason = "built in another power mode"
    assert "on the CPU: built in another power mode" in Flight(backend).fly(1).line


def test_the_summary_counts_time_and_not_frames(flight):
    flight.fly(2, **HAZE)
    flight.fly(3, fps=10, mode="restored", active=("haze", "rain"), tier="photo")
    flight.wait(10)
    flight.fly(1, **HAZE | {"wanted_tier": "photo"})
    flight.fly(0.1, mode="fault", fault="NaN")
    flight.wait(5)
    flight.monitor.end()
    assert flight.monitor.tally.summary() == [
        "123 frames: 120 restored, 3 fault, 60 more dropped to stay live",
        "factors: haze 6.0 s, rain 3.0 s",
        "tiers: tone 3.0 s, photo 3.0 s, untouched 0.1 s; "
        "fallen back for 1.0 s to hold the frame rate",
        "losses of signal: 2, 15.0 s in all",
        "faults: 3, the last being: NaN",
    ]


def test_a_file_is_summed_up_in_its_own_time(stream, clip):
    log = stream("--input", clip, "--tier", "tone").log
    assert "factors: low_light 1.1 s" in log
    assert "tiers: tone 1.1 s" in log


def test_the_log_gets_each_change_and_a_line_a_minute(flight, caplog):
    caplog.set_level(logging.INFO, "damenet")
    journal = Journal(lambda: flight.now_s)
    for second in range(80):
        journal.report(flight.wait(1) if second >= 70 else flight.fly(1, 5, 5))
    assert [record.levelname for record in caplog.records] == ["INFO", "INFO", "WARNING"]
    assert "no signal from the camera" in caplog.messages[-1]


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notify")
        listener.settimeout(60)
        yield lambda: listener.recv(4096).decode().splitlines()


@pytest.mark.parametrize(
    ("source", "stuck", "silent_s", "fed"),
    [
        ("csi://0", False, 10, True),
        ("csi://0", False, 40, False),
        ("nvarguscamerasrc ! appsink", False, 40, False),
        ("camera 0", False, 4000, True),
        ("camera 0", True, 10, True),
        ("camera 0", True, 40, False),
    ],
)
def test_the_watchdog_starves_only_if_a_restart_could_help(
    flight, systemd, source, stuck, silent_s, fed
):
    flight.fly(1)
    if stuck:
        flight.monitor.take()
    ServiceWatchdog(source).report(flight.wait(silent_s))
    assert ("WATCHDOG=1" in systemd()) == fed


def test_a_flight_tells_systemd_how_it_is(stream, systemd, monkeypatch):
    monkeypatch.setattr("damenet.cli.stream.open_source", lambda *_: PretendCamera(0.05))
    monkeypatch.setattr("damenet.runtime.app.pipeline._REPORT_S", 0)
    assert stream("--camera", "--output", "o.mp4", "--tier", "tone", "--max-frames", 9).code == 0
    assert {"READY=1", "WATCHDOG=1"} < set(systemd())
    wait_until(lambda: systemd()[1].startswith("STATUS=removing low_light, tone tier"))


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    text = UNIT.read_text().replace("/opt/damenet/venv/bin/damenet", "/bin/true")
    (tmp_path / UNIT.name).write_text(text)
    check = subprocess.run(["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True)
    assert UNIT.name.encode() not in check.stderr
    assert "\nAfter=nvargus-daemon.service nvpmodel.service\n" in text


@pytest.mark.parametrize(("ending", "calls"), [("watchdog", 2), ("success", 0), ("exit-code", 0)])
def test_the_unit_restarts_the_camera_daemon_only_after_a_hang_or_a_kill(tmp_path, ending, calls):
    script = UNIT.read_text().partition("/bin/sh -c '")[2].partition("'")[0].replace("$$", "$")
    (tmp_path / "systemctl").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "systemctl").chmod(0o755)
    environment = {"PATH": str(tmp_path), "SERVICE_RESULT": ending}
    said = subprocess.check_output(["/bin/sh", "-c", script], env=environment, text=True)
    assert said.count("nvargus-daemon\n") == calls


def test_the_line_says_what_the_controls_hold_back(flight):
    flight.monitor.change({"factor": {"snow": "off"}, "strength": 0.5}, "a test")
    assert "30.0 fps, snow off, strength 0.5, not recording" in flight.fly(1, **HAZE).line
    assert "snow" not in flight.fly(1, mode="bypass").line


@pytest.mark.parametrize(
    ("controls", "words"),
    [
        ({"protect": [[96, 0, 8, 8]]}, "96,0,8,8 is outside the 96x64 picture"),
        ({"protect": [[0, 0, 8, 8], [0, 64, 8, 8]]}, "0,64,8,8 is outside"),
        ({"protect": [[95, 63, 800, 800]]}, None),
        ({"tier": "tone", "factor": {"rain": "on"}}, "the tone tier cannot remove rain"),
        ({"tier": "tone", "factor": {"haze": "on"}}, None),
        ({"factor": {"rain": "on"}}, None),
    ],
)
def test_a_control_that_can_have_no_effect_is_a_warning(flight, controls, words):
    flight.monitor.change(controls, "a test")
    status = flight.fly(1)
    assert [problem.level for problem in status.problems] == (["warning"] if words else [])
    assert (words or "") in status.line


@pytest.mark.parametrize(("kept", "removed"), [("snow", "rain"), ("rain", "snow")])
def test_removing_rain_or_snow_warns_that_the_other_may_go_too(flight, kept, removed):
    removing = HAZE | {"active": (removed,)}
    assert not flight.fly(1, **removing).problems
    flight.monitor.change({"factor": {kept: "off"}}, "a test")
    assert not flight.fly(1, **HAZE).problems
    assert f"switch {removed} off too" in flight.fly(1, **removing).line


def test_a_file_warns_of_such_a_control_too(stream, clip):
    assert "covers nothing" in stream("--input", clip, "--protect", "0,680,300,40").log


def test_a_second_link_that_goes_down_is_logged_like_the_first(flight, caplog):
    journal, outputs = Journal(lambda: flight.now_s), []
    flight.monitor.watch_outputs(lambda: outputs)
    for name in ("first", "second"):
        outputs.append(OutputState(name, "link", "unreachable", "refused", None, 0))
        journal.report(flight.fly(3))
        assert f"{name}: refused" in caplog.messages[-1]


def test_a_slow_first_frame_does_not_make_the_camera_look_fast(flight):
    first = result_of(numbered_frame(0))
    for now_s, latency_ms, dropped in [(1.0, 1000, 0), (1.02, 20, 9)]:
        flight.now_s = now_s
        flight.monitor.update(replace(first, latency_ms=latency_ms, dropped=dropped))
    assert flight.monitor.status().source_fps == pytest.approx(10)


def test_snow_that_is_left_in_is_named_with_the_size_that_would_fit(flight):
    held = {"mode": "unrestored", "left": ("snow",), "wanted_tier": "video"}
    status = flight.fly(2, **held, fitting_size=(640, 360))
    facts = status.as_json()
    assert (facts["state"], facts["left"], facts["frame"]["left"]) == (
        "unrestored",
        *[["snow"]] * 2,
    )
    assert facts["fitting_size"] == [640, 360]
    assert status.line.startswith("left as it is, snow not removed")
    assert "--size 640x360 would fit" in status.line
    flight.fly(1 / 30, **HAZE)
    assert flight.monitor.tally.summary()[1:] == [
        "left in: snow 2.0 s",
        "tiers: untouched 2.0 s; fallen back for 2.0 s to hold the frame rate, "
        "and --size 640x360 would fit",
    ]
    assert flight.wait(3).as_json()["left"] == []


def test_the_status_and_telemetry_name_what_really_runs(flying, backend, tmp_path):
    backend.device, backend.precision = "a GPU", "fp16"
    facts = flying(telemetry=tmp_path / "t.jsonl").monitor.status().as_json()
    assert (facts["device"], facts["precision"]) == ("a GPU", "fp16")
    line = wait_until(lambda: read_lines(tmp_path / "t.jsonl"))[0]
    assert line["model_id"] == facts["model_id"] == backend.manifest.model_id
