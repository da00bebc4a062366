"""Decode a network stream beside the thread that reads it, and never fall far behind."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av

from damenet.core.queues import BoundedQueue
from damenet.core.video import MAX_FRAME_PIXELS
from damenet.runtime.live.inputs.network import Arrival
from damenet.runtime.live.transport.bitstream import Packet

_LATE_S = 0.05
_FAR_BEHIND_S = 0.5
_MOST_WAITING = 1000
_ONE_THREAD_PIXELS = 1920 * 1088


class Decoded(NamedTuple):
    frame: av.VideoFrame
    arrived_s: float
    skipped: int
    """Frames passed over since the last one, to catch up."""


class Decoder:
    def __init__(self, extradata: bytes | None = None) -> None:
        """`extradata` is for codecs whose key pictures do not describe themselves."""
        self._extradata = extradata
        self.arrivals = BoundedQueue[Arrival](_MOST_WAITING, live=True)
        """Closing it ends the iteration."""
        self._waiting: deque[Arrival] = deque(maxlen=_MOST_WAITING)
        self._skipped = 0

    def __iter__(self) -> Iterator[Decoded]:
        context: av.VideoCodecContext | None = None
        size_wh, shown_s = None, 0.0
        while (taken := self._take()) is not None:
            (picture, arrived_s, _, _, stale), jumped = taken
            if context is None or picture.size_wh != size_wh:
                context, size_wh = self._open(picture), picture.size_wh
            elif jumped:
                context.flush_buffers()
            packet = av.Packet(picture.data)
            packet.pts = picture.pts
            try:
                frames = context.decode(packet)
            except av.FFmpegError:  # a damaged picture; the next key mends it
                continue
            for frame in frames:
                now_s = time.monotonic()
                # Other codecs are recorded from these frames, so each of theirs is wanted.
                outdated = (
                    size_wh and (self._waiting or self.arrivals) and now_s - arrived_s > _LATE_S
                )
                if stale or (outdated and now_s - shown_s < 2 * _LATE_S):
                    self._skipped += 1
                    continue
                skipped, self._skipped, shown_s = self._skipped, 0, now_s
                frame.pts = picture.pts if frame.pts is None else frame.pts
                yield Decoded(frame, arrived_s, skipped)

    def _take(self) -> tuple[Arrival, bool] | None:
        """The next picture to decode, and whether others were jumped over to reach it."""
        self._waiting += self.arrivals.take_all(wait=not self._waiting)
        if not self._waiting:
            return None
        jump = 0
        if self._waiting[-1].arrived_s - self._waiting[0].arrived_s > _FAR_BEHIND_S:
            keys = (n for n, arrival in enumerate(self._waiting) if arrival.packet.key)
            jump = max(keys, default=0)
        for _ in range(jump):
            self._waiting.popleft()
        self._skipped += jump
        return self._waiting.popleft(), jump > 0

    def _open(self, picture: Packet) -> av.VideoCodecContext:
        context = av.CodecContext.create(picture.codec, "r")
        assert isinstance(context, av.VideoCodecContext)
        context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        if picture.size_wh is None:
            context.extradata = self._extradata
        # Each frame thread holds a frame back, so only sizes that one core cannot manage get them.
        large = picture.size_wh and picture.size_wh[0] * picture.size_wh[1] > _ONE_THREAD_PIXELS
        context.thread_type, context.thread_count = ("FRAME", 3) if large else ("SLICE", 2)
        return context
