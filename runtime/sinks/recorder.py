"""Video files that play up to the last second whenever the power is cut."""

import errno
import logging
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappop, heappush
from pathlib import Path

import av

from damenet.runtime.sinks.h264 import KeyGate, Muxer, Picture
from damenet.runtime.sinks.outlet import Setback
from damenet.runtime.sinks.places import Place, Places
from damenet.runtime.sinks.segments import (
    SEGMENT_MARK,
    DiskCap,
    check_still_there,
    claim_file,
    numbered_files,
)
from damenet.runtime.sinks.timeline import TICKS_PER_S
from damenet.runtime.writable import make_folder

logger = logging.getLogger(__name__)

# Written as fragments of half a second, and given an ordinary index when closed.
_MP4 = {"movflags": "hybrid_fragmented+frag_keyframe+empty_moov", "frag_duration": "500000"}
CONTAINERS = {
    ".mp4": ("mp4", _MP4),
    ".m4v": ("mp4", _MP4),
    ".mov": ("mov", _MP4),
    ".mkv": ("matroska", {"cluster_time_limit": "500"}),
    ".ts": ("mpegts", {}),
}
_HEADER_BYTES = 4096
_SYNC_TICKS = TICKS_PER_S // 4


@dataclass(frozen=True)
class Recording:
    path: Path
    """The file, or the name that its numbered segments are made from."""
    overwrite: bool
    segment_s: float | None = None
    max_bytes: int | None = None
    """Needs `segment_s`."""


class Recorder:
    def __init__(self, recording: Recording) -> None:
        self.name = str(recording.path)
        self.places = Places()
        self._recording = recording
        self._cap = DiskCap(recording.path, recording.max_bytes) if recording.max_bytes else None
        self._gate = KeyGate()
        self._file: _VideoFile | None = None
        self._number = 0
        self._opened = False

    def write(self, picture: Picture) -> bool:
        if not self._gate.admits(picture):
            self.places.settle(picture.pts)
            return False
        try:
            self._write(picture)
        except OSError as error:
            if self._cap and error.errno == errno.ENOSPC:  # the next segment makes room first
                raise Setback(os.strerror(errno.ENOSPC)) from error
            raise
        return True

    def close(self) -> None:
        self._gate = KeyGate()
        self._close_file()

    def _write(self, picture: Picture) -> None:
        if self._file is not None and picture.key and self._ends_at(self._file, picture):
            self._close_file()
        file = self._file = self._file or self._open(picture)
        if self._cap:
            self._cap.make_room(file.final_bytes + len(picture.data))
        file.write(picture)
        if file.frames == 1 and (self._recording.segment_s or not self._recording.overwrite):
            logger.info("recording to %s", file.path)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _ends_at(self, file: "_VideoFile", key: Picture) -> bool:
        segment_s = self._recording.segment_s
        long = segment_s is not None and file.length_s(key) >= segment_s
        return (
            long or not file.takes(key) or bool(self._cap and self._cap.is_full(file.final_bytes))
        )

    def _open(self, key: Picture) -> "_VideoFile":
        path, segmented = self._recording.path, self._recording.segment_s is not None
        make_folder(path.parent)
        # Before the cap deletes any: a name used twice would make the telemetry ambiguous.
        self._number = max([self._number, *numbered_files(path)])
        if self._cap:
            self._cap.survey()
            self._cap.make_room(len(key.data))
        if segmented or not self._recording.overwrite:
            path, self._number = claim_file(path, segmented or self._opened, self._number)
        self._opened = True
        return _VideoFile(path, key, segmented, self.places)


class _VideoFile:
    def __init__(self, path: Path, key: Picture, is_segment: bool, places: Places) -> None:
        self.path = path
        self.frames = 0
        self.final_bytes = 2048
        """No less than the size that the file would close at."""
        self._form, self._first_pts, self._places = (key.codec, key.size_wh), key.pts, places
        self._placed = self._synced_bytes = 0
        self._unplaced: list[tuple[int, int]] = []
        self._synced_pts = key.pts
        muxer, options = CONTAINERS[path.suffix.lower()]
        _check_room_for_header(path)
        container = av.open(
            str(path.absolute()), "w", muxer, container_options=options | {"flush_packets": "1"}
        )
        if is_segment:
            container.metadata["service_provider" if muxer == "mpegts" else "comment"] = (
                SEGMENT_MARK
            )
        self._muxer = Muxer(container, key)
        self._handle = path.open("ab", buffering=0)  # FFmpeg writes; this is only to sync with
        _sync_folder(path.parent)

    def length_s(self, key: Picture) -> float:
        return (key.pts - self._first_pts) / TICKS_PER_S

    def takes(self, key: Picture) -> bool:
        """A file holds one codec and size, on one clock. A camera may come back with others."""
        return (
            key.codec,
            key.size_wh,
        ) == self._form and key.pts > self._muxer.decoded_pts - _SYNC_TICKS

    def write(self, picture: Picture) -> None:
        shown_pts = self._muxer.write(picture)
        self.final_bytes += round(len(picture.data) * 1.03) + 600  # MPEG-TS adds the most
        size_bytes = os.fstat(self._handle.fileno()).st_size
        if size_bytes > self._synced_bytes and picture.pts - self._synced_pts >= _SYNC_TICKS:
            check_still_there(self.path, self._handle.fileno())
            os.fsync(self._handle.fileno())
            self._synced_bytes, self._synced_pts = size_bytes, picture.pts
        self.frames += 1
        heappush(self._unplaced, (shown_pts, picture.pts))
        self._place_up_to(self._muxer.decoded_pts)

    def close(self) -> None:
        self._place_up_to(math.inf)
        with self._handle:
            try:
                self._muxer.close()
                os.fsync(self._handle.fileno())
                check_still_there(self.path, self._handle.fileno())
            finally:
                # Or each retry on a full disk would leave a stub.
                if self.path.is_file() and not (self.frames and self.path.stat().st_size):
                    self.path.unlink()

    def _place_up_to(self, pts: float) -> None:
        """A camera's B-frames come out of order, and frames are counted as they are shown."""
        while self._unplaced and self._unplaced[0][0] <= pts:
            shown_pts, given_pts = heappop(self._unplaced)
            time_s = round((shown_pts - self._first_pts) / TICKS_PER_S, 6)
            self._places.add(given_pts, Place(str(self.path), self._placed, time_s))
            self._placed += 1


def _check_room_for_header(path: Path) -> None:
    """PyAV never closes a file whose header it could not write, so each retry would leak one."""
    if path.is_fifo():
        return
    try:
        path.write_bytes(bytes(_HEADER_BYTES))
        path.write_bytes(b"")
    except OSError:
        if path.is_file() and path.stat().st_size < _HEADER_BYTES and os.access(path, os.W_OK):
            path.unlink()
        raise


def _sync_folder(folder: Path) -> None:
    """A new file's name must reach the disk too. Not every system can be asked to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
