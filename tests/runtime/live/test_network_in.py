import ctypes.util
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest

from damenet import DamenetError, open_source
from damenet.runtime.live.inputs.address import parse_live
from damenet.runtime.live.transport import srt
from tests.runtime.rig import (
    ROOT,
    RtspCamera,
    ffmpeg,
    frame_number,
    free_rtp_port,
    live_outputs,
    needs,
    numbered_frame,
    read_lines,
    read_video,
    result_of,
    take,
    wait_until,
    write_loop,
)

pytestmark = needs("mediamtx", "ffmpeg")
PHRASE = "passphrase=open-sesame@1"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sender(peers, kind, clip):
    """What to open, the peer, and how to start that."""
    if kind.startswith("rtsp"):
        camera = peers(RtspCamera, clip, kind[-3:])
        return camera.url, camera, camera.start
    peer, port = peers(), free_rtp_port()
    there = f"127.0.0.1:{port}"
    if kind == "sdp":
        name = "H265" if "h265" in clip.name else "H264"
        lines = ["v=0", "c=IN IP4 127.0.0.1", f"m=video {port} RTP/AVP 96"]
        Path("camera.sdp").write_text("\n".join([*lines, f"a=rtpmap:96 {name}/90000\n"]))
    ours, output = {
        "sdp": ("camera.sdp", ["-f", "rtp", f"rtp://{there}"]),
        "udp": (f"udp://{there}", ["-f", "mpegts", f"udp://{there}?pkt_size=1316"]),
        "srt caller": (
            f"srt://{there}?{PHRASE}",
            ["-f", "mpegts", f"srt://{there}?mode=listener&{PHRASE}"],
        ),
        "srt listener": (f"srt://{there}?mode=listener", ["-f", "mpegts", f"srt://{there}"]),
    }[kind]
    if kind == "srt listener":  # FFmpeg gives up after one call
        output[-1] += "?connect_timeout=60000"
    return ours, peer, lambda: peer.play(clip, *output)


def assert_in_order(captures):
    """Each frame is one of the clip's, and its index counts those dropped on the way."""
    for capture in captures:
        level = 20 + 5 * frame_number(capture.frame)
        assert np.abs(capture.frame.astype(int) - level).max() <= 2
    assert len({(frame_number(c.frame) - c.index) % 32 for c in captures[-5:]}) == 1


@pytest.mark.parametrize(
    ("kind", "codec", "returns"),
    [
        ("rtsp udp", "h264", True),
        ("udp", "h264", False),
        ("sdp", "h265", False),
        ("srt caller", "h264", False),
        # Nothing tells these that the peer has gone, so each waits out a time-out.
        pytest.param("udp", "h265", True, marks=pytest.mark.slow),
        pytest.param("sdp", "h264", True, marks=pytest.mark.slow),
        pytest.param("srt caller", "h265", True, marks=pytest.mark.slow),
        pytest.param("srt listener", "h264", True, marks=pytest.mark.slow),
    ],
)
def test_a_network_stream_plays_and_resumes(peers, tmp_path, caplog, kind, codec, returns):
    address, peer, start = sender(peers, kind, write_loop(tmp_path / f"{codec}.ts", codec))
    start()
    with open_source(address) as source:
        assert_in_order(take(source, 10))
        if returns:
            peer.kill()
            wait_until(lambda: source.problem)
            gone_s = time.time()
            started = [start()]

            def resumed():
                # A caller that got in before the last one's silence was noticed is hung up on.
                if kind == "srt listener" and started[-1].poll() is not None:
                    started.append(start())
                return source.problem is None

            wait_until(resumed)
            assert_in_order(take(source, 10, lambda capture: capture.time > gone_s))
    assert "sesame" not in caplog.text + source.name


