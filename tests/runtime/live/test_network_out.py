import socket
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest

from damenet.configs.stream import StreamConfig
from damenet.runtime.live.outputs.plan import Advert, plan_outputs
from damenet.runtime.live.transport import rtsp
from tests.runtime.rig import (
    PASSWORD,
    MediaMtx,
    feed,
    frame_number,
    free_port,
    free_rtp_port,
    live_outputs,
    needs,
    numbered_frame,
    read_video,
    result_of,
    wait_until,
)

pytestmark = needs("mediamtx", "ffmpeg")
PHRASE = "passphrase=open-sesame"
QUICK = ("-probesize", 12_000, "-analyzeduration", 1_500_000, "-fpsprobesize", 0)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def sending(**settings):
    """Numbered frames go out at 30 fps, on a clock that makes every sixth a key."""
    outputs, done = live_outputs(**settings), threading.Event()

    def run():
        for index in count():
            outputs.write(result_of(numbered_frame(index), index, 1.7e9 + index / 6))
            if done.wait(1 / 30):
                return

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield outputs
    finally:
        done.set()
        thread.join()
        outputs.close(60)
    assert not outputs.failures


def receive(peer, codec, *arguments):
    """FFmpeg joins the stream, copies 12 pictures of it, and leaves."""

    def copied():
        output = ("-c", "copy", "-frames:v", 12, "-y", "got.ts")
        return peer.spawn("ffmpeg", "-nostdin", *QUICK, *arguments, *output).wait(60) == 0

    wait_until(copied)
    with av.open("got.ts") as container:
        assert container.streams.video[0].name == {"h265": "hevc"}.get(codec, codec)
    numbers = [frame_number(frame) for frame in read_video("got.ts")[0]]
    assert len(numbers) == 12
    assert np.median(np.diff(numbers) % 32) == 1


def state_of(outputs):
    return outputs.states[0].state


@pytest.mark.parametrize(
    ("scheme", "codec"),
    [("rtsp", "h264"), ("rtsp", "h265"), pytest.param("srt", "h264", marks=pytest.mark.slow)],
)
def test_a_server_gets_the_stream_again_when_it_comes_back(peers, caplog, scheme, codec):
    server = peers(MediaMtx)
    url = server.url.replace("camera", "drone")
    played = url.replace(PASSWORD, PASSWORD.replace("#", "%23").replace("@", "%40"))
    if scheme == "srt":
        stream_id = f"#!::m=publish,r=drone,u=pilot,s={PASSWORD}"
        url = f"srt://127.0.0.1:{server.srt_port}?streamid={stream_id}"
    with sending(output=url, codec=codec) as outputs:
        for visit in range(1 if codec == "h265" else 2):
            if visit:
                server.kill()
                wait_until(lambda: state_of(outputs) == "unreachable")
                assert outputs.states[0].reason
            server.start()
            wait_until(lambda: state_of(outputs) == "ok")
            receive(peers(), codec, "-rtsp_transport", "tcp", "-i", played)
        assert "s3cr3t" not in caplog.text + str(outputs.states)


@pytest.mark.parametrize(
    ("kind", "codec"),
    [("udp", "h265"), ("rtp", "h265"), ("caller", "h265"), ("listener", "h264")],
)
def test_one_receiver_after_another_joins_the_stream(peers, kind, codec):
    port = free_rtp_port()
    there = f"127.0.0.1:{port}"
    lines = ["v=0", "c=IN IP4 127.0.0.1", f"m=video {port} RTP/AVP 96", "a=rtpmap:96 H265/90000"]
    Path("in.sdp").write_text("\n".join(lines))
    ours, theirs = {
        "udp": (f"udp://{there}", ["-i", f"udp://{there}?localaddr=127.0.0.1"]),
        "rtp": (f"rtp://{there}", ["-protocol_whitelist", "file,udp,rtp", "-i", "in.sdp"]),
        "caller": (f"srt://{there}?{PHRASE}", ["-i", f"srt://{there}?mode=listener&{PHRASE}"]),
        "listener": (f"srt://{there}?mode=listener&{PHRASE}", ["-i", f"srt://{there}?{PHRASE}"]),
    }[kind]
    with sending(output=ours, codec=codec):
        for _ in range(2):
            receive(peers(), codec, *theirs)


