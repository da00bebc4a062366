"""Streams over UDP, sent from this process a datagram at a time."""

import base64
import socket
import struct
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread, Timer
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet import open_source
from damenet.runtime.live.inputs import network
from damenet.runtime.live.inputs.demuxing import Incoming
from damenet.runtime.live.outputs.h264 import X264, X265
from damenet.runtime.live.outputs.muxer import Muxer
from damenet.runtime.live.transport import rtp, udp
from damenet.runtime.live.transport.assembly import Joined, Piece
from damenet.runtime.live.transport.bitstream import Packet, Track, Tracks
from tests.runtime.probes import payloads, write_flight, write_synchronous_klv
from tests.runtime.rig import (
    chunks,
    ffmpeg,
    frame_number,
    free_port,
    live_outputs,
    needs,
    numbered_frame,
    read_video,
    result_of,
    send_datagrams,
    take,
    wait_until,
)


@pytest.fixture
def port(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return free_port(socket.SOCK_DGRAM)


def coded(kind, numbers, size_wh=(96, 64)):
    """Only the first is a key. A grainy corner makes each too large for one RTP packet."""
    rng = np.random.default_rng(0)
    with closing(kind(size_wh[::-1], 30, True, None)) as encoder:
        for index, number in enumerate(numbers):
            frame = numbered_frame(number, size_wh)
            frame[:16] = rng.integers(0, 255, frame[:16].shape)
            yield encoder.encode(frame, 3000 * index)[0]


def as_rtp(kind, numbers, size_wh=(96, 64), **options):
    written, codec = [], "hevc" if kind is X265 else "h264"
    options = {key: str(value) for key, value in options.items()} | {"rtpflags": "skip_rtcp"}
    sink = SimpleNamespace(write=written.append)
    with av.open(sink, "w", "rtp", container_options=options, buffer_size=300) as container:
        for index, data in enumerate(coded(kind, numbers, size_wh)):
            packet = Packet(data, not index, index, 3000 * index, 3000, codec)
            muxer = muxer if index else Muxer(container, packet)  # noqa: F821
            muxer.write(packet)
    return written


def reaching(number):
    return lambda capture: frame_number(capture.frame) >= number


@pytest.mark.parametrize("kind", [X264, X265])
def test_video_with_no_container_plays_and_is_recorded_whole(port, kind):
    with open_source(f"udp://127.0.0.1:{port}", (48, 48)) as source:
        outputs = live_outputs(source=source, raw_output="raw.mp4")
        send_datagrams(port, chunks(b"".join(coded(kind, range(20))), 1460))
        (capture,) = take(source, 1, reaching(18))
        outputs.close()
    assert (capture.picture.size_hw, capture.picture.coding.bits) == ((32, 48), 8)
    frames = read_video("raw.mp4")[0]
    assert [frame_number(frame) for frame in frames[:18]] == list(range(18))
    assert frames[0].shape == (64, 96, 3)


def test_a_camera_that_stops_stays_lost_and_its_last_frames_are_recorded(port):
    with open_source(f"udp://127.0.0.1:{port}") as source:
        outputs = live_outputs(source=source, raw_output="raw.ts")
        send_datagrams(port, chunks(write_flight(Path("a.ts"), 20).read_bytes()))
        wait_until(lambda: "cannot open" in (source.problem or ""))
        outputs.close()
        assert source._feed._captured < 20
        again = chunks(write_flight(Path("b.ts"), 11, first=21).read_bytes())
        sender = Timer(0.2, send_datagrams, (port, again))
        sender.start()
        assert frame_number(take(source, 1)[0].frame) > 20
        sender.join()
    assert len(read_video("raw.ts")[0]) == 20


def test_what_was_held_back_through_a_silence_is_stale_and_what_follows_is_not(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now_s)
    monkeypatch.setattr(network, "time", clock)

    def pieces():
        nonlocal now_s
        for index, data in enumerate(coded(X264, range(6))):
            now_s += 2.9 if index == 2 else 0.03
            yield Joined(Piece(data, 3000 * index, now_s))

    now_s = 100.0
    arrivals = network.read_packets(Incoming("h264", None, pieces()), "a camera", 3)
    assert [arrival.stale for arrival in arrivals] == [False, False, True, True, False, False]


def test_a_track_that_cannot_be_copied_does_not_cost_the_video(tmp_path, caplog):
    tracks = Tracks((Track(1, "audio", "mp2"),), b"damaged")
    key = Packet(next(coded(X264, [3])), True, 0, 0, 3000, tracks=tracks)
    with closing(Muxer(av.open(str(tmp_path / "o.ts"), "w"), key)) as muxer:
        muxer.write(key)
    assert len(read_video(tmp_path / "o.ts")[0]) == 1
    assert "leaving out track 1 (sound, mp2)" in caplog.text


@pytest.mark.parametrize(("kind", "name"), [(X264, "H264"), (X265, "H265")])
def test_an_rtp_sender_that_restarts_is_back_at_its_first_key(port, kind, name):
    Path("a.sdp").write_text(f"c=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 {name}/9")
    with open_source("a.sdp") as source:
        send_datagrams(port, as_rtp(kind, range(6), seq=9000, ssrc=1))
        take(source, 1, reaching(4))
        send_datagrams(port, as_rtp(kind, range(10, 16), (128, 96), seq=5000, ssrc=1))
        assert take(source, 1, reaching(14))[0].frame.shape == (96, 128, 3)
        send_datagrams(port, as_rtp(kind, range(20, 26), seq=5000, ssrc=2))
        assert take(source, 1, reaching(24))[0].frame.shape == (64, 96, 3)


def packed(sequence):
    return struct.pack("!BBHII", 0x80, 96, sequence % 2**16, 0, 7) + b"\x41%c." % (sequence % 256)


@settings(max_examples=40)
@given(st.permutations([*range(1, 12), 3, 7]), st.sampled_from([0, 65530]))
def test_packets_that_come_out_of_order_or_twice_are_put_right(order, first):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rtp, "_REORDER_S", 600)
        pieces = rtp.read_rtp([packed(first + n) for n in (0, *order)], "h264", 96)
        assert [piece.data[5] for piece in pieces] == [(first + n) % 256 for n in range(12)]