def test_a_wrong_passphrase_is_named_but_not_shown(peers, tmp_path, capfd):
    address, _, start = sender(peers, "srt caller", write_loop(tmp_path / "a.ts"))
    start()
    with open_source(address.replace("open", "shut")) as source:
        problem = wait_until(lambda: "passphrase" in (source.problem or "") and source.problem)
    assert "sesame" not in problem + "".join(capfd.readouterr())


def test_h265_joined_between_keys_shows_no_grey_and_follows_size_and_colour(peers, tmp_path):
    """One stream of two parts, each with one key picture, and the first in BT.709."""
    for name, size, matrix in (("a", "96x64", "bt709"), ("b", "128x96", "smpte170m")):
        ffmpeg(
            *("-f", "lavfi", "-i", f"color=0x20C040:{size}:30:d=0.6,format=rgb24"),
            *("-vf", f"scale=out_color_matrix={matrix}:flags=accurate_rnd,format=yuv420p"),
            *("-colorspace", matrix, "-c:v", "libx265", "-preset", "ultrafast", "-bf", 0),
            *("-x265-params", "log-level=none", "-output_ts_offset", 0.6 * (name == "b")),
            f"{name}.ts",
        )
    Path("both.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    camera = peers(RtspCamera, tmp_path / "both.ts")
    camera.start()
    with open_source(camera.url) as source:
        outputs = live_outputs(source=source, raw_output="raw.mp4")
        captures = take(source, 45)
        outputs.close()
    assert {capture.frame.shape for capture in captures} == {(64, 96, 3), (96, 128, 3)}
    for capture in captures:
        assert np.abs(capture.frame - np.array([0x40, 0xC0, 0x20])).max() <= 4
    sizes = [{f.shape for f in read_video(path)[0]} for path in Path().glob("raw*.mp4")]
    assert len(sizes) > 1
    assert all(len(in_one_file) == 1 for in_one_file in sizes)


def record_slowly(source, name):
    """The restorer takes one frame in six. Returns the telemetry's lines."""
    outputs = live_outputs(source=source, raw_output=name, telemetry="t.jsonl")
    for _ in range(8):
        (capture,) = take(source, 1)
        outputs.write(result_of(capture.frame, frame_number(capture.frame), capture.time))
        time.sleep(0.2)
    wait_until(lambda: len(read_lines(Path("t.jsonl"))) == 8)
    outputs.close()
    assert not outputs.failures
    return read_lines(Path("t.jsonl"))


def slices_in(path):
    with av.open(str(path)) as container:
        return [bytes(packet)[-8:] for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    ("codec", "b_frames", "name"),
    [("h264", 0, "raw.mp4"), ("h265", 2, "raw.mkv")],
)
def test_the_raw_recording_is_a_copy_of_every_frame(peers, tmp_path, codec, b_frames, name):
    clip = write_loop(tmp_path / "loop.mp4", codec, bf=str(b_frames))
    camera = peers(RtspCamera, clip)
    camera.start()
    with open_source(camera.url) as source:
        lines = record_slowly(source, name)
    frames, times_s, _ = read_video(name)
    whole = len(frames) - b_frames  # the end may fall between a frame and its B-frames
    assert whole > 30
    assert set(np.diff([frame_number(frame) for frame in frames[:whole]]) % 32) == {1}
    assert np.median(np.diff(times_s)) == pytest.approx(1 / 30, abs=1e-3)
    assert set(slices_in(name)) <= set(slices_in(clip))
    places = [(line["index"], place) for line in lines for place in line["recordings"]]
    assert len(places) > 4
    for number, place in places:
        assert frame_number(frames[place["frame"]]) == number
        assert times_s[place["frame"]] - times_s[0] == pytest.approx(place["time"], abs=2e-3)


def test_a_camera_with_another_codec_is_encoded_for_the_raw_recording(peers, tmp_path):
    frames = [numbered_frame(n) for n in range(32)]
    ffmpeg("-i", write_loop(tmp_path / "a.mp4", frames=frames), "-c:v", "mpeg4", "-q:v", 2, "b.mp4")
    camera = peers(RtspCamera, tmp_path / "b.mp4")
    camera.start()
    with open_source(camera.url) as source:
        lines = record_slowly(source, "raw.mp4")
    numbers = [frame_number(frame) for frame in read_video("raw.mp4")[0]]
    assert len(numbers) > 30
    assert np.median(np.diff(numbers) % 32) == 1
    assert numbers[lines[-1]["recordings"][0]["frame"]] == lines[-1]["index"]


def test_a_camera_past_the_size_limit_is_refused(peers, tmp_path):
    clip = write_loop(tmp_path / "wide.ts", "h265", [numbered_frame(0, (16400, 64))] * 2)
    address, _, start = sender(peers, "udp", clip)
    start()
    with pytest.raises(DamenetError, match="16400x64, past"), open_source(address) as source:
        take(source, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("udp://127.0.0.1", "expected udp://HOST:PORT"),
        ("udp://127.0.0.1:70000", "expected udp://HOST:PORT"),
        ("udp://127.0.0.1:5600?fifo=1", "the options are"),
        ("srt://127.0.0.1:9000?passphrase=hunter2", "10 to 79 characters"),
        ("srt://127.0.0.1:9000?passphrase=0123456789&hunter2", "%26"),
        ("srt://127.0.0.1:9000?latency=120000", "microseconds"),
        ("srt://127.0.0.1:9000?mode=rendezvous", "caller or listener"),
        ("srt://:9000?mode=caller", "needs a host"),
        ("rtsp://", "expected rtsp://HOST:PORT/PATH"),
        ("rtsp://me:hunter2@127.0.0.1:port/a", "expected rtsp://HOST:PORT/PATH"),
        ("rtp://127.0.0.1:5600", "as an .sdp file"),
        ("missing.sdp", "does not exist"),
        ("sound.sdp", "describes no RTP video"),
    ],
)
def test_a_bad_address_gets_one_line_at_the_start(stream, text, words):
    Path("sound.sdp").write_text("v=0\nc=IN IP4 127.0.0.1\nm=audio 5600 RTP/AVP 0\n")
    run = stream("--input", text, "--output", "o.mp4")
    assert (run.code, run.error.count("\n")) == (1, 1)
    assert words in run.error
    assert "hunter2" not in run.error + run.log


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_libsrt_is_stopped_at_exit_though_it_was_started_twice():
    program = """
import atexit, os, time
from damenet.runtime.live.transport.srt import load_libsrt

def report():
    time.sleep(0.2)  # a joined thread leaves /proc a moment later
    print(len(os.listdir("/proc/self/task")) - before, flush=True)
    os._exit(0)

atexit.register(report)
before = len(os.listdir("/proc/self/task"))
for _ in range(2):
    load_libsrt.cache_clear()
    load_libsrt()
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert done.stdout == b"0\n", done.stderr


@pytest.mark.parametrize(
    ("release", "words"),
    [
        ({"ID_LIKE": "debian", "VERSION_CODENAME": "jammy"}, "apt install libsrt1.4-gnutls"),
        ({"ID_LIKE": "debian", "VERSION_CODENAME": "noble"}, "apt install libsrt1.5-gnutls"),
        ({"ID": "fedora"}, "your system's srt package"),
    ],
)
def test_srt_without_its_library_names_this_system_s_package(monkeypatch, release, words):
    monkeypatch.setattr(ctypes.util, "find_library", lambda _: None)
    monkeypatch.setattr(srt.platform, "freedesktop_os_release", lambda: release)
    srt.load_libsrt.cache_clear()
    with pytest.raises(DamenetError, match=words):
        open_source("srt://127.0.0.1:9000")


def test_a_url_that_ends_in_sdp_is_still_a_url():
    assert parse_live("rtsp://127.0.0.1/live.sdp").kind == "rtsp"
