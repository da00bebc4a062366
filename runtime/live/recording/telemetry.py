"""One line of JSON for each frame or photo, flushed as it is written."""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from damenet.errors import hide_secrets
from damenet.runtime.files.writable import make_folder
from damenet.runtime.live.recording.places import Places
from damenet.runtime.live.recording.segments import (
    DiskCap,
    check_still_there,
    claim_file,
    numbered_files,
)
from damenet.runtime.restorer import Result

TELEMETRY_VERSION = 1
_RECORDER_WAIT_S = 2.0
_SYNC_S = 1.0


def describe(result: Result, model_id: str | None = None) -> dict[str, Any]:
    return {
        "version": TELEMETRY_VERSION,
        "index": result.index,
        "time": round(result.time, 6),
        "scores": {factor: round(score, 4) for factor, score in result.scores.items()},
        "active": list(result.active),
        "mode": result.mode,
        "latency_ms": round(result.latency_ms, 2),
        "dropped": result.dropped,
        "fault": result.fault and hide_secrets(result.fault),
        "tier": result.tier,
        "wanted_tier": result.wanted_tier,
        "left": list(result.left),
        "model_id": model_id,
    }


def holds_telemetry(path: Path) -> bool:
    opening = f'{{"version": {TELEMETRY_VERSION}, "index": '.encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def open_descriptor(path: Path) -> int | None:
    """The descriptor that `path` stands for, if the shell has opened it for us."""
    if named := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", str(path)):
        return int(named[1])
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def is_stream(path: Path) -> bool:
    """A pipe, a device or a file that the shell has opened. Nothing in those is replaced."""
    return open_descriptor(path) is not None or (path.exists() and not path.is_file())


class TelemetryFile:
    """Appends, from the first line on, so that a run which never starts makes no file.

    With `max_bytes`, older lines move into numbered files, and the oldest of those are deleted.
    """

    def __init__(self, path: Path, max_bytes: int | None = None, frees_disk: bool = True) -> None:
        self._descriptor = open_descriptor(path)
        self.is_stream = is_stream(path)
        self._path = path
        self.cap: DiskCap | None = None
        if max_bytes and not self.is_stream:
            self._path = path.resolve()  # renaming a link would free nothing
            self.cap = DiskCap(self._path, max_bytes, holds_telemetry, frees_disk)
        self._file: IO[bytes] | None = None
        self._synced_s = time.monotonic()

    def write(self, fields: dict[str, Any]) -> None:
        line = json.dumps(fields).encode() + b"\n"
        file = self._file = self._file or self._open()
        if self.cap:
            self.cap.count(len(line))
            if file.tell() and self.cap.is_full(file.tell()):
                self._set_aside(file)
                file = self._file = self._open()
            self.cap.make_room(file.tell() + len(line))
        file.write(line)
        file.flush()
        if not self.is_stream and time.monotonic() - self._synced_s >= _SYNC_S:
            check_still_there(self._path, file.fileno())
            os.fsync(file.fileno())
            self._synced_s = time.monotonic()

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _open(self) -> IO[bytes]:
        if self._descriptor is not None:  # opened again by name, the shell's file would be emptied
            return os.fdopen(os.dup(self._descriptor), "wb")
        make_folder(self._path.parent)
        if self.cap:
            self.cap.survey(numbered_files(self._path))
        cut_short = _ends_mid_line(self._path)  # as after a power cut
        file = self._path.open("ab")
        if cut_short:
            file.write(b"\n")
        return file

    def _set_aside(self, file: IO[bytes]) -> None:
        check_still_there(self._path, file.fileno())
        self.close()
        highest = max(numbered_files(self._path), default=0)
        self._path.replace(claim_file(self._path, True, highest)[0])


class Entry(NamedTuple):
    """A frame's line, without the frame: a long queue of these costs little."""

    fields: dict[str, Any]
    pts: int
    queued_s: float
    raw_pts: int | None = None
    """On the raw recordings' clock, which is the source's where that feeds them."""


class VideoTelemetry:
    """Holds each line back until the recorders have said where its frame is."""

    def __init__(
        self,
        path: Path,
        recordings: Sequence[Places],
        live: bool,
        raw_recordings: Sequence[Places] = (),
        batch_name: str | None = None,
        max_bytes: int | None = None,
    ) -> None:
        self.name = str(path)
        # On a full disk any video makes the room: one of these files can hold hours of flight.
        alone = not recordings and not raw_recordings
        self.file = TelemetryFile(path, max_bytes, alone)
        self.folder = None if self.file.is_stream else path.parent
        self._recordings, self._raw_recordings, self._live = recordings, raw_recordings, live
        self._of_batch = {} if batch_name is None else {"file": batch_name}

    def write(self, entry: Entry) -> None:
        wanted = [(places, entry.pts) for places in self._recordings]
        if entry.raw_pts is not None:
            wanted += [(places, entry.raw_pts) for places in self._raw_recordings]
        found = []
        for places, pts in wanted:
            left_s = max(0.0, entry.queued_s + _RECORDER_WAIT_S - time.monotonic())
            found.append(places.find(pts, left_s if self._live else None))
        recordings = [place._asdict() for place in found if place]
        self.file.write(entry.fields | {"recordings": recordings} | self._of_batch)

    def close(self) -> None:
        self.file.close()


def _ends_mid_line(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
