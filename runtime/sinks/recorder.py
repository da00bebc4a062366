"""H.264 files that play up to the last second whenever the power is cut."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
from damenet.runtime.sinks.h264 import KeyGate, Muxer, Picture
from damenet.runtime.sinks.places import Place, Places
from damenet.runtime.sinks.segments import SEGMENT_MARK, DiskCap, claim_file, numbered_files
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
_SYNC_TICKS = TICKS_PER_S // 4
_SEGMENTS_IN_CAP = 8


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

    def write(self, picture: Picture) -> bool:
        if not self._gate.admits(picture):
            self.places.settle(picture.pts)
            return False
        if self._file is not None and picture.key and self._is_full(self._file, picture):
            file, self._file = self._file, None
            file.close()
        self._file = self._file or self._open(picture)
        if self._cap:
            self._cap.make_room(self._file.final_bytes + len(picture.data))
        self.places.add(picture.pts, self._file.write(picture))
        return True

    def close(self) -> None:
        file, self._file, self._gate = self._file, None, KeyGate()
        if file is not None:
            file.close()

    def _is_full(self, file: "_VideoFile", key: Picture) -> bool:
        segment_s, max_bytes = self._recording.segment_s, self._recording.max_bytes
        long = segment_s is not None and file.time_s(key) >= segment_s
        return long or (max_bytes is not None and file.final_bytes >= max_bytes / _SEGMENTS_IN_CAP)

    def _open(self, key: Picture) -> "_VideoFile":
        path, segmented = self._recording.path, self._recording.segment_s is not None
        make_folder(path.parent)
        # Before the cap deletes any: a name used twice would make the telemetry ambiguous.
        self._number = max([self._number, *numbered_files(path)])
        if self._cap:
            self._cap.survey()
            self._cap.make_room(len(key.data))
        if segmented or not self._recording.overwrite:
            path, self._number = claim_file(path, segmented, self._number)
            logger.info("recording to %s", path)
        return _VideoFile(path, key, segmented)


class _VideoFile:
    def __init__(self, path: Path, key: Picture, is_segment: bool) -> None:
        self.final_bytes = 2048
        """No less than the size that the file would close at."""
        self._path = path
        self._frames = self._synced_bytes = 0
        self._synced_pts = key.pts
        muxer, options = CONTAINERS[path.suffix.lower()]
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

    def time_s(self, picture: Picture) -> float:
        return (picture.pts - self._muxer.start_pts) / TICKS_PER_S

    def write(self, picture: Picture) -> Place:
        self._muxer.write(picture)
        self.final_bytes += round(len(picture.data) * 1.03) + 600  # MPEG-TS adds the most
        size_bytes = os.fstat(self._handle.fileno()).st_size
        if size_bytes > self._synced_bytes and picture.pts - self._synced_pts >= _SYNC_TICKS:
            os.fsync(self._handle.fileno())
            self._synced_bytes, self._synced_pts = size_bytes, picture.pts
        self._frames += 1
        return Place(str(self._path), self._frames - 1, round(self.time_s(picture), 6))

    def close(self) -> None:
        with self._handle:
            try:
                self._muxer.close()
                os.fsync(self._handle.fileno())
            finally:
                if self._path.is_file() and not self._path.stat().st_size:
                    self._path.unlink()  # or each retry on a full disk would leave one


def _sync_folder(folder: Path) -> None:
    """A new file's name must reach the disk too. Not every system can be asked to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
