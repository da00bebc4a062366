"""Every frame of a video file, upright and at its own time, decoded ahead in a thread.

Files go through PyAV because OpenCV 4 decodes all video as BT.601, which moves the colours of a
drone's BT.709 footage by up to 20 levels.
"""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import av
import cv2
from av.video.reformatter import VideoReformatter
from damenet.runtime.capture import Capture
from damenet.runtime.sources.base import (
    MAX_FPS,
    MAX_FRAME_PIXELS,
    Source,
    believable_fps,
    check_frame_size,
)
from damenet.runtime.sources.passwords import hide_passwords

from damenet.errors import DamenetError

logger = logging.getLogger(__name__)

# swscale's bilinear, accurate_rnd and full_chroma_int. Its fast path darkens by a level or two.
_EXACT_COLOUR = 0x2 | 0x40000 | 0x2000
_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
_DECODER_LIMIT = {"max_pixels": str(MAX_FRAME_PIXELS)}
_HDR_TRANSFERS = {16: "HDR (PQ)", 18: "HDR (HLG)"}  # as ITU-T H.273 numbers them
_BT2020_PRIMARIES = 9
_LENGTH_SLACK_S = 0.25


class FileSource(Source):
    live = False

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.name = hide_passwords(str(path))
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
            problem = "is not a video file" if os.path.exists(path) else "does not exist"  # noqa: PTH110
            raise DamenetError(f"{self.name} {problem}")
        try:
            self._container = av.open(
                str(path.absolute()), options=_DECODER_LIMIT, metadata_errors="replace"
            )
        except av.FFmpegError as error:
            raise DamenetError(f"{self.name} is not a readable video: {error.strerror}") from error
        try:
            stream = self._container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise DamenetError(f"{self.name} holds no video that can be decoded")
            check_frame_size(self.name, stream.width, stream.height)
            if not stream.width:  # as the decoder leaves it when it refuses a size
                raise self._undecodable()
        except DamenetError:
            self._container.close()
            raise
        stream.codec_context.options = dict(_DECODER_LIMIT)
        stream.thread_type = "AUTO"
        self._stream = stream
        self.fps = believable_fps(
            float(stream.average_rate or 0), float(stream.guessed_rate or 0), fps
        )
        self.frame_count = stream.frames or None
        self._damaged = 0
        self._captures = self._timed_captures()
        self._decoding = Lock()
        self._closed = False
        self._ahead: Future[Capture | None] | None = None
        self._warn_of_hdr()

    def __iter__(self) -> Iterator[Capture]:
        """Goes on from where the last loop stopped, with the frame that it had read ahead."""
        with ThreadPoolExecutor(1, "decode") as decoder:
            self._ahead = self._ahead or decoder.submit(self._next)
            while not self._closed and (capture := self._ahead.result()) is not None:
                self._ahead = decoder.submit(self._next)
                yield capture

    def close(self) -> None:
        with self._decoding:
            self._closed = True
            self._container.close()

    def _next(self) -> Capture | None:
        with self._decoding:
            return None if self._closed else next(self._captures, None)

    def _warn_of_hdr(self) -> None:
        codec = self._stream.codec_context
        wide = "BT.2020" if codec.color_primaries == _BT2020_PRIMARIES else None
        if kind := _HDR_TRANSFERS.get(codec.color_trc, wide):
            logger.warning(
                "%s is %s, and is taken as 8-bit BT.709 without tone mapping, so it will look "
                "flat: convert it to SDR first",
                self.name,
                kind,
            )

    def _timed_captures(self) -> Iterator[Capture]:
        converter = VideoReformatter()
        count, time_s, last_stamp_s = 0, 0.0, None
        # AVI stores no presentation times, and the guessed ones are out of order around B-frames.
        stamped = self._container.format.name != "avi"
        for frame in self._decoded():
            ticks = frame.pts if stamped else frame.dts
            stamp_s = None if ticks is None else float(ticks * (self._stream.time_base or 0))
            if count:
                step_s = 0 if stamp_s is None or last_stamp_s is None else stamp_s - last_stamp_s
                time_s += step_s if step_s > 1 / MAX_FPS else 1 / self.fps
            last_stamp_s = stamp_s
            frame_bgr = converter.reformat(
                frame, format="bgr24", interpolation=_EXACT_COLOUR
            ).to_ndarray()
            turn = _TURNS.get(frame.rotation % 360)
            upright = frame_bgr.copy() if turn is None else cv2.rotate(frame_bgr, turn)
            aspect = self._stream.sample_aspect_ratio or None
            if aspect and frame.rotation % 180 == 90:
                aspect = 1 / aspect
            shown_s = float((frame.duration or 0) * (self._stream.time_base or 0))
            duration_s = shown_s if stamped and shown_s > 1 / MAX_FPS else None
            yield Capture(upright, count, time_s, 0, duration_s, aspect)
            count += 1
        if not count:
            raise self._undecodable()
        if self._damaged:
            raise DamenetError(f"{self.name} is damaged or cut short: {count} frames could be read")

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Reads on past damage, so that all that can be saved is."""
        try:
            for packet in self._packets():
                self._damaged += packet.is_corrupt
                try:
                    yield from self._stream.decode(packet)
                except av.FFmpegError:
                    self._damaged += 1
        except av.FFmpegError:
            self._damaged += 1

    def _packets(self) -> Iterator[av.Packet]:
        """Matroska ends quietly wherever it is cut, so it is held to the length that it states."""
        container = self._container
        # A stream of its own has a length only when FFmpeg has guessed one from the bit rate.
        if "matroska" not in container.format.name or self._stream.duration:
            yield from container.demux(self._stream)
            return
        end_s = 0.0
        for packet in container.demux():  # that length is the longest track's, often the sound's
            end_ticks = (packet.pts or 0) + (packet.duration or 0)
            end_s = max(end_s, float(end_ticks * (packet.time_base or 0)))
            if packet.stream.index == self._stream.index:
                yield packet
        missing_s = (container.duration or 0) / av.time_base - end_s
        self._damaged += missing_s > max(_LENGTH_SLACK_S, 2 / self.fps)

    def _undecodable(self) -> DamenetError:
        return DamenetError(
            f"{self.name} has no frame that can be decoded: it is damaged, or past the limit "
            f"for video of {MAX_FRAME_PIXELS // 10**6} megapixels"
        )
