"""Open a network stream, and take it apart into its video and other tracks. It runs in `worker`."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, NamedTuple, cast

import av
from av.container import Flags, InputContainer

from damenet.runtime.live.inputs.address import LiveAddress
from damenet.runtime.live.transport.assembly import Assembler, Joined, Piece
from damenet.runtime.live.transport.bitstream import (
    COPIED_CODECS,
    NO_TRACKS,
    TICKS_PER_S,
    Track,
    Tracks,
)
from damenet.runtime.live.transport.rtp import read_rtp, read_sdp
from damenet.runtime.live.transport.srt import SrtSocket
from damenet.runtime.live.transport.udp import SOCKET_BYTES, listen
from damenet.runtime.live.transport.urls import parse_url

_OPEN_TIMEOUT_S = 8.0
# The pictures say all that probing would learn, and `assembly` stands in for the parser.
_RTP = {"probesize": "32", "fflags": "noparse", "buffer_size": str(SOCKET_BYTES)}
_RTSP = _RTP | {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
_SDP = _RTP | {"protocol_whitelist": "file,udp,rtp,srtp"}
_MPEG_TS = {"analyzeduration": "1000000", "fpsprobesize": "0"}  # it ends once each track is known
_NO_PARSE, _GUESS_PTS = cast(int, Flags.no_parse.value), cast(int, Flags.gen_pts.value)
_TS_PACKETS = re.compile(rb"\AG.{187}(?:G.{187})?\Z|\A.{0,187}G(?:.{187}G){2,}.{0,187}\Z", re.S)
# The first parameter set of each
_BARE_OPENINGS = {"h264": re.compile(b"\0\0\1[\x27\x47\x67]"), "hevc": re.compile(b"\0\0\1\x40\1")}


class Incoming(NamedTuple):
    codec: str
    extradata: bytes | None
    pieces: Iterator[Joined | tuple[Track, Piece]]
    ended: bool = False
    """Whether it fell silent while it was being opened, so that all it has is old."""
    tracks: Tracks = NO_TRACKS


def open_network(address: LiveAddress, silence_s: float, stack: ExitStack) -> Incoming:
    """Its pieces end after `silence_s` with no data. `stack` closes it.

    Raises OSError or FFmpegError, whose `strerror` never quotes the address.
    """
    if address.kind == "rtsp":
        return _through_ffmpeg(address.target, "rtsp", _RTSP, silence_s, stack)
    if address.kind == "sdp":
        host, port, payload_type, codec, parameter_sets = read_sdp(address.target)
        if codec is None:
            return _through_ffmpeg(f"file:{address.target}", "sdp", _SDP, silence_s, stack)
        datagrams = stack.enter_context(listen(host, port, "", silence_s))
        pieces = Assembler(codec).join(read_rtp(datagrams, codec, payload_type))
        return Incoming(codec, parameter_sets, pieces)
    url = parse_url(address.target)
    if address.kind == "srt":
        peer = SrtSocket(url, silence_s)
        stack.callback(peer.release)
        peer.connect(_OPEN_TIMEOUT_S)
        datagrams = iter(peer.receive, b"")
    else:
        interface = url.options.get("localaddr", "")
        datagrams = stack.enter_context(listen(url.host, url.port, interface, silence_s))
    return _by_content(datagrams, silence_s, stack)


def _by_content(datagrams: Iterator[bytes], silence_s: float, stack: ExitStack) -> Incoming:
    """MPEG-TS, or video with no container, as small drones send it."""
    reason, started_s = "timed out", None
    for data in datagrams:
        rest, started_s = chain([data], datagrams), started_s or time.monotonic()
        if _TS_PACKETS.match(data):
            return _through_ffmpeg(_Reader(rest), "mpegts", _MPEG_TS, silence_s, stack)
        for codec, opening in _BARE_OPENINGS.items():
            if opening.search(data):
                return Incoming(codec, None, _parsed(codec, rest))
        reason = "what it sends is not MPEG-TS, H.264 or H.265: give RTP as an .sdp file"
        if time.monotonic() - started_s > silence_s:
            break
    raise OSError(0, reason)


def _parsed(codec: str, datagrams: Iterator[bytes]) -> Iterator[Joined]:
    parser = av.CodecContext.create(codec, "r")
    for data in chain(datagrams, [None]):
        for packet in parser.parse(data):
            yield Joined(Piece(bytes(packet), None, time.monotonic()))


class _Reader:
    """Datagrams as a file for PyAV."""

    def __init__(self, datagrams: Iterator[bytes]) -> None:
        self.opening: bytearray | None = bytearray()
        """All that has been read, until it is set to None."""
        self.ended = False
        self._datagrams, self._unread = datagrams, b""

    def read(self, size: int) -> bytes:
        self._unread = self._unread or next(self._datagrams, b"")
        data, self._unread = self._unread[:size], self._unread[size:]
        self.ended = not data
        if self.opening is not None:
            self.opening += data
        return data


def _through_ffmpeg(
    target: Any, demuxer: str, options: dict[str, str], silence_s: float, stack: ExitStack
) -> Incoming:
    container = av.open(
        target,
        "r",
        demuxer,
        container_options=options,
        metadata_errors="replace",
        timeout=(_OPEN_TIMEOUT_S, silence_s),
    )
    stack.enter_context(container)
    container.flags &= ~_GUESS_PTS  # which reads ahead
    video = next((stream for stream in container.streams.video if stream.codec_context), None)
    if video is None:
        raise OSError(0, "it sends no video that can be decoded")
    codec, extradata = video.codec_context.codec.canonical_name, video.codec_context.extradata
    if codec not in COPIED_CODECS:
        container.flags &= ~_NO_PARSE
    tracks, ended = NO_TRACKS, False
    if isinstance(target, _Reader):
        listed = tuple(_track(stream) for stream in container.streams if stream is not video)
        tracks = Tracks(listed, bytes(target.opening or b"")) if listed else NO_TRACKS
        target.opening, ended = None, target.ended
    pieces = _demuxed(container, video.index, {track.number: track for track in tracks.listed})
    if container.flags & _NO_PARSE:
        pictures = (each.picture for each in pieces if isinstance(each, Joined))
        pieces = Assembler(codec).join(pictures)
    return Incoming(codec, extradata, pieces, ended, tracks)


def _track(stream: Any) -> Track:
    """Sound that has not started, like a track of no known kind, cannot be described."""
    context, codec = stream.codec_context, getattr(stream, "name", None)
    if context is not None:
        described = 0 not in (getattr(context, "sample_rate", 1), getattr(context, "width", 1))
        codec = context.codec.canonical_name if described else None
    return Track(stream.index, stream.type, codec or "unknown", stream.id)


def _demuxed(
    container: InputContainer, video: int, tracks: dict[int, Track]
) -> Iterator[Joined | tuple[Track, Piece]]:
    next_pts: dict[int, int | None] = {}
    # Silence, or a broken connection: either is the stream's end.
    with suppress(av.FFmpegError):
        for packet in container.demux(*(container.streams[index] for index in (video, *tracks))):
            if not packet.size:
                return
            scale, index = float(TICKS_PER_S * (packet.time_base or 0)), packet.stream.index
            pts = None if packet.pts is None else round(packet.pts * scale)
            sound: Any = packet.stream.codec_context
            if packet.stream.type == "audio" and sound and sound.sample_rate:
                # Of those that FFmpeg read while opening, only the first in a group has a time.
                pts = next_pts.get(index) if pts is None else pts
                length = sound.frame_size * TICKS_PER_S // sound.sample_rate
                next_pts[index] = None if pts is None else pts + length
            piece = Piece(bytes(packet), pts, time.monotonic(), packet.is_keyframe)
            yield Joined(piece) if index == video else (tracks[index], piece)
