"""One line of JSON for each frame or photo, flushed as it is written."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from damenet.runtime.restorer import Result
from damenet.runtime.sinks.places import Places
from damenet.runtime.writable import make_folder

TELEMETRY_VERSION = 1
_RECORDER_PATIENCE_S = 2.0
_SYNC_S = 1.0


def describe(result: Result) -> dict[str, Any]:
    return {
        "version": TELEMETRY_VERSION,
        "index": result.index,
        "time": round(result.time, 6),
        "scores": {factor: round(score, 4) for factor, score in result.scores.items()},
        "active": list(result.active),
        "mode": result.mode,
        "latency_ms": round(result.latency_ms, 2),
        "dropped": result.dropped,
        "fault": result.fault,
    }


def holds_telemetry(path: Path) -> bool:
    opening = f'{{"version": {TELEMETRY_VERSION}, "index": '.encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


class TelemetryFile:
    """Opened at the first line, so that a run which never starts leaves the last run's file."""

    def __init__(self, path: Path, append: bool) -> None:
        self._path, self._append = path, append
        self._file: IO[bytes] | None = None
        self._synced_s = time.monotonic()

    def write(self, fields: dict[str, Any]) -> None:
        line = json.dumps(fields).encode() + b"\n"
        if self._file is None:
            make_folder(self._path.parent)
            if self._append and _ends_mid_line(self._path):  # as after a power cut
                line = b"\n" + line
            self._file = self._path.open("ab" if self._append else "wb")
        self._file.write(line)
        self._file.flush()
        if time.monotonic() - self._synced_s >= _SYNC_S and self._path.is_file():  # not a pipe
            os.fsync(self._file.fileno())
            self._synced_s = time.monotonic()

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


class Entry(NamedTuple):
    """A frame's line, without the frame: a long queue of these costs little."""

    fields: dict[str, Any]
    pts: int
    queued_s: float


class VideoTelemetry:
    """Holds each line back until the recorders have said where its frame is."""

    def __init__(self, path: Path, recordings: Sequence[Places], live: bool) -> None:
        self.name = str(path)
        self._file = TelemetryFile(path, append=live)
        self._recordings, self._live = recordings, live

    def write(self, entry: Entry) -> None:
        found = []
        for places in self._recordings:
            left_s = max(0.0, entry.queued_s + _RECORDER_PATIENCE_S - time.monotonic())
            found.append(places.find(entry.pts, left_s if self._live else None))
        self._file.write(entry.fields | {"recordings": [p._asdict() for p in found if p]})

    def close(self) -> None:
        self._file.close()


def _ends_mid_line(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
