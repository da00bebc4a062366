"""The two ends of a live measurement: a camera to read from, and a ground station to send to.

They stand in for real ones so that the benchmark needs no other program, and knows to the
microsecond when each frame left and came back. Each frame wears its number in one corner.
"""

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

from damenet.core.colour import to_bgr
from damenet.core.frames import Frame
from damenet.runtime.sinks.encoder import LIVE_BITRATE_KBPS
from damenet.runtime.sinks.h264 import X264, Muxer
from damenet.runtime.sources.bitstream import TICKS_PER_S, Picture

FPS = 30
_TICKS = TICKS_PER_S // FPS
_PACKET_BYTES = 1400
_BITS, _CELL_PX, _CELL_LEVELS = 7, 8, (16, 128)
LEAST_SIZE_HW = (2 * _CELL_PX, _BITS * _CELL_PX)
_DESCRIPTION = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
_POLL_S = 0.2
_START_CODE = b"\0\0\0\1"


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
        self.sent: list[tuple[float, int]] = []
        """When each frame began to leave, on the monotonic clock, and its number."""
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
            self.sent.append((time.monotonic(), number))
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
            picture = Picture(data, key, number, number * _TICKS, _TICKS)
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


class GroundStation:
    """Takes in RTP/H.264, and decodes it only afterwards."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(_POLL_S)
        self.url = f"rtp://127.0.0.1:{self._socket.getsockname()[1]}"
        self._pictures: list[tuple[float, bytes]] = []
        self._partial = b""

    def receive(self) -> bool:
        """Wait a moment for a packet. True if it ended a picture."""
        try:
            packet = self._socket.recv(2048)
        except TimeoutError:
            return False
        self._partial += _annex_b(packet[12:])
        if ends := packet[1] >= 0x80:
            self._pictures.append((time.monotonic(), self._partial))
            self._partial = b""
        return ends

    def frames(self) -> Iterator[tuple[float, Frame]]:
        """Each frame, and when its last packet came."""
        decoder = av.CodecContext.create("h264", "r")
        decoder.thread_count = 1
        for came_s, data in self._pictures:
            with suppress(av.FFmpegError):
                for frame in decoder.decode(av.Packet(data)):
                    yield came_s, to_bgr(frame)

    def close(self) -> None:
        self._socket.close()


def _annex_b(payload: bytes) -> bytes:
    """As RFC 6184 has it: type 28 is a fragment of a unit, and 24 is several units."""
    kind = payload[0] & 31
    if kind == 28:
        header = _START_CODE + bytes([payload[0] & 0xE0 | payload[1] & 31])
        return (header if payload[1] >= 0x80 else b"") + payload[2:]
    if kind != 24:
        return _START_CODE + payload
    joined, rest = b"", payload[1:]
    while rest:
        end = 2 + int.from_bytes(rest[:2], "big")
        joined, rest = joined + _START_CODE + rest[2:end], rest[end:]
    return joined
