"""The one reader of video files: every frame, upright and at its own time, as a player shows it.

It is built on PyAV because OpenCV 4 decodes all video as BT.601, which moves the colours of a
drone's BT.709 footage by up to 20 levels.
"""

import os
from array import array
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from damenet.core.frames import Frame
from damenet.core.picture import Picture
from damenet.core.side_data import Field, Turn, embedded_in, first_field_of, turn_of
from damenet.core.timestamps import LEAST_STEP_S, mend_times
from damenet.errors import DamenetError

MAX_FRAME_PIXELS = 36_000_000  # 8K fits
MAX_FRAME_SIDE = 16384  # the most that the H.264 encoder takes
MAX_FPS = 1 / LEAST_STEP_S
DEFAULT_FPS = 30.0

_DECODER_LIMIT = {"max_pixels": str(MAX_FRAME_PIXELS)}
_LENGTH_SLACK_S = 0.25
_PACKETS_IN_DECODER = 64
_JOIN_PACKETS = 2
_FRAMES_PROBED = 2


@dataclass(frozen=True, slots=True)
class VideoFrame:
    picture: Picture
    """Upright."""
    time_s: float
    """Since the first frame."""
    duration_s: float | None
    pixel_aspect: Fraction | None
    turn: Turn
    first_field: Field | None
    """As stored, before the turn. It is the first frame's, and None if that is progressive."""
    origin_s: float | None
    """What the file's clock, as it runs at this frame, would read at time 0."""
    packet: int
    """How many of the track's packets lead up to this frame, its own included."""

    @property
    def bgr(self) -> Frame:
        return self.picture.bgr


class Video:
    """The main video track of a file. `fps` is used only if the file states no rate."""

    def __init__(self, path: Path, fps: float | None = None, name: str | None = None) -> None:
        self.name = name or str(path)
        self.container = open_container(path, self.name)
        try:
            self.stream = _main_track(self.container, self.name)
        except DamenetError:
            self.container.close()
            raise
        stream, flags = self.stream, self.container.format.flags
        stream.codec_context.options = dict(_DECODER_LIMIT)
        stream.thread_type = "AUTO"
        self.clock_may_jump = bool(flags & cast(int, Flags.ts_discont.value))
        # A bare stream has no clock, and FFmpeg makes one up at 25 fps whatever its headers say.
        self._bare = bool(flags & cast(int, Flags.no_timestamps.value))
        rates = (
            [stream.codec_context.framerate]
            if self._bare
            else [stream.average_rate, stream.guessed_rate]
        )
        self.fps = believable_fps(*(float(rate or 0) for rate in rates), fps)
        # AVI stores no presentation times, and the guessed ones are out of order around B-frames.
        self._has_pts = not self._bare and self.container.format.name != "avi"
        self.damaged = False
        self.embedded: list[str] = []
        """Words for what else the frames read so far have carried, besides their pictures."""

    def frames(self) -> Generator[VideoFrame, None, None]:
        """All that can be decoded, and then a DamenetError if the file is damaged."""
        tick_s, aspect = self.stream.time_base or 0, self.stream.sample_aspect_ratio or None
        stamped = ((each, self._stamp_s(each[0])) for each in self._decoded())
        count, first_field = 0, None
        for (frame, packet), time_s, origin_s in mend_times(
            stamped, 1 / self.fps, self.clock_may_jump
        ):
            turn = turn_of(frame)
            if not count and frame.interlaced_frame:
                first_field = first_field_of(frame)
            self.embedded += [words for words in embedded_in(frame) if words not in self.embedded]
            shown_s = float((frame.duration or 0) * tick_s)
            yield VideoFrame(
                Picture.from_av(frame).mapped(turn.apply),
                time_s,
                shown_s if self._has_pts and shown_s > LEAST_STEP_S else None,
                1 / aspect if aspect and turn.transpose else aspect,
                turn,
                first_field,
                origin_s,
                packet,
            )
            count += 1
        if not count:
            raise _undecodable(self.name)
        if self.damaged:
            raise DamenetError(f"{self.name} is damaged or cut short: {count} frames could be read")

    def close(self) -> None:
        self.container.close()
        vars(self).pop("stream", None)  # the decoder's threads live as long as this does

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stamp_s(self, frame: av.VideoFrame) -> float | None:
        ticks = frame.pts if self._has_pts else frame.dts
        return None if ticks is None or self._bare else float(ticks * (self.stream.time_base or 0))

    def _decoded(self) -> Iterator[tuple[av.VideoFrame, int]]:
        """Each frame with its packet's number. Reads on past damage, to save all that can be."""
        numbers: dict[int | None, int] = {}
        # Where two MPEG-TS files were joined, the packet before the second's key frame is flagged
        # although nothing is missing. The parser may hold the flag's packet back by one more.
        is_ts, flagged = self.container.format.name == "mpegts", None
        for number, packet in enumerate(self._packets(), 1):
            numbers[packet.pts] = number
            if len(numbers) > _PACKETS_IN_DECODER:
                del numbers[next(iter(numbers))]
            if packet.is_corrupt and flagged is None:
                flagged = number
            if flagged is not None and is_ts and packet.is_keyframe and number > flagged:
                flagged = None
            elif flagged is not None:
                self.damaged |= not (is_ts and packet.size and number - flagged < _JOIN_PACKETS)
            try:
                for frame in self.stream.decode(packet):
                    self.damaged |= is_ts and frame.is_corrupt
                    yield frame, numbers.pop(frame.pts, number)
            except av.FFmpegError:
                # A decoder that runs out of memory reports damage. This raises if that is why.
                np.empty((_FRAMES_PROBED, self.stream.height, self.stream.width, 3), np.uint8)
                self.damaged = True

    def _packets(self) -> Iterator[av.Packet]:
        end_s = 0.0
        try:
            for packet in self.container.demux():
                end_ticks = (packet.pts or 0) + (packet.duration or 0)
                end_s = max(end_s, float(end_ticks * (packet.time_base or 0)))
                if packet.stream is self.stream and packet.size:
                    yield packet
        except av.FFmpegError:
            self.damaged = True
        yield av.Packet()  # draws out the frames that the decoder still holds
        # Matroska ends quietly wherever it is cut, so it is held to the length that it states: the
        # longest track's. A track has a length only when FFmpeg has guessed one from the bit rate.
        if "matroska" in self.container.format.name and not self.stream.duration:
            missing_s = (self.container.duration or 0) / av.time_base - end_s
            self.damaged |= missing_s > max(_LENGTH_SLACK_S, 2 / self.fps)

    def _pictures_from(self, pts: int) -> Iterator[Frame]:
        """Nothing, if the file cannot be entered there."""
        # MPEG-TS has no index, and lands past the key frame unless asked for an earlier time.
        for early_s in (0, 2, 10):
            try:
                early = round(early_s / (self.stream.time_base or 1))
                self.container.seek(pts - early, stream=self.stream)
            except av.FFmpegError:
                return
            found = False
            for frame, _ in self._decoded():
                found = found or frame.pts == pts
                if found:
                    yield _upright_bgr(frame)
                elif frame.pts is None or frame.pts > pts:
                    break
            if found:
                return