def test_a_refused_login_is_named_but_not_shown(peers, caplog, capfd):
    server = peers(MediaMtx)
    server.start()
    with sending(output=server.url.replace("camera", "drone").replace("tail", "wr0ng")) as outputs:
        wait_until(lambda: "401" in (outputs.states[0].reason or ""))
    assert "wr0ng" not in caplog.text + str(outputs.states) + "".join(capfd.readouterr())


def test_a_server_that_never_answers_holds_up_nothing_else(monkeypatch):
    monkeypatch.setattr(rtsp, "_ANSWER_TIMEOUT_S", 600)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"rtsp://127.0.0.1:{server.getsockname()[1]}/drone"
        outputs = live_outputs(output=[url, "out.mp4"])
        feed(outputs, [0])
        with server.accept()[0]:
            feed(outputs, np.arange(1, 40) / 30)
            outputs.close(60)
    assert not outputs.failures
    assert len(read_video("out.mp4")[0]) == 40


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_the_link_has_a_bit_rate_apart_from_the_recording(codec):
    noise = np.random.default_rng(0).integers(0, 256, (8, 64, 96, 3), np.uint8)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        url = f"rtp://127.0.0.1:{receiver.getsockname()[1]}"
        outputs = live_outputs(output=[url, "out.mp4"], link_kbps=100, codec=codec)
        sent_bytes = 0
        for index in range(90):
            outputs.write(result_of(noise[index % 8], index, index / 30))
            while True:
                packet = receiver.recv(2000)
                sent_bytes += len(packet) - 12
                if packet[1] >> 7:  # the marker bit ends a frame
                    break
            wait_until(lambda: not any(each._items for each in outputs._encoders))
        outputs.close()
    assert 40 < sent_bytes * 8 / 3000 < 125
    assert Path("out.mp4").stat().st_size > 4 * sent_bytes
    assert len(read_video("out.mp4")[0]) == 90


def test_a_file_is_sent_whole_over_srt(stream, clip, peers):
    there = f"srt://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    theirs = ("-i", f"{there}?connect_timeout=60000", "-c", "copy", "got.ts")
    receiver = peers().spawn("ffmpeg", "-nostdin", *theirs)
    assert stream("--input", clip, "--output", f"{there}?mode=listener", "--bypass").code == 0
    receiver.wait(60)
    assert [frame_number(frame) for frame in read_video("got.ts")[0]] == list(range(32))


def test_a_file_run_fails_if_its_server_is_not_there(stream, clip):
    run = stream("--input", clip, "--output", f"rtsp://me:hunter2@127.0.0.1:{free_port()}/drone")
    assert run.code == 1
    assert run.error.endswith("/drone: Connection refused\n")
    assert "hunter2" not in run.error + run.log


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("udp://127.0.0.1", "expected udp://HOST:PORT"),
        ("udp://:5600", "the receiver's address"),
        ("udp://127.0.0.1:5600?ttl=0", "ttl is from 1 to 255"),
        ("srt://127.0.0.1:0", "expected srt://HOST:PORT"),
        ("srt://127.0.0.1:9000?passphrase=hunter2", "10 to 79 characters"),
        ("rtsp://me:hunter2@127.0.0.1:8554", "needs a path"),
        ("rtsp://127.0.0.1:99999/a", "expected rtsp://HOST:PORT/PATH"),
        ("rtmp://127.0.0.1/live?key=hunter2", "expected rtp://HOST:PORT, udp://"),
    ],
)
def test_a_bad_address_gets_one_line_at_the_start(stream, url, words):
    run = stream("--demo", "--output", url, "--output", "o.mp4")
    assert (run.code, run.error.count("\n")) == (1, 1)
    assert words in run.error
    assert "hunter2" not in run.error + run.log
    assert not Path("o.mp4").exists()


@pytest.mark.parametrize(
    ("urls", "advert"),
    [
        (["udp://ground:5000", "rtp://ground"], Advert("rtp", "5600")),
        (["srt://ground:9000", "udp://ground:5000"], Advert("udp", "5000")),
        (["rtsp://me:a@b@board:8554/drone?key=c"], Advert("rtsp", "rtsp://board:8554/drone")),
        (["rtsp://127.0.0.1:8554/drone", "out.mp4"], None),
    ],
)
def test_a_ground_station_is_told_of_a_stream_that_it_can_play(urls, advert):
    assert plan_outputs(StreamConfig(output=urls), True, None).advert == advert
