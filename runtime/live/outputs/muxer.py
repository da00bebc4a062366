"""Put encoded video, and the tracks that came with it, into a container."""

import io
import logging
from collections.abc import Callable
from heapq import heappushpop
from typing import IO, cast

import av
from av.container import OutputContainer
from av.stream import Stream

from damenet.runtime.live.transport.bitstream import (
    LEAST_TICKS,
    TICK,
    TICKS_PER_S,
    Packet,
    Track,
    TrackPacket,
    probe,
)
from damenet.runtime.live.transport.mpeg_ts import WRITE_BYTES, KlvFile, KlvTrack, synchronous_klv

logger = logging.getLogger(__name__)

_MOST_TRAILING = 2 * TICKS_PER_S
_FIRST_PID = 0x100  # as FFmpeg numbers the tracks
_COMMON_SOUND = ("aac", "mp2", "mp3")


def holds(muxer: str, track: Track) -> bool:
    """Whether FFmpeg's muxer of this name can take a track from MPEG-TS as it is."""
    if muxer == "mpegts":
        return track.codec != "unknown"
    return muxer in ("mp4", "mov", "matroska") and track.codec in _COMMON_SOUND


class KeyGate:
    """Pictures lean on those before them, so after a miss only a key picture is any use."""

    def __init__(self) -> None:
        self._next_number: int | None = None

    def admits(self, packet: Packet) -> bool:
        if not packet.key and packet.number != self._next_number:
            return False
        self._next_number = packet.number + 1
        return True


class Muxer:
    """Puts encoded pictures into a container, counting time from the key picture it starts on."""

    def __init__(self, container: OutputContainer, key: Packet) -> None:
        self.container = container
        with probe(key.codec, key.data) as probed:
            template = probed.streams.video[0]
            depth = template.codec_context.reorder_depth
            self._stream = container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = TICK
        # Apple's players want this tag. It forbids a camera's later changes of parameters.
        if key.codec == "hevc" and key.size_wh is None and container.format.name in ("mp4", "mov"):
            self._stream.codec_context.codec_tag = "hvc1"
        # RTP carries no decoding times. They are the showing times in order, `depth` pictures late.
        self._unused_pts = [key.pts - late * key.duration for late in range(depth, 0, -1)]
        self._start_pts = key.pts - depth * key.duration
        self.decoded_pts = self._start_pts - LEAST_TICKS
        """No picture still to come is shown at or before this time."""
        self._copies: dict[Track, Stream] = {}
        self._next_pts: dict[Track, int] = {}
        # Sound can trail its pictures in the stream, and would fall between two segments.
        self._earliest_pts = key.pts - _MOST_TRAILING
        self._is_ts = container.format.name == "mpegts"
        if tracks := [track for track in key.tracks.listed if holds(container.format.name, track)]:
            # Else the video would wait up to 10 s for a track that has nothing to say.
            container.container_options["max_interleave_delta"] = "1"
            if self._is_ts:  # MPEG-TS may start at any time, so it can leave room
                self._start_pts = min(self._start_pts, self._earliest_pts)
            for track in tracks:
                try:
                    self._copies[track] = self._add_copy(key.tracks.opening, track)
                except (av.FFmpegError, ValueError, LookupError) as error:  # the video matters more
                    logger.warning("leaving out %s, which cannot be copied: %s", track, error)

    def write(self, packet: Packet) -> int:
        """Returns the time at which the picture will be shown."""
        dts = max(heappushpop(self._unused_pts, packet.pts), self.decoded_pts + LEAST_TICKS)
        pts = max(packet.pts, dts)
        self._mux(self._stream, packet.data, pts, dts, packet.duration, packet.key)
        for other in packet.others:
            if other.track in self._copies and other.pts >= self._earliest_pts:
                self._write_other(other)
        self.decoded_pts = dts
        return pts

    def close(self) -> None:
        self.container.close()

    def _add_copy(self, opening: bytes, track: Track) -> Stream:
        with av.open(io.BytesIO(opening), "r", "mpegts", metadata_errors="replace") as source:
            template = source.streams[track.number]
            with av.open(io.BytesIO(), "w", self.container.format.name) as trial:
                trial.add_stream_from_template(template, opaque=True)
                trial.start_encoding()
            copy = self.container.add_stream_from_template(template, opaque=True)
            if track.codec == "aac" and not self._is_ts:
                # MPEG-TS repeats these before each packet. Other containers want them once.
                header = int.from_bytes(bytes(next(source.demux(template)))[2:4], "big")
                profile, rate, channels = (header >> 14) + 1, header >> 10 & 15, header >> 6 & 7
                setup = profile << 11 | rate << 7 | channels << 3
                copy.codec_context.extradata = setup.to_bytes(2, "big")
        return copy

    def _write_other(self, other: TrackPacket) -> None:
        track, data = other.track, other.data
        if track.codec == "aac":
            if len(data) < 10 or data[0] != 0xFF or data[1] < 0xF0:  # damaged on the way
                return
            data = data if self._is_ts else data[7 if data[1] & 1 else 9 :]
        pts = max(other.pts, self._next_pts.get(track, self._start_pts))
        self._next_pts[track] = pts + LEAST_TICKS
        self._mux(self._copies[track], data, pts, pts, 0, True)

    def _mux(
        self, stream: Stream, data: bytes, pts: int, dts: int, duration: int, key: bool
    ) -> None:
        packet = av.Packet(data)
        packet.stream, packet.time_base = stream, TICK
        packet.pts, packet.dts = pts - self._start_pts, dts - self._start_pts
        packet.duration, packet.is_keyframe = duration, key
        self.container.mux_one(packet)


class TsMuxer(Muxer):
    """MPEG-TS in which synchronous KLV stays so. `write` says how many of the bytes it took."""

    def __init__(self, write: Callable[[bytes], int], options: dict[str, str], key: Packet) -> None:
        self._klv: dict[int, KlvTrack] = {}
        file = cast(IO[bytes], KlvFile(write, self._klv))
        super().__init__(
            av.open(file, "w", "mpegts", container_options=options, buffer_size=WRITE_BYTES), key
        )
        synchronous = synchronous_klv(key.tracks.opening)
        for track, copy in self._copies.items():
            copy.id = _FIRST_PID + copy.index
            if track.pid in synchronous:
                self._klv[copy.id] = synchronous[track.pid]

    def _write_other(self, other: TrackPacket) -> None:
        klv = self._klv.get(self._copies[other.track].id)
        super()._write_other(other._replace(data=klv.headed(other.data)) if klv else other)
