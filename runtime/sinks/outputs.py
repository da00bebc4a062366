"""Wire a plan's encoders, recorders, senders and telemetry together, each in its own thread."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from damenet.runtime.restorer import Result
from damenet.runtime.sinks.encoder import Encoder
from damenet.runtime.sinks.h264 import Picture
from damenet.runtime.sinks.outlet import Outlet, State
from damenet.runtime.sinks.places import Places
from damenet.runtime.sinks.plan import Plan
from damenet.runtime.sinks.recorder import Recorder, Recording
from damenet.runtime.sinks.rtp import RtpSender
from damenet.runtime.sinks.telemetry import Entry, VideoTelemetry, describe
from damenet.runtime.sinks.timeline import Shot, Timeline
from damenet.runtime.sources import Source

from damenet.core.frames import Frame

_FRAMES_QUEUED = 3
_PICTURES_FOR_DISK = 300  # an SD card can pause for seconds
_PICTURES_FOR_RTP = 15  # any older is of no use to a pilot
_LINES_QUEUED = 1000

Kind = Literal["recording", "raw", "link", "telemetry"]


@dataclass(frozen=True)
class OutputState:
    name: str
    """Safe to show: passwords are hidden."""
    kind: Kind
    state: State
    """Only a link is ever "unreachable". "ok" on RTP or UDP means sent, since nothing answers."""
    reason: str | None
    folder: Path | None
    """Where it takes disk space. It may not exist."""
    dropped: int


@dataclass(frozen=True)
class _End:
    outlet: Outlet[Any]
    kind: Kind
    folder: Path | None = None


class Outputs:
    def __init__(
        self,
        plan: Plan,
        draw: Callable[[Result], Frame],
        fps: float,
        live: bool,
        bitrate_kbps: int | None = None,
        source: Source | None = None,
    ) -> None:
        self._live = live
        self._ends: list[_End] = []
        self._timeline = Timeline(live, fps)
        self._places: list[Places] = []
        self._encoders: list[Outlet[Shot]] = []
        restored = []
        for recording in plan.recordings:
            if writer := plan.make_writer and plan.make_writer(recording, draw):
                self._places.append(writer.places)
                self._encoders.append(Outlet(writer, _FRAMES_QUEUED, live))
                self._ends.append(_End(self._encoders[-1], "recording", recording.path.parent))
            else:
                restored.append(self._recorder(recording, "recording"))
        for receiver in plan.receivers:
            restored.append(Outlet(RtpSender(receiver, live), _PICTURES_FOR_RTP, live))
            self._ends.append(_End(restored[-1], "link"))
        raw = [self._recorder(recording, "raw") for recording in plan.raw_recordings]
        self._writers = restored + raw
        for name, view, writers in (
            ("the restored video", draw, restored),
            ("the raw video", lambda result: result.raw, raw),
        ):
            if writers:
                targets = [writer.put for writer in writers]
                encoder = Encoder(name, view, targets, fps, live, bitrate_kbps)
                self._encoders.append(Outlet(encoder, _FRAMES_QUEUED, live))
        self._telemetry: list[Outlet[Entry]] = []
        if plan.telemetry:
            telemetry = VideoTelemetry(plan.telemetry, self._places, live)
            self._telemetry.append(Outlet(telemetry, _LINES_QUEUED, live))
            self._ends.append(_End(self._telemetry[-1], "telemetry", plan.telemetry.parent))

    def write(
        self, result: Result, duration_s: float | None = None, pixel_aspect: Fraction | None = None
    ) -> None:
        shot = replace(self._timeline.place(result, duration_s), pixel_aspect=pixel_aspect)
        for encoder in self._encoders:
            encoder.put(shot)
        for telemetry in self._telemetry:
            telemetry.put(Entry(describe(result), shot.pts, time.monotonic()))

    @property
    def states(self) -> list[OutputState]:
        """Any thread may ask. It never waits."""
        return [
            OutputState(
                end.outlet.name, end.kind, *end.outlet.state, end.folder, end.outlet.dropped
            )
            for end in self._ends
        ]

    @property
    def failures(self) -> list[str]:
        return [outlet.failure for outlet in self._outlets if outlet.failure]

    @property
    def all_failing(self) -> bool:
        return bool(self._ends) and all(end.outlet.failing for end in self._ends)

    @property
    def dropped(self) -> dict[str, int]:
        return {outlet.name: outlet.dropped for outlet in self._outlets if outlet.dropped}

    def close(self, stage_timeout_s: float | None = None) -> None:
        """Finish every file. An output that is stuck past the time-out is left, as a failure."""
        _finish(self._encoders, stage_timeout_s)
        _finish(self._writers, stage_timeout_s)
        for places in self._places:
            places.settle(math.inf)
        _finish(self._telemetry, stage_timeout_s)

    @property
    def _outlets(self) -> list[Outlet[Any]]:
        return [*self._encoders, *self._writers, *self._telemetry]

    def _recorder(self, recording: Recording, kind: Kind) -> Outlet[Picture]:
        recorder = Recorder(recording)
        self._places.append(recorder.places)
        outlet = Outlet(recorder, _PICTURES_FOR_DISK if self._live else _FRAMES_QUEUED, self._live)
        self._ends.append(_End(outlet, kind, recording.path.parent))
        return outlet


def _finish(outlets: list[Outlet[Any]], timeout_s: float | None) -> None:
    started_s = time.monotonic()
    for outlet in outlets:
        outlet.finish()
    for outlet in outlets:
        outlet.wait(None if timeout_s is None else max(0, started_s + timeout_s - time.monotonic()))
