"""A video file as a source: every frame, decoded ahead in a thread."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from damenet.core.side_data import Field, Turn
from damenet.core.video import Video
from damenet.runtime.capture import Capture
from damenet.runtime.sources.base import Source
from damenet.runtime.sources.passwords import hide_passwords

logger = logging.getLogger(__name__)

_HDR_TRANSFERS = {16: "HDR (PQ)", 18: "HDR (HLG)"}  # as ITU-T H.273 numbers them
_BT2020_PRIMARIES = 9
_MARKS_KEPT = 256  # far more than the queues between the source and an output hold


class Mark(NamedTuple):
    """Where a frame stood in its file. The fields are `core.video.VideoFrame`'s."""

    turn: Turn
    first_field: Field | None
    origin_s: float | None
    packet: int


class FileSource(Source):
    live = False

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.name = hide_passwords(str(path))
        self.path = path
        self.marks: dict[int, Mark] = {}
        """For the latest frames, by index, so that a writer can keep the other tracks in step."""
        self.total: int | None = None
        """How many frames there were, once the reader has come to the end."""
        self._count = 0
        self._video = Video(path, fps, self.name)
        self.fps = self._video.fps
        self.track = self._video.stream.index
        self.clock_may_jump = self._video.clock_may_jump
        self.riders = self._video.riders
        self.frame_count = self._video.stream.frames or None
        self._frames = self._video.frames()
        self._decoder = ThreadPoolExecutor(1, "decode")
        self._submitting = Lock()
        self._closed = False
        self._ahead: Future[Capture | None] | None = None
        self._warn_of_hdr()

    def __enter__(self) -> "FileSource":
        return self

    @property
    def damaged(self) -> bool:
        return self._video.damaged

    def __iter__(self) -> Iterator[Capture]:
        """Goes on from where the last loop stopped, with the frame that it had read ahead."""
        self._ahead = self._ahead or self._read_ahead()
        while self._ahead and not self._closed and (capture := self._ahead.result()) is not None:
            self._ahead = self._read_ahead()
            yield capture

    def close(self) -> None:
        with self._submitting:
            self._closed = True
            self._decoder.shutdown()
            self._frames.close()
            self._video.close()

    def _read_ahead(self) -> Future[Capture | None] | None:
        with self._submitting:
            return None if self._closed else self._decoder.submit(self._next)

    def _next(self) -> Capture | None:
        frame = None
        try:
            frame = next(self._frames, None)
        finally:
            self.total = self._count if frame is None else None
        if frame is None:
            return None
        index, self._count = self._count, self._count + 1
        self.marks[index] = Mark(frame.turn, frame.first_field, frame.origin_s, frame.packet)
        self.marks.pop(index - _MARKS_KEPT, None)
        return Capture(frame.bgr, index, frame.time_s, 0, frame.duration_s, frame.pixel_aspect)

    def _warn_of_hdr(self) -> None:
        codec = self._video.stream.codec_context
        wide = "BT.2020" if codec.color_primaries == _BT2020_PRIMARIES else None
        if kind := _HDR_TRANSFERS.get(codec.color_trc, wide):
            logger.warning(
                "%s is %s, and is restored in 8 bits as if it were BT.709, so its light may be "
                "misjudged: convert it to SDR first",
                self.name,
                kind,
            )