def test_a_packet_that_never_comes_is_given_up(monkeypatch):
    monkeypatch.setattr(rtp, "_REORDER_S", -1)
    assert [p.data[5] for p in rtp.read_rtp(map(packed, [0, 2, 1, 3]), "h264", 96)] == [0, 2, 3]


@settings(max_examples=100)
@given(st.lists(st.binary(max_size=40), max_size=5), st.sampled_from(["h264", "hevc"]))
def test_no_damaged_packet_raises(bodies, codec):
    packets = [bytes([0x80 | body[0] & 63, 96]) + body[1:] for body in bodies if body]
    assert len(list(rtp.read_rtp(packets, codec, 96))) <= len(packets)


def test_an_sdp_file_gives_its_video_s_group_and_parameter_sets(tmp_path):
    sets = base64.b64encode(b"\x67ab").decode(), base64.b64encode(b"\x68").decode()
    lines = ["c=IN IP4 10.0.0.1", "m=audio 4 RTP/AVP 97", "m=video 5600 RTP/AVP 97"]
    lines += ["c=IN IP4 239.0.0.1/1", "a=rtpmap:97 h264/90000"]
    lines += ["a=fmtp:97 packetization-mode=1; sprop-parameter-sets={},{}; a=b".format(*sets)]
    (tmp_path / "a.sdp").write_text("\r\n".join(lines))
    expected = ("239.0.0.1", 5600, 97, "h264", b"\0\0\0\1\x67ab\0\0\0\1\x68")
    assert rtp.read_sdp(str(tmp_path / "a.sdp")) == expected


def test_a_socket_buffer_that_the_system_trims_is_named_with_its_fix(port, monkeypatch, caplog):
    monkeypatch.setattr(udp, "_SYSTEM_LIMIT", Path("limit"))
    Path("limit").write_text("212992\n")
    open_source(f"udp://127.0.0.1:{port}").close()
    assert "208 KiB" in caplog.text and "sysctl net.core.rmem_max=4194304" in caplog.text
    Path("limit").write_text("4194304\n")
    assert udp.buffer_problem() is None