def read_frames(path: Path, start: int, count: int) -> list[Frame]:
    """`count` consecutive frames from number `start` on, each (H, W, 3) uint8 BGR and upright.

    Fewer come back if the video ends first, and none is an error.
    """
    stamps, seekable = _frame_index(path)
    frames: list[Frame] = []
    if 0 <= start < len(stamps):
        if seekable:
            with Video(path) as video:
                frames = list(islice(video._pictures_from(stamps[start]), count))
        if not frames:
            with Video(path) as video:
                wanted = islice(video._decoded(), start, start + count)
                frames = [_upright_bgr(frame) for frame, _ in wanted]
    if not frames:
        raise DamenetError(f"{path}: frame {start} cannot be decoded")
    return frames


def count_frames(path: Path) -> int:
    """Counted in the file, without decoding: the number that a header states is often wrong."""
    return len(_frame_index(path)[0])


def open_container(path: Path, name: str) -> InputContainer:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
        problem = "is not a video file" if os.path.exists(path) else "does not exist"  # noqa: PTH110
        raise DamenetError(f"{name} {problem}")
    try:
        return av.open(
            str(path.absolute()), options=_DECODER_LIMIT, metadata_errors="surrogateescape"
        )
    except av.FFmpegError as error:
        raise DamenetError(f"{name} is not a readable video: {error.strerror}") from error


def check_frame_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS or max(width, height) > MAX_FRAME_SIDE:
        raise DamenetError(
            f"{name} is {width}x{height}, past the limit for video of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels and {MAX_FRAME_SIDE} px a side: scale it down"
        )


def believable_fps(*rates: float | None) -> float:
    """The first rate that could be true: sources report 0, NaN and their clock's frequency."""
    return next((rate for rate in rates if rate and 0.01 <= rate < MAX_FPS), DEFAULT_FPS)


def _upright_bgr(frame: av.VideoFrame) -> Frame:
    return turn_of(frame).apply(Picture.from_av(frame).bgr)


def _frame_index(path: Path) -> tuple["array[int]", bool]:
    """The frames' stamps in the order shown, and whether a stamp is enough to find its frame."""
    status = path.stat()
    return _read_frame_index(path.absolute(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=32)
def _read_frame_index(path: Path, *_version: int) -> tuple["array[int]", bool]:
    with Video(path) as video:
        stamps, rising, started, last_dts = array("q"), True, False, None
        for packet in video._packets():
            started = started or packet.is_keyframe
            if started and packet.size and not packet.is_discard:
                stamps.append(packet.pts or 0)
                rising &= last_dts is None or packet.dts is None or packet.dts > last_dts
                last_dts = packet.dts
        in_order = video._has_pts or not (video._bare or video.stream.codec_context.has_b_frames)
    return array("q", sorted(stamps)), in_order and rising and len(set(stamps)) == len(stamps)


def _main_track(container: InputContainer, name: str) -> av.VideoStream:
    """The one that a player starts: not a cover picture, then the default, then the largest."""
    tracks = [track for track in container.streams.video if track.codec_context is not None]
    if not tracks:
        raise DamenetError(f"{name} holds no video that can be decoded")
    track = max(
        tracks,
        key=lambda track: (
            not track.disposition & Disposition.attached_pic,
            bool(track.disposition & Disposition.default),
            track.width * track.height,
        ),
    )
    check_frame_size(name, track.width, track.height)
    if not track.width:  # as the decoder leaves it when it refuses a size
        raise _undecodable(name)
    return track


def _undecodable(name: str) -> DamenetError:
    return DamenetError(
        f"{name} has no frame that can be decoded: it is damaged, or past the limit "
        f"for video of {MAX_FRAME_PIXELS // 10**6} megapixels"
    )
