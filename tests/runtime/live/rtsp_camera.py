"""An RTSP camera whose every packet a test controls. Each frame wears its number in one corner."""

import re
import socket
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from threading import Event, Thread
from types import SimpleNamespace

import av

from damenet.core.frames import Frame
from damenet.runtime.live.outputs.encoder import LIVE_BITRATE_KBPS
from damenet.runtime.live.outputs.h264 import X264
from damenet.runtime.live.outputs.muxer import Muxer
from damenet.runtime.live.transport.bitstream import TICKS_PER_S, Packet

FPS = 30
_TICKS = TICKS_PER_S // FPS
_PACKET_BYTES = 1400
_BITS, _CELL_PX, _CELL_LEVELS = 7, 8, (16, 128)
LEAST_SIZE_HW = (2 * _CELL_PX, _BITS * _CELL_PX)
_DESCRIPTION = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
_POLL_S = 0.2


def numbered(frame_bgr: Frame, number: int) -> Frame:
    """Each bit is a light cell above or below a dark one, which survives any tone curve."""
    marked = frame_bgr.copy()
    for bit in range(_BITS):
        cells = marked[: 2 * _CELL_PX, bit * _CELL_PX : (bit + 1) * _CELL_PX]
        cells[:_CELL_PX] = _CELL_LEVELS[number >> bit & 1]
        cells[_CELL_PX:] = _CELL_LEVELS[~number >> bit & 1]
    return marked


def number_of(frame_bgr: Frame) -> int:
    height, width = LEAST_SIZE_HW
    upper, lower = frame_bgr[:height, :width].reshape(2, _CELL_PX, _BITS, -1).mean(axis=(1, 3))
    return sum(int(upper[bit] > lower[bit]) << bit for bit in range(_BITS))


class Camera:
    """Plays up to 128 frames over and over to one RTSP client, over TCP, in H.264 at 30 fps."""

    def __init__(self, frames_bgr: Iterable[Frame]) -> None:
        self._frames = list(_packets(frames_bgr))
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.settimeout(_POLL_S)
        self.url = f"rtsp://127.0.0.1:{self._server.getsockname()[1]}/camera"
        self._closed = Event()
        Thread(target=self._serve, name="camera", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        with self._server:
            while not self._closed.is_set():
                with suppress(OSError), self._server.accept()[0] as client:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _answer_until_play(client)
                    self._play(client)

    def _play(self, client: socket.socket) -> None:
        started_s, sequence = time.monotonic(), count()
        for index in count():
            number, burst = index % len(self._frames), b""
            for packet in self._frames[number]:
                stamps = struct.pack("!HI", next(sequence) % 2**16, index * _TICKS % 2**32)
                burst += struct.pack("!cxH", b"$", len(packet)) + packet[:2] + stamps + packet[8:]
            if self._closed.wait(started_s + index / FPS - time.monotonic()):
                return
            client.sendall(burst)


def _packets(frames_bgr: Iterable[Frame]) -> Iterator[list[bytes]]:
    """Each frame's RTP packets, made beforehand so that the camera takes no time from the run."""
    written: list[bytes] = []
    options = {"payload_type": "96", "rtpflags": "skip_rtcp"}
    sink = SimpleNamespace(write=written.append)
    with av.open(sink, "w", "rtp", container_options=options, buffer_size=_PACKET_BYTES) as rtp:
        for number, frame_bgr in enumerate(frames_bgr):
            if not number:
                encoder = X264(
                    (frame_bgr.shape[0], frame_bgr.shape[1]), FPS, True, LIVE_BITRATE_KBPS
                )
            data, key = encoder.encode(numbered(frame_bgr, number), number * _TICKS)
            picture = Packet(data, key, number, number * _TICKS, _TICKS)
            if not number:
                muxer = Muxer(rtp, picture)
            muxer.write(picture)
            yield written.copy()
            written.clear()


def _answer_until_play(client: socket.socket) -> None:
    request = b""
    while not request.startswith(b"PLAY"):
        request = client.recv(4096)
        sequence = re.search(rb"CSeq: *([0-9]+)", request)
        if sequence is None:
            raise ConnectionResetError
        body = _DESCRIPTION if request.startswith(b"DESCRIBE") else ""
        client.sendall(
            f"RTSP/1.0 200 OK\r\nCSeq: {int(sequence[1])}\r\nSession: 1;timeout=86400\r\n"
            f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
