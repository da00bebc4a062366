"""Take from a live source what the restorer never sees: every frame, and the other tracks."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from damenet.core.queues import BoundedQueue
from damenet.runtime.capture import Capture
from damenet.runtime.live.inputs.base import LiveFrame, Received
from damenet.runtime.live.recording.timeline import Shot
from damenet.runtime.live.transport.bitstream import (
    NO_TRACKS,
    TICKS_PER_S,
    Packet,
    TrackPacket,
    Tracks,
)
from damenet.runtime.restore.result import raw_result

_FRAMES_REMEMBERED = 1024
_MOST_WAITING = 2000


class SourceTap:
    """H.264 and H.265 are copied to each of `raw_inlets`. Other frames go to `raw_encoder`."""

    def __init__(
        self,
        raw_inlets: Sequence[Callable[[Packet], None]],
        raw_encoder: Callable[[Shot], None] | None,
        on_tracks: Callable[[Tracks], None],
    ) -> None:
        self._raw_inlets, self._raw_encoder, self._on_tracks = raw_inlets, raw_encoder, on_tracks
        self._tracks = self._data_tracks = NO_TRACKS
        self._for_raw = BoundedQueue[TrackPacket](_MOST_WAITING, live=True)
        self._for_restored = BoundedQueue[TrackPacket](_MOST_WAITING, live=True)
        self._early: deque[TrackPacket] = deque(maxlen=_MOST_WAITING)
        self._ticks_by_time: OrderedDict[float, int] = OrderedDict()
        self._ticks, self._duration = 0, TICKS_PER_S // 30

    def receive(self, message: Received) -> None:
        if isinstance(message, LiveFrame):
            self._receive_frame(message)
        elif isinstance(message, Packet):
            others = tuple(self._for_raw.take_all(wait=False))
            for inlet in self._raw_inlets:
                inlet(replace(message, tracks=self._tracks, others=others))
        elif isinstance(message, TrackPacket):
            self._for_raw.put(message)
            if message.track in self._data_tracks.listed:
                self._for_restored.put(message)
        else:
            if message.listed != self._tracks.listed:
                self._on_tracks(message)
            data = tuple(track for track in message.listed if track.kind == "data")
            self._tracks, self._data_tracks = message, message._replace(listed=data)

    def ticks_of(self, time_s: float) -> int | None:
        """Where the frame captured at `time_s` is on the source's clock."""
        return self._ticks_by_time.get(time_s)

    def with_data(self, shot: Shot) -> Shot:
        """A restored frame takes the KLV up to its own, each packet as far from it as it was."""
        self._early += self._for_restored.take_all(wait=False)
        ticks, others = self.ticks_of(shot.result.time), []
        half = self._duration // 2
        while ticks is not None and self._early and self._early[0].pts <= ticks + half:
            packet = self._early.popleft()
            others.append(packet._replace(pts=shot.pts + packet.pts - ticks))
        return replace(shot, tracks=self._data_tracks, others=tuple(others))

    def _receive_frame(self, frame: LiveFrame) -> None:
        self._ticks_by_time[frame.time_s] = frame.ticks
        if len(self._ticks_by_time) > _FRAMES_REMEMBERED:
            self._ticks_by_time.popitem(last=False)
        if 0 < frame.ticks - self._ticks < TICKS_PER_S:  # a longer gap is an outage
            self._duration = frame.ticks - self._ticks
        self._ticks = frame.ticks
        if frame.original and self._raw_encoder:
            untouched = raw_result(Capture(frame.original, 0, 0.0), "bypass", 0.0)
            others = tuple(self._for_raw.take_all(wait=False))
            self._raw_encoder(
                Shot(untouched, frame.ticks, self._duration, None, self._tracks, others)
            )
