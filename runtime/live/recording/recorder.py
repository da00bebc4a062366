"""Video files that play up to the last second whenever the power is cut."""

import logging
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappop, heappush
from pathlib import Path

import av

from damenet.runtime.files.writable import make_folder
from damenet.runtime.live.outputs.muxer import KeyGate, Muxer, TsMuxer
from damenet.runtime.live.recording.places import Place, Places
from damenet.runtime.live.recording.segments import (
    SEGMENT_MARK,
    DiskCap,
    check_still_there,
    claim_file,
    numbered_files,
)
from damenet.runtime.live.transport.bitstream import TICKS_PER_S, Packet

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
    segment_s: float | None = None
    max_bytes: int | None = None
    """Needs `segment_s`."""
    ts_for_tracks: bool = False
    """Whether a segment with tracks beside its video is MPEG-TS, which holds them all."""

    @property
    def muxer(self) -> str:
        """Of a file with such tracks."""
        return CONTAINERS[".ts" if self.ts_for_tracks else self.path.suffix.lower()][0]

    def numbered_files(self) -> dict[int, Path]:
        return numbered_files(self.path, *[".ts"] * self.ts_for_tracks)


class Recorder:
    def __init__(self, recording: Recording) -> None:
        self.name = str(recording.path)
        self.places = Places()
        self._recording = recording
        self.cap = DiskCap(recording.path, recording.max_bytes) if recording.max_bytes else None
        self._gate = KeyGate()
        self._file: _VideoFile | None = None
        self._number = 0
        self._opened = False

    def write(self, packet: Packet) -> bool:
        if self.cap:
            self.cap.count(_stored_bytes(packet))
        if not self._gate.admits(packet):
            self.places.settle(packet.pts)
            return False
        if self._file is not None and packet.key and self._ends_at(self._file, packet):
            self._close_file()
        file = self._file = self._file or self._open(packet)
        if self.cap:
            self.cap.make_room(file.final_bytes + _stored_bytes(packet))
        file.write(packet)
        if file.frames == 1:
            logger.info("recording to %s", file.path)
        return True

    def close(self) -> None:
        self._gate = KeyGate()
        self._close_file()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _ends_at(self, file: "_VideoFile", key: Packet) -> bool:
        segment_s = self._recording.segment_s
        long = segment_s is not None and file.length_s(key) >= segment_s
        return long or not file.takes(key) or bool(self.cap and self.cap.is_full(file.final_bytes))

    def _open(self, key: Packet) -> "_VideoFile":
        path, segmented = self._recording.path, self._recording.segment_s is not None
        if self._recording.ts_for_tracks and key.tracks.listed:
            path = path.with_suffix(".ts")
        make_folder(path.parent)
        # Before the cap deletes any: a name used twice would make the telemetry ambiguous.
        numbered = self._recording.numbered_files()
        self._number = max([self._number, *numbered])
        if self.cap:
            self.cap.survey(numbered)
            self.cap.make_room(len(key.data))
        path, self._number = claim_file(path, segmented or self._opened, self._number)
        self._opened = True
        return _VideoFile(path, key, segmented, self.places)


class _VideoFile:
    def __init__(self, path: Path, key: Packet, is_segment: bool, places: Places) -> None:
        self.path = path
        self.frames = 0
        self.final_bytes = 2048
        """No less than the size that the file would close at."""
        self._form, self._first_pts, self._places = _form(key), key.pts, places
        self._placed = self._synced_bytes = 0
        self._unplaced: list[tuple[int, int]] = []
        self._synced_pts = key.pts
        muxer, options = CONTAINERS[path.suffix.lower()]
        _check_room_for_header(path)
        options = options | {"flush_packets": "1"}
        self._handle = path.open("ab", buffering=0)
        self._muxer: Muxer
        if muxer == "mpegts":
            self._muxer, tag = TsMuxer(self._handle.write, options, key), "service_provider"
        else:  # FFmpeg writes, and the handle is only to sync with
            container = av.open(str(path.absolute()), "w", muxer, container_options=options)
            self._muxer, tag = Muxer(container, key), "comment"
        if is_segment:
            self._muxer.container.metadata[tag] = SEGMENT_MARK
        _sync_folder(path.parent)

    def length_s(self, key: Packet) -> float:
        return (key.pts - self._first_pts) / TICKS_PER_S

    def takes(self, key: Packet) -> bool:
        """A file holds one codec and size, on one clock. A camera may come back with others."""
        return _form(key) == self._form and key.pts > self._muxer.decoded_pts - _SYNC_TICKS

    def write(self, packet: Packet) -> None:
        shown_pts = self._muxer.write(packet)
        self.final_bytes += _stored_bytes(packet)
        size_bytes = os.fstat(self._handle.fileno()).st_size
        if size_bytes > self._synced_bytes and packet.pts - self._synced_pts >= _SYNC_TICKS:
            check_still_there(self.path, self._handle.fileno())
            os.fsync(self._handle.fileno())
            self._synced_bytes, self._synced_pts = size_bytes, packet.pts
        self.frames += 1
        heappush(self._unplaced, (shown_pts, packet.pts))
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


def _form(key: Packet) -> object:
    return key.codec, key.size_wh, key.tracks.listed


def _stored_bytes(packet: Packet) -> int:
    """At most. MPEG-TS adds the most."""
    others = sum(round(len(other.data) * 1.03) + 200 for other in packet.others)
    return round(len(packet.data) * 1.03) + 600 + others


def _check_room_for_header(path: Path) -> None:
    """PyAV never closes a file whose header it could not write, so each retry would leak one."""
    try:
        path.write_bytes(bytes(_HEADER_BYTES))
        path.write_bytes(b"")
    except OSError:
        path.unlink(missing_ok=True)  # it is the empty file that was just claimed
        raise


def _sync_folder(folder: Path) -> None:
    """A new file's name must reach the disk too. Not every system can be asked to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
