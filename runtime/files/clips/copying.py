"""Copy a clip's other tracks in step with its pictures, whose times may have been mended."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from damenet.core.timestamps import JUMP_S
from damenet.runtime.files.clips.tracks import describe_track
from damenet.runtime.live.inputs.file import Mark
from damenet.runtime.live.transport.mpeg_ts import KlvTrack

# A file keeps its tracks within this of each other. Copying stays as far behind the pictures, so
# that a jump of the clock is known before any packet shows it.
_SKEW_S = 2.0
_CLOCKS_KEPT = 4


@dataclass
class _Track:
    copy: Stream
    last_dts: int | None = None
    end_s: float | None = None
    """Where its next packet belongs, if it runs without gaps."""


class TrackCopier:
    """Reads the file a second time, at the writer's pace, so that no track piles up in memory."""

    def __init__(
        self,
        source: InputContainer,
        main: Stream,
        output: OutputContainer,
        copies: dict[Stream, Stream],
        first: Mark,
        clock_may_jump: bool,
        klv: dict[int, KlvTrack],
    ) -> None:
        self.lost: list[str] = []
        self._source, self._main, self.output = source, main, output
        self._tracks = {track: _Track(copy) for track, copy in copies.items()}
        self._clock_may_jump, self._klv = clock_may_jump, klv
        self._origins_s = deque([first.origin_s or 0.0], _CLOCKS_KEPT)
        self._frames: deque[tuple[int, float]] = deque()
        self._packets = self._read()
        self._pictures_read = 0
        starts_s = [
            self._origins_s[0] - float(track.start_time * track.time_base)
            for track in copies
            if track.start_time is not None and track.time_base
        ]
        self.lead_s = max([0.0, *(s for s in starts_s if s < JUMP_S or not clock_may_jump)])
        """How long another track runs before the first picture. All else here is timed from that
        picture."""
        self._since_s = -self.lead_s

    def follow(self, mark: Mark, time_s: float) -> None:
        """A picture has been written at `time_s`."""
        if mark.origin_s is not None and mark.origin_s != self._origins_s[-1]:
            self._origins_s.append(mark.origin_s)
        self._frames.append((mark.packet, time_s))
        while self._frames[0][1] < time_s - _SKEW_S:
            self._copy_up_to(*self._frames.popleft())

    def finish(self, end_s: float, whole: bool) -> None:
        """Copy all the rest, or if the pictures are not `whole`, what belongs before their end."""
        while self._frames:
            self._copy_up_to(*self._frames.popleft(), None if whole else end_s)
        beyond_s = 0.0
        for packet in self._packets:
            if packet.stream is not self._main:
                self._copy(packet, end_s, None if whole else end_s)
            elif not whole:
                beyond_s += float((packet.duration or 0) * packet.time_base) or 1 / 30
                if beyond_s > _SKEW_S:
                    return

    def _read(self) -> Iterator[av.Packet]:
        if not self._tracks:
            return
        try:
            yield from (p for p in self._source.demux(self._main, *self._tracks) if p.size)
        except av.FFmpegError:
            return  # the reader of the pictures meets the same damage, and reports it

    def _copy_up_to(self, picture: int, time_s: float, cut_s: float | None = None) -> None:
        while self._pictures_read < picture and (packet := next(self._packets, None)) is not None:
            if packet.stream is self._main:
                self._pictures_read += 1
            else:
                self._copy(packet, time_s, cut_s)
        self._since_s = time_s

    def _copy(self, packet: av.Packet, until_s: float, cut_s: float | None) -> None:
        """The packet lies in the file between the pictures at `_since_s` and `until_s`."""
        original, track = packet.stream, self._tracks[packet.stream]
        tick_s, stamp = float(packet.time_base), packet.pts if packet.dts is None else packet.dts
        delay_s = 0.0 if stamp is None or packet.pts is None else (packet.pts - stamp) * tick_s
        length_s = (packet.duration or 0) * tick_s
        time_s = self._place(track, None if stamp is None else stamp * tick_s, until_s)
        track.end_s = time_s + length_s
        if cut_s is not None:
            if time_s >= cut_s:
                return
            length_s = min(length_s, cut_s - time_s)

        time_base = track.copy.time_base
        assert time_base
        dts = round((time_s + self.lead_s) / time_base)
        if packet.dts is None and packet.pts is not None and original.type == "video":
            packet.pts = dts  # Matroska states no decoding times, and the muxer works them out
        else:
            if track.last_dts is not None:
                dts = max(dts, track.last_dts + 1)
            packet.dts = track.last_dts = dts
            packet.pts = dts + max(0, round(delay_s / time_base))
        packet.stream, packet.time_base = track.copy, time_base
        packet.duration = round(length_s / time_base)
        if klv := self._klv.get(original.id):
            packet = klv.with_header(packet)
        try:
            self.output.mux_one(packet)
        except (av.error.ArgumentError, av.error.InvalidDataError):
            if (words := f"part of {describe_track(original)}") not in self.lost:
                self.lost.append(words)

    def _place(self, track: _Track, stamp_s: float | None, until_s: float) -> float:
        """By the clock that puts it nearest to its neighbours, or else simply among them."""
        gapless_s = track.end_s if track.copy.type in ("audio", "video") else None

        def distance_s(time_s: float) -> float:
            from_pictures_s = max(self._since_s - time_s, time_s - until_s, 0)
            if gapless_s is None:
                return from_pictures_s
            return min(from_pictures_s + _SKEW_S / 4, abs(time_s - gapless_s))

        if stamp_s is not None:
            time_s = min((stamp_s - origin_s for origin_s in self._origins_s), key=distance_s)
            runs_on = track.end_s is not None and abs(time_s - track.end_s) <= _SKEW_S
            near = distance_s(time_s) <= (JUMP_S if track.end_s is None else _SKEW_S)
            if runs_on or near or not self._clock_may_jump:
                return time_s
        return max(self._since_s, 0.0) if gapless_s is None else gapless_s
