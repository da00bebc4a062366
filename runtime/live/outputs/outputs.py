"""Wire a plan's encoders, recorders, senders and telemetry together, each in its own thread."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from damenet.core.picture import Picture
from damenet.runtime.capture import Capture
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.outputs.encoder import Encoder
from damenet.runtime.live.outputs.muxer import holds
from damenet.runtime.live.outputs.outlet import Outlet, Sink, State
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.outputs.plan import Plan
from damenet.runtime.live.recording.places import Places
from damenet.runtime.live.recording.recorder import Recorder, Recording
from damenet.runtime.live.recording.segments import DiskCap
from damenet.runtime.live.recording.tap import SourceTap
from damenet.runtime.live.recording.telemetry import Entry, VideoTelemetry, describe
from damenet.runtime.live.recording.timeline import Shot, Timeline
from damenet.runtime.live.transport.bitstream import Packet, Tracks
from damenet.runtime.live.transport.receivers import sender_for
from damenet.runtime.restorer import Result

logger = logging.getLogger(__name__)

_FRAMES_QUEUED = 3
_RAW_FRAMES_QUEUED = 10
_PACKETS_FOR_DISK = 300  # an SD card can pause for seconds
_PACKETS_FOR_LINK = 15  # any older is of no use to a pilot
_LINES_QUEUED = 1000
_LINK_WAIT_S = 1.0
_STUCK_S = 5.0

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
    making_room: bool = False
    """Whether it is deleting its oldest files because the disk is full."""


@dataclass
class _End:
    """An output that the user named."""

    outlet: Outlet[Any]
    kind: Kind
    folder: Path | None = None
    places: Places | None = None
    muxer: str | None = None
    cap: DiskCap | None = None
    encoder: Outlet[Any] | None = None

    @property
    def state(self) -> OutputState:
        (state, reason), dropped = self.outlet.state, self.outlet.dropped
        if self.encoder:
            dropped += self.encoder.dropped
            if trouble := self.encoder.state[1]:
                state, reason = "failed", f"cannot encode: {trouble}"
        name, making_room = self.outlet.name, bool(self.cap and self.cap.making_room)
        return OutputState(name, self.kind, state, reason, self.folder, dropped, making_room)


class Outputs:
    def __init__(
        self,
        plan: Plan,
        draw: View,
        fps: float,
        live: bool,
        bitrate_kbps: int | None = None,
        source: Source | None = None,
        model_id: str | None = None,
    ) -> None:
        """If `source` drops frames, the raw recording is fed from it, and not by `write`."""
        self._plan, self._fps, self._live, self._model_id = plan, fps, live, model_id
        self._timeline = Timeline(live, fps)
        self._ends: list[_End] = []
        self._encoders: list[Outlet[Shot]] = []
        self._raw_encoders: list[Outlet[Shot]] = []
        self._tap: SourceTap | None = None
        self._telemetry: Outlet[Entry] | None = None

        recordings = self._add_recordings(plan.recordings, "recording", draw, self._encoders)
        senders = [sender_for(receiver, live) for receiver in plan.links]
        links = [self._add_end(s, "link", _PACKETS_FOR_LINK, muxer=s.format) for s in senders]
        if plan.link_kbps:
            self._encoders += self._encoder("the link's video", draw, links, plan.link_kbps, True)
        else:
            recordings += links
        self._encoders += self._encoder("the restored video", draw, recordings, bitrate_kbps, live)
        raw = self._add_recordings(plan.raw_recordings, "raw", _raw_view, self._raw_encoders)
        self._raw_encoders += self._encoder("the raw video", _raw_view, raw, bitrate_kbps, live)
        encode = self._raw_encoders[0].put if raw else None
        tap = SourceTap([end.outlet.put for end in raw], encode, self._name_lost_tracks)
        if source and source.tap(tap.receive):
            self._tap = tap
        if plan.telemetry:
            self._add_telemetry(plan.telemetry)

    def write(self, result: Result, capture: Capture | None = None) -> None:
        """`capture` is the frame as the source gave it, before any scaling."""
        shot = raw_shot = self._timeline.place(result, capture.duration_s if capture else None)
        if capture:
            shot = replace(shot, pixel_aspect=capture.pixel_aspect)
            raw_shot = replace(shot, result=replace(result, raw_picture=capture.picture))
        raw_pts: int | None = shot.pts
        if self._tap:
            shot, raw_pts = self._tap.with_data(shot), self._tap.ticks_of(result.time)
        for encoder in self._encoders:
            encoder.put(shot)
        for encoder in () if self._tap else self._raw_encoders:
            encoder.put(raw_shot)
        if self._telemetry:
            fields = describe(result, self._model_id)
            self._telemetry.put(Entry(fields, shot.pts, time.monotonic(), raw_pts))

    @property
    def states(self) -> list[OutputState]:
        """Any thread may ask. It never waits."""
        return [end.state for end in self._ends]

    @property
    def failures(self) -> list[str]:
        return [outlet.failure for outlet in self._outlets if outlet.failure]

    @property
    def all_hopeless(self) -> bool:
        return bool(self._ends) and all(end.outlet.hopeless for end in self._ends)

    @property
    def dropped(self) -> dict[str, int]:
        return {outlet.name: outlet.dropped for outlet in self._outlets if outlet.dropped}

    def close(self, stage_timeout_s: float | None = None) -> None:
        """Finish every file. An output that is stuck past the time-out is left, as a failure."""
        _finish(self._first_stage, stage_timeout_s)
        links = self._outlets_of("link")
        for link in links:
            link.finish()
        _finish(self._outlets_of("recording", "raw"), stage_timeout_s)
        for end in self._ends:
            if end.places:
                end.places.settle(math.inf)
        _finish(self._outlets_of("telemetry"), stage_timeout_s)
        if self._live:  # a peer that does not answer has cost us nothing that we keep
            for link in links:
                link.join(_LINK_WAIT_S)
        else:
            _finish(links, stage_timeout_s)

    @property
    def _first_stage(self) -> list[Outlet[Any]]:
        return self._encoders + self._raw_encoders

    @property
    def _outlets(self) -> list[Outlet[Any]]:
        return list(dict.fromkeys([*self._first_stage, *(end.outlet for end in self._ends)]))

    def _outlets_of(self, *kinds: Kind) -> list[Outlet[Any]]:
        return [end.outlet for end in self._ends if end.kind in kinds]

    def _add_end(self, sink: Sink[Any], kind: Kind, depth: int, **facts: Any) -> _End:
        stuck_s = math.inf if kind == "link" else _STUCK_S  # links time out by themselves
        self._ends.append(_End(Outlet(sink, depth, self._live, stuck_s), kind, **facts))
        return self._ends[-1]

    def _add_recordings(
        self, recordings: Sequence[Recording], kind: Kind, view: View, encoders: list[Outlet[Shot]]
    ) -> list[_End]:
        """Returns those that need an encoder. Those that are their own join `encoders`."""
        make_writer, ends = self._plan.make_writer, []
        for recording in recordings:
            if make_writer and (writer := make_writer(recording, view)):
                end = self._add_end(writer, kind, _FRAMES_QUEUED, places=writer.places)
                encoders.append(end.outlet)
            else:
                sink = Recorder(recording)
                depth = _PACKETS_FOR_DISK if self._live else _FRAMES_QUEUED
                end = self._add_end(sink, kind, depth, places=sink.places, cap=sink.cap)
                end.muxer = recording.muxer
                ends.append(end)
            end.folder = recording.path.parent
        return ends

    def _encoder(
        self, name: str, view: View, ends: list[_End], kbps: int | None, fast: bool
    ) -> list[Outlet[Shot]]:
        """One for all of `ends`, or none if there are none."""
        if not ends:
            return []
        inlets: list[Callable[[Packet], None]] = [end.outlet.put for end in ends]
        encoder = Encoder(name, view, inlets, self._fps, fast, kbps, self._plan.codec)
        depth = _RAW_FRAMES_QUEUED if self._live and ends[0].kind == "raw" else _FRAMES_QUEUED
        outlet = Outlet(encoder, depth, self._live, _STUCK_S)
        for end in ends:
            end.encoder = outlet
        return [outlet]

    def _name_lost_tracks(self, tracks: Tracks) -> None:
        for end in self._ends:
            offered = [t for t in tracks.listed if end.kind == "raw" or t.kind == "data"]
            lost = [t for t in tracks.listed if t not in offered or not holds(end.muxer or "", t)]
            if end.muxer and lost:
                logger.warning(
                    "%s leaves out %s: a --raw-output that is a folder or a .ts file keeps every "
                    "known track",
                    end.outlet.name,
                    " and ".join(map(str, lost)),
                )

    def _add_telemetry(self, path: Path) -> None:
        restored, raw = (
            [end.places for end in self._ends if end.places and end.kind == kind]
            for kind in ("recording", "raw")
        )
        plan = self._plan
        sink = VideoTelemetry(
            path, restored, self._live, raw, plan.batch_name, plan.telemetry_bytes
        )
        end = self._add_end(sink, "telemetry", _LINES_QUEUED, folder=sink.folder, cap=sink.file.cap)
        self._telemetry = end.outlet


def _raw_view(result: Result) -> Picture:
    return result.raw_picture


def _finish(outlets: list[Outlet[Any]], timeout_s: float | None) -> None:
    started_s = time.monotonic()
    for outlet in outlets:
        outlet.finish()
    for outlet in outlets:
        outlet.wait(None if timeout_s is None else max(0, started_s + timeout_s - time.monotonic()))
