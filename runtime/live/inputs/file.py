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
from damenet.runtime.files.clips.log_curves import declared_curve
from damenet.runtime.live.inputs.base import Source

logger = logging.getLogger(__name__)

_MARKS_KEPT = 256  # far more than the queues between the source and an output hold


class Mark(NamedTuple):
    """Where a frame stood in its file. See `core.video.VideoFrame`."""

    turn: Turn
    first_field: Field | None
    origin_s: float | None
    packet: int
    height: int


class FileSource(Source):
    live = False

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.name = str(path)
        self.path = path
        self.marks: dict[int, Mark] = {}
        """For the latest frames, by index, so that a writer can keep the other tracks in step."""
        self.total: int | None = None
        """How many frames there were, once the reader has come to the end."""
        self._count = 0
        self.video = Video(path, fps, self.name)
        self.fps = self.video.fps
        self.track = self.video.stream.index
        codec = self.video.stream.codec_context
        self.primaries, self.transfer = codec.color_primaries, codec.color_trc
        self.bits = (
            max([8, *(part.bits for part in codec.format.components)]) if codec.format else 8
        )
        self._curve = declared_curve(self.video, path)
        self.frame_count = self.video.stream.frames or None
        self._frames = self.video.frames()
        self._decoder = ThreadPoolExecutor(1, "decode")
        self._submitting = Lock()
        self._closed = False
        self._ahead: Future[Capture | None] | None = None
        if self._curve:
            logger.warning(
                "%s declares a log or HDR curve (%s), so its light is kept: to change it, switch "
                "haze, low_light or over_exposure on",
                self.name,
                self._curve,
            )

    def __enter__(self) -> "FileSource":
        return self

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
            self.video.close()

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
        self.marks[index] = Mark(
            frame.turn, frame.first_field, frame.origin_s, frame.packet, frame.picture.size_hw[0]
        )
        self.marks.pop(index - _MARKS_KEPT, None)
        shown = frame.duration_s, frame.pixel_aspect
        return Capture(frame.picture, index, frame.time_s, 0, *shown, keeps_light=bool(self._curve))
