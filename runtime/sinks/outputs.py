"""Wire a plan's encoders, recorders, senders and telemetry together, each in its own thread."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from damenet.core.frames import Frame
from damenet.runtime.restorer import Result
from damenet.runtime.sinks.encoder import Encoder
from damenet.runtime.sinks.outlet import Outlet, State
from damenet.runtime.sinks.places import Places
from damenet.runtime.sinks.plan import Plan
from damenet.runtime.sinks.raw import RawFeed
from damenet.runtime.sinks.receivers import sender_for
from damenet.runtime.sinks.recorder import Recorder, Recording
from damenet.runtime.sinks.telemetry import Entry, VideoTelemetry, describe
from damenet.runtime.sinks.timeline import Shot, Timeline
from damenet.runtime.sources import Source
from damenet.runtime.sources.bitstream import Picture

_FRAMES_QUEUED = 3
_PICTURES_FOR_DISK = 300  # an SD card can pause for seconds
_PICTURES_FOR_LINK = 15  # any older is of no use to a pilot
_LINES_QUEUED = 1000
_LINK_WAIT_S = 1.0

Kind = Literal["recording", "raw", "link", "telemetry"]
View = Callable[[Result], Frame]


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


@dataclass
class _End:
    """An output that the user named."""

    outlet: Outlet[Any]
    kind: Kind
    folder: Path | None = None
    places: Places | None = None
    encoder: Outlet[Any] | None = None

    @property
    def state(self) -> OutputState:
        (state, reason), dropped = self.outlet.state, self.outlet.dropped
        if self.encoder:
            dropped += self.encoder.dropped
            if trouble := self.encoder.state[1]:
                state, reason = "failed", f"cannot encode: {trouble}"
        return OutputState(self.outlet.name, self.kind, state, reason, self.folder, dropped)


class Outputs:
    def __init__(
        self,
        plan: Plan,
        draw: View,
        fps: float,
        live: bool,
        bitrate_kbps: int | None = None,
        source: Source | None = None,
    ) -> None:
        """If `source` drops frames, the raw recording is fed from it, and not by `write`."""
        self._plan, self._fps, self._live = plan, fps, live
        self._timeline = Timeline(live, fps)
        self._ends: list[_End] = []
        self._encoders: list[Outlet[Shot]] = []
        self._raw_feed: RawFeed | None = None
        self._telemetry: Outlet[Entry] | None = None

        recordings, links = (
            self._add_recordings(plan.recordings, "recording", draw),
            self._add_links(),
        )
        if plan.link_kbps:
            self._add_encoder("the link's video", draw, links, plan.link_kbps, for_link=True)
        else:
            recordings += links
        self._add_encoder("the restored video", draw, recordings, bitrate_kbps)
        raw = self._add_recordings(plan.raw_recordings, "raw", _raw_view)
        if not (raw and source and self._tap(source, raw, bitrate_kbps)):
            self._add_encoder("the raw video", _raw_view, raw, bitrate_kbps)
        if plan.telemetry:
            self._add_telemetry(plan.telemetry)

    def write(
        self, result: Result, duration_s: float | None = None, pixel_aspect: Fraction | None = None
    ) -> None:
        shot = replace(self._timeline.place(result, duration_s), pixel_aspect=pixel_aspect)
        for encoder in self._encoders:
            encoder.put(shot)
        if self._telemetry:
            raw_pts = self._raw_feed.pts_of(result.time) if self._raw_feed else shot.pts
            self._telemetry.put(Entry(describe(result), shot.pts, time.monotonic(), raw_pts))

    @property
    def states(self) -> list[OutputState]:
        """Any thread may ask. It never waits."""
        return [end.state for end in self._ends]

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
        return [*self._encoders, *([self._raw_feed.outlet] if self._raw_feed else [])]

    @property
    def _outlets(self) -> list[Outlet[Any]]:
        return list(dict.fromkeys([*self._first_stage, *(end.outlet for end in self._ends)]))

    def _outlets_of(self, *kinds: Kind) -> list[Outlet[Any]]:
        return [end.outlet for end in self._ends if end.kind in kinds]

    def _add_recordings(
        self, recordings: Sequence[Recording], kind: Kind, view: View
    ) -> list[_End]:
        """Returns those that need an encoder."""
        make_writer, ends = self._plan.make_writer, []
        for recording in recordings:
            folder = recording.path.parent
            if make_writer and (writer := make_writer(recording, view)):
                self._encoders.append(Outlet(writer, _FRAMES_QUEUED, self._live))
                self._ends.append(_End(self._encoders[-1], kind, folder, writer.places))
                continue
            recorder = Recorder(recording)
            outlet = Outlet(
                recorder, _PICTURES_FOR_DISK if self._live else _FRAMES_QUEUED, self._live
            )
            ends.append(_End(outlet, kind, folder, recorder.places))
            self._ends.append(ends[-1])
        return ends

    def _add_links(self) -> list[_End]:
        senders = [sender_for(to, self._live) for to in (*self._plan.receivers, *self._plan.links)]
        # Links time out by themselves, and say why.
        ends = [_End(Outlet(s, _PICTURES_FOR_LINK, self._live, math.inf), "link") for s in senders]
        self._ends += ends
        return ends

    def _add_encoder(
        self, name: str, view: View, ends: list[_End], kbps: int | None, for_link: bool = False
    ) -> None:
        if ends:
            encoder = Encoder(
                name, view, _inlets(ends), self._fps, self._live or for_link, kbps, self._plan.codec
            )
            self._encoders.append(Outlet(encoder, _FRAMES_QUEUED, self._live))
            for end in ends:
                end.encoder = self._encoders[-1]

    def _tap(self, source: Source, ends: list[_End], kbps: int | None) -> bool:
        inlets = _inlets(ends)
        encoder = Encoder(
            "the raw video", _raw_view, inlets, self._fps, True, kbps, self._plan.codec
        )
        feed = RawFeed(encoder, inlets)
        if not source.tap(feed):
            feed.outlet.finish()
            return False
        self._raw_feed = feed
        for end in ends:
            end.encoder = feed.outlet
        return True

    def _add_telemetry(self, path: Path) -> None:
        restored, raw = (
            [end.places for end in self._ends if end.places and end.kind == kind]
            for kind in ("recording", "raw")
        )
        plan = self._plan
        sink = VideoTelemetry(
            path, restored, self._live, raw, plan.batch_name, plan.telemetry_bytes
        )
        self._telemetry = Outlet(sink, _LINES_QUEUED, self._live)
        self._ends.append(_End(self._telemetry, "telemetry", sink.folder))


def _raw_view(result: Result) -> Frame:
    return result.raw


def _inlets(ends: list[_End]) -> list[Callable[[Picture], None]]:
    return [end.outlet.put for end in ends]


def _finish(outlets: list[Outlet[Any]], timeout_s: float | None) -> None:
    started_s = time.monotonic()
    for outlet in outlets:
        outlet.finish()
    for outlet in outlets:
        outlet.wait(None if timeout_s is None else max(0, started_s + timeout_s - time.monotonic()))
