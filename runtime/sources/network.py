"""Open a network stream with PyAV, and read its encoded pictures. It runs in `worker`."""

import ipaddress
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import Any, NamedTuple, cast

import av
from av.container import Flags, InputContainer

from damenet.runtime.sources.address import LiveAddress
from damenet.runtime.sources.assembly import Assembler, Joined, Piece
from damenet.runtime.sources.base import believable_fps, check_frame_size
from damenet.runtime.sources.bitstream import (
    COPIED_CODECS,
    TICKS_PER_S,
    ParameterSets,
    Picture,
    is_key,
    probe,
)
from damenet.runtime.sources.srt import SrtSocket
from damenet.runtime.sources.urls import Url, ip_of, parse_url

_OPEN_TIMEOUT_S, _READ_TIMEOUT_S = 8.0, 3.0
_SOCKET_BYTES = str(4 << 20)  # a key picture comes as one burst
# The pictures say all that probing would learn, and `assembly` stands in for the parser.
_RTP = {"probesize": "32", "fflags": "noparse", "buffer_size": _SOCKET_BYTES}
_RTSP = _RTP | {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
_SDP = _RTP | {"protocol_whitelist": "file,udp,rtp,srtp"}
_MPEG_TS = {"analyzeduration": "100000", "fpsprobesize": "0"}
_UDP = _MPEG_TS | {"buffer_size": _SOCKET_BYTES, "overrun_nonfatal": "1"}
_NO_PARSE, _GUESS_PTS = cast(int, Flags.no_parse.value), cast(int, Flags.gen_pts.value)
_LEAST_STEP = TICKS_PER_S // 1000


class Arrival(NamedTuple):
    picture: Picture
    arrived_s: float
    """On the monotonic clock."""
    to_decode: bool
    to_record: bool


@contextmanager
def open_stream(address: LiveAddress) -> Iterator[av.VideoStream]:
    """Raises OSError or FFmpegError, whose `strerror` never quotes the address."""
    read_timeout_s = _READ_TIMEOUT_S + 1 / believable_fps(address.fps)
    with ExitStack() as stack:
        target: Any = address.target
        if address.kind == "rtsp":
            demuxer, options = "rtsp", _RTSP
        elif address.kind == "sdp":
            demuxer, options, target = "sdp", _SDP, f"file:{target}"
        elif address.kind == "udp":
            url = parse_url(target)
            demuxer, options, target = "mpegts", _UDP | _interface(url), url.name
        else:
            demuxer, options, target = (
                "mpegts",
                _MPEG_TS,
                SrtSocket(parse_url(target), read_timeout_s),
            )
            stack.callback(target.release)
            target.connect(_OPEN_TIMEOUT_S)
        container = av.open(
            target,
            "r",
            demuxer,
            container_options=options,
            metadata_errors="replace",
            timeout=(_OPEN_TIMEOUT_S, read_timeout_s),
        )
        stack.enter_context(container)
        container.flags &= ~_GUESS_PTS  # which reads ahead
        streams = [stream for stream in container.streams.video if stream.codec_context]
        if not streams:
            raise OSError(0, "it sends no video that can be decoded")
        yield streams[0]


def _interface(url: Url) -> dict[str, str]:
    """Left alone, FFmpeg would listen on every interface, whichever was named."""
    host = ip_of(url.host)
    if not ipaddress.ip_address(host).is_multicast:
        return {"localaddr": host}
    return {key: value for key, value in url.options.items() if key == "localaddr"}


def read_pictures(stream: av.VideoStream, name: str, stop: Event) -> Iterator[Arrival]:
    """H.264 and H.265 start at a key picture: before one, a decoder has only grey to show."""
    codec = stream.codec_context.codec.canonical_name
    sets = (
        ParameterSets(codec, stream.codec_context.extradata or b"")
        if codec in COPIED_CODECS
        else None
    )
    clock, number = CameraClock(), 0
    size_wh, probed = (0, 0), b""
    for piece, to_decode, to_record in _joined(stream, codec, stop):
        if to_decode:
            clock.advance(piece.pts, piece.arrived_s)
        if sets is None:
            picture = Picture(piece.data, piece.key, number, clock.ticks, clock.duration, codec)
            yield Arrival(picture, piece.arrived_s, True, False)
            continue
        data = sets.complete(piece.data)
        key = is_key(codec, data)
        if key and (sets.data != probed or not all(size_wh)):
            size_wh, probed = _size_wh(codec, data), sets.data
            check_frame_size(name, *size_wh)
        if all(size_wh):
            picture = Picture(data, key, number, clock.ticks, clock.duration, codec, size_wh)
            yield Arrival(picture, piece.arrived_s, to_decode, to_record)
        number += to_record


def _size_wh(codec: str, key: bytes) -> tuple[int, int]:
    """Zeros for a key picture that is damaged."""
    try:
        with probe(codec, key) as container:
            return container.streams.video[0].width, container.streams.video[0].height
    except av.FFmpegError:
        return 0, 0


def _joined(stream: av.VideoStream, codec: str, stop: Event) -> Iterator[Joined]:
    container = stream.container
    assert isinstance(container, InputContainer)
    if codec not in COPIED_CODECS:
        container.flags &= ~_NO_PARSE
    assembler = Assembler(codec) if container.flags & _NO_PARSE else None
    scale = float(TICKS_PER_S * (stream.time_base or 0))
    try:
        for packet in container.demux(stream):
            if stop.is_set() or not packet.size:
                break
            pts = None if packet.pts is None else round(packet.pts * scale)
            piece = Piece(bytes(packet), pts, time.monotonic(), packet.is_keyframe)
            yield from assembler.add(piece) if assembler else [Joined(piece)]
    except av.FFmpegError:
        pass  # silence, or a broken connection: either is the stream's end
    if assembler:
        yield from assembler.finish()


class CameraClock:
    """The camera's own spacing of its frames, on our monotonic clock.

    Arrivals jitter and come in bursts. They count only where the camera's time jumps or is missing.
    """

    def __init__(self) -> None:
        self.ticks = 0
        self.duration = TICKS_PER_S // 30
        self._pts: int | None = None
        self._arrived_s = 0.0

    def advance(self, pts: int | None, arrived_s: float) -> None:
        waited = round((arrived_s - self._arrived_s) * TICKS_PER_S)
        step = 0 if pts is None or self._pts is None else pts - self._pts
        # B-frames step back a little.
        if not step or not -TICKS_PER_S < step < waited + TICKS_PER_S:
            step = max(waited, _LEAST_STEP)
        elif abs(step) < TICKS_PER_S:
            self.duration = abs(step)
        self.ticks += step
        self._pts, self._arrived_s = pts, arrived_s
