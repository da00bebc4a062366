"""Slips in the output flags, which would otherwise cost the picture without a word."""

import logging
import socket

import pytest

from damenet import DamenetError, Restorer, open_source
from damenet.configs.stream import StreamConfig
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.live.inputs.process import CaptureProcess, Ended
from damenet.runtime.live.outputs.plan import plan_outputs
from tests.runtime.rig import PretendCamera, free_port, wait_until


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Planning opens no socket."""
    monkeypatch.chdir(tmp_path)
    for name, host in [("radio", "0.0.0.0"), ("group", "239.0.0.1/1")]:
        (tmp_path / f"{name}.sdp").write_text(f"c=IN IP4 {host}\nm=video 5600 RTP/AVP 96\n")
    return lambda **settings: plan_outputs(StreamConfig(**settings), True, None)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("rtsp://me:secret@localhost:8554/cam", "rtsp://127.0.0.1:8554/cam/"),
        ("rtsp://server/cam", "rtsp://me:secret@server:554/cam"),
        ("udp://0.0.0.0:5600", "udp://127.0.0.1:5600"),
        ("udp://239.0.0.1:5600", "udp://239.0.0.1:5600"),
        ("srt://:5600?passphrase=a-long-secret", "rtp://localhost"),
        ("radio.sdp", "rtp://127.0.0.1"),
        ("group.sdp", "rtp://239.0.0.1:5600"),
    ],
)
def test_an_output_that_is_the_input_is_refused(plan, source, output):
    with pytest.raises(DamenetError, match=r"to another (path|port)") as refusal:
        plan(input=source, output=output)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("rtsp://server/cam", "rtsp://server/drone"),
        ("rtsp://server/cam", "rtsp://server:8554/cam"),
        ("udp://0.0.0.0:5600", "udp://station:5600"),
        ("srt://127.0.0.1:5600", "rtp://127.0.0.1:5600"),
        ("radio.sdp", "rtp://station"),
        ("radio.sdp", "rtp://127.0.0.1:5602"),
        ("group.sdp", "rtp://127.0.0.1"),
    ],
)
def test_an_output_beside_the_input_is_taken(plan, source, output):
    planned = plan(input=source, output=output)
    assert len(planned.links) == 1


@pytest.mark.parametrize(
    "text", ["station:5600", "10.0.0.2:5600", "rtp:/station", "rtsp//server:8554/a", "udp:a:1"]
)
def test_a_mistyped_address_does_not_become_a_folder(plan, text):
    with pytest.raises(DamenetError, match="looks like an address"):
        plan(output=text)
    assert plan(output=f"./{text}/").recordings


@pytest.mark.parametrize("key", ["max_disk_gb", "segment_seconds"])
def test_a_recording_flag_with_no_recording_is_warned_of(plan, caplog, key):
    plan(output="flights/", **{key: 5})
    assert not caplog.messages
    plan(output="rtp://station", **{key: 5})
    assert f"ignoring --{key.replace('_', '-')}" in caplog.text


def test_the_log_says_where_the_video_goes(flying, caplog):
    caplog.set_level(logging.INFO, "damenet")
    url = f"rtp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    flying(output=url)
    wait_until(lambda: f"sending to {url}" in caplog.messages)


def test_a_run_that_never_had_a_frame_says_so_at_its_end(plan, backend, caplog):
    class Silent(PretendCamera):
        def __iter__(self):
            return iter(())

    Pipeline(StreamConfig(), Silent(), Restorer(backend=backend), plan()).run()
    assert "no frame of" in caplog.messages[-1]


def test_a_silent_sdp_file_says_what_to_check(tmp_path, monkeypatch):
    monkeypatch.setattr(CaptureProcess, "connect", lambda *_: None)
    monkeypatch.setattr(CaptureProcess, "receive", lambda _: Ended())
    (tmp_path / "a.sdp").write_text("c=IN IP4 127.0.0.1\nm=video 5600 RTP/AVP 96\n")
    with open_source(tmp_path / "a.sdp") as source:
        wait_until(lambda: "check its port, its codec" in (source.problem or ""))
