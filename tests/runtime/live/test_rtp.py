import socket
import subprocess

import numpy as np

from damenet.runtime.live.outputs.h264 import X264
from tests.runtime.rig import frame_number, free_port, needs, wait_until

FRAME_BYTES = 96 * 64 * 3


@needs("gst-launch-1.0")
def test_a_receiver_that_joins_late_decodes_the_stream(flying, tmp_path):
    port, received = free_port(socket.SOCK_DGRAM), tmp_path / "received.bgr"
    flying(output=f"rtp://127.0.0.1:{port}")
    pipeline = (
        f"udpsrc address=127.0.0.1 port={port} ! "
        "application/x-rtp,media=video,clock-rate=90000,encoding-name=H264,payload=96 ! "
        "rtph264depay ! h264parse ! avdec_h264 ! videoconvert ! video/x-raw,format=BGR ! "
        "fdsink sync=false"
    )
    with received.open("wb") as sink:
        receiver = subprocess.Popen(["gst-launch-1.0", "-q", *pipeline.split()], stdout=sink)
    try:
        wait_until(lambda: received.stat().st_size >= 20 * FRAME_BYTES)
    finally:
        receiver.kill()
        receiver.wait()
    frames = np.fromfile(received, np.uint8, 20 * FRAME_BYTES).reshape(20, -1)
    steps = np.diff([frame_number(frame, gain=1.25) for frame in frames]) % 32
    assert np.median(steps) == 1


def test_rtp_and_the_recording_share_one_encode(stream, clip, tmp_path, monkeypatch):
    encodes, encode = [], X264.encode
    monkeypatch.setattr(X264, "encode", lambda *call: encodes.append(1) or encode(*call))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        url = f"rtp://127.0.0.1:{receiver.getsockname()[1]}"
        run = stream("--input", clip, "--output", url, "--output", "o.mp4", "--max-frames", 5)
        packets = [receiver.recv(2000)]
        while sum(packet[1] >> 7 for packet in packets) < 5:  # the marker bit ends a frame
            packets.append(receiver.recv(2000))
    assert (run.code, len(encodes)) == (0, 5)
    assert {packet[1] & 127 for packet in packets} == {96}
    stamps = [int.from_bytes(packet[4:8], "big") for packet in packets if packet[1] >> 7]
    assert set(np.diff(stamps) % 2**32) == {3000}
    assert packets[-1][12:] in (tmp_path / "o.mp4").read_bytes()