def other_packets(path, kind):
    """Each one's bytes, and its time from the first picture."""
    with av.open(str(path)) as container:
        video = container.streams.video[0]
        start_s = float(video.start_time * video.time_base)
        packets = container.demux(getattr(container.streams, kind)[0])
        return [(bytes(p), float(p.pts * p.time_base) - start_s) for p in packets if p.size]


def relay(name, port, gap_s, source, outputs):
    """Sends a file as a camera would, and writes most of its 30 frames to the outputs."""
    sender = Thread(target=send_datagrams, args=(port, chunks(Path(name).read_bytes()), gap_s))
    sender.start()
    for capture in source:
        outputs.write(result_of(capture.picture, capture.index, capture.time))
        if frame_number(capture.frame) >= 26:
            break
    sender.join()
    outputs.close()


@needs("ffmpeg")
@pytest.mark.parametrize(
    ("video", "raw"), [("copy", "f/"), ("mpeg2video", "f/"), ("copy", "r.mp4")]
)
def test_the_raw_recording_keeps_sound_and_klv_and_klv_goes_on_in_step(port, caplog, video, raw):
    flight = write_flight(Path("a.ts"), 30)
    ffmpeg("-i", flight, "-map", 0, "-c:d", "copy", "-c:v", video, "-q:v", 2, "-c:a", "aac", "b.ts")
    with open_source(f"udp://127.0.0.1:{port}") as source:
        outputs = live_outputs(source=source, raw_output=raw, output=["o.ts", "o.mp4"])
        relay("b.ts", port, 0.02, source, outputs)
    assert not outputs.failures
    assert "o.mp4 leaves out track 1 (sound, aac) and track 2 (data, klv)" in caplog.text
    assert "o.ts leaves out track 1 (sound, aac):" in caplog.text
    assert ("r.mp4 leaves out track 2 (data, klv)" in caplog.text) == (raw == "r.mp4")

    recorded = raw.replace("f/", "f/raw-00001.ts")
    with av.open(recorded) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) > 2 * 48000
    for kind in ("audio", "data") if raw == "f/" else ():
        kept = other_packets(recorded, kind)
        original = other_packets("b.ts", kind)[: len(kept)]
        assert len(kept) > 20
        assert [data for data, _ in kept] == [data for data, _ in original]
        assert [s for _, s in kept] == pytest.approx([s for _, s in original], abs=0.002)

    frames, times_s, _ = read_video("o.ts")
    klv_s = {data[-1]: time_s for data, time_s in other_packets("o.ts", "data")}
    gaps_s = [
        abs(klv_s[frame_number(f)] - s + times_s[0]) for f, s in zip(frames, times_s, strict=True)
    ]
    assert np.median(gaps_s) < 0.015  # FFmpeg's MPEG-2 has moved the pictures by 0.01


def test_synchronous_klv_stays_so_in_recordings_and_on_a_link(port):
    table = write_synchronous_klv("a.ts", [numbered_frame(n, (128, 96)) for n in range(30)])
    with (
        socket.socket(type=socket.SOCK_DGRAM) as station,
        open_source(f"udp://127.0.0.1:{port}") as source,
    ):
        station.bind(("127.0.0.1", 0))
        link = f"udp://127.0.0.1:{station.getsockname()[1]}?pkt_size=1000&localaddr=127.0.0.1"
        outputs = live_outputs(source=source, raw_output="raw.ts", output=["o.ts", link])
        relay("a.ts", port, 0.03, source, outputs)
        station.setblocking(False)
        heard = []
        with suppress(BlockingIOError):
            while True:
                heard.append(station.recv(2000))
    assert not outputs.failures and max(map(len, heard)) == 1000
    Path("link.ts").write_bytes(b"".join(heard))

    def cells(name):
        """Each packet's stream ID and bytes, without its number, which is counted afresh."""
        found = [(pes[3], pes[9 + pes[8] :]) for pes in payloads(name, 0x101)]
        return [(stream_id, data[:1] + data[2:]) for stream_id, data in found]

    for name in ("raw.ts", "o.ts", "link.ts"):
        assert set(payloads(name, 0x1000)) == {table}
        kept, original = cells(name), cells("a.ts")
        first = original.index(kept[0])
        assert len(kept) > 15 and kept == original[first : first + len(kept)]
