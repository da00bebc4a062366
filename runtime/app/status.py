"""One account of a running stream, for the preview, MAVLink, ROS, the log and systemd alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from damenet.core.factors import SPATIAL_FACTORS
from damenet.errors import hide_secrets
from damenet.runtime.app.tally import has_fallen_back
from damenet.runtime.live.outputs.outputs import OutputState
from damenet.runtime.live.recording.telemetry import describe
from damenet.runtime.restorer import Result

State = Literal["restored", "unrestored", "clean", "bypass", "fault", "lost", "stalled"]
RecordingState = Literal["recording", "waiting", "failed", "off"]

RAW_MODES = ("bypass", "fault")
"""In these nothing is measured."""
LOW_DISK_GB = 1.0
_OUTPUT_FAULTS = {
    "recording": "recording failed",
    "raw": "raw recording failed",
    "link": "video link is down",
    "telemetry": "telemetry failed",
}


class ModelInUse(NamedTuple):
    """All but `model` are None if it could not be opened."""

    model: str
    model_id: str | None = None
    backend: str | None = None
    device: str | None = None
    precision: str | None = None


class Problem(NamedTuple):
    text: str
    """A few words that stay the same while the problem lasts."""
    detail: str = ""
    level: Literal["warning", "error"] = "error"
    subject: str = ""
    """Which output, since several can have the same trouble."""

    @property
    def title(self) -> str:
        """Tells it from every other problem, for as long as it lasts."""
        return f"{self.text} ({self.subject})" if self.subject else self.text

    def __str__(self) -> str:
        return f"{self.text}: {self.detail}" if self.detail else self.text


@dataclass(frozen=True)
class Status:
    state: State
    """The last frame's mode; "lost" with no frames from the source; or "stalled" while the
    restorer is holding one up."""
    latest: Result | None
    """The last frame, however old."""
    silent_s: float
    """Since that frame, or the start. While stalled, since the restorer took the next."""
    fps: float
    source_fps: float
    behind: bool
    controls: dict[str, Any]
    outputs: tuple[OutputState, ...]
    free_disk_gb: float | None
    running: ModelInUse
    tiers: tuple[str, ...]
    """Those that the model has."""
    reported: tuple[Problem, ...]
    """Those problems that no other field implies."""
    loss: Problem
    """What to say if the state is "lost"."""

    @property
    def signal(self) -> bool:
        return self.state not in ("lost", "stalled")

    @property
    def current(self) -> Result | None:
        return self.latest if self.signal else None

    @property
    def tier(self) -> str | None:
        return self.current.tier if self.current else None

    @property
    def fallen_back(self) -> bool:
        return self.current is not None and has_fallen_back(self.current)

    @property
    def recording(self) -> RecordingState:
        states = {output.state for output in self.outputs if output.kind in ("recording", "raw")}
        if "failed" in states:
            return "failed"
        if not states:
            return "off"
        return "recording" if states == {"ok"} and self.signal else "waiting"

    @property
    def problems(self) -> list[Problem]:
        """The errors, then the warnings."""
        found = [*self._picture_problems(), *self.reported, *self._output_problems()]
        found += self.idle_controls
        found.sort(key=lambda problem: problem.level != "error")
        return [problem._replace(detail=hide_secrets(problem.detail)) for problem in found]

    @property
    def idle_controls(self) -> list[Problem]:
        """Warnings of settings that are valid, but cannot do what they were set for."""
        found, controls = [], self.controls
        if self.latest:
            height, width = self.latest.picture.size_hw
            if outside := [r for r in controls["protect"] if r[0] >= width or r[1] >= height]:
                detail = f"{','.join(map(str, outside[0]))} is outside the {width}x{height} picture"
                found.append(Problem("a protected region covers nothing", detail, "warning"))
            for kept, removed in (("snow", "rain"), ("rain", "snow")):
                if controls["factor"][kept] == "off" and removed in self.latest.active:
                    detail = f"it can be taken for {removed}, so switch {removed} off too"
                    found.append(Problem(f"{kept} is off but may be removed", detail, "warning"))
        forced = [factor for factor in SPATIAL_FACTORS if controls["factor"][factor] == "on"]
        if forced and controls["tier"] == "tone":
            detail = f"the tone tier cannot remove {' or '.join(forced)}, so set the tier to auto"
            found.append(Problem("a factor is on but not removed", detail, "warning"))
        return found

    @property
    def line(self) -> str:
        parts = []
        if frame := self.current:
            doing: str = frame.mode if frame.mode in RAW_MODES else "left as it is"
            parts.append(f"removing {' + '.join(frame.active)}" if frame.active else doing)
            parts.append(f"{' + '.join(frame.left)} not removed" if frame.left else "")
            parts += [f"{frame.tier} tier" if frame.tier else "", f"{self.fps:.1f} fps"]
            if frame.mode not in RAW_MODES:
                parts += self._held_back()
        parts.append({"off": "not recording", "recording": "recording"}.get(self.recording, ""))
        if self.free_disk_gb is not None:
            parts.append(f"{self.free_disk_gb:.1f} GB free")
        texts = [", ".join(filter(None, parts)), *map(str, self.problems)]
        return " ".join("; ".join(filter(None, texts)).split())

    def as_json(self) -> dict[str, Any]:
        frame = self.current
        return {
            "state": self.state,
            "signal": self.signal,
            "bypass": self.controls["bypass"],
            "tier": self.tier,
            "wanted_tier": frame.wanted_tier if frame else None,
            "fallen_back": self.fallen_back,
            "fitting_size": list(size) if (size := frame and frame.fitting_size) else None,
            "left": list(frame.left) if frame else [],
            "fps": round(self.fps, 1),
            "source_fps": round(self.source_fps, 1),
            "behind": self.behind,
            "recording": self.recording,
            "outputs": [
                {key: getattr(o, key) for key in ("name", "kind", "state", "reason", "dropped")}
                for o in self.outputs
            ],
            "free_disk_gb": None if self.free_disk_gb is None else round(self.free_disk_gb, 2),
            **self.running._asdict(),
            "tiers": list(self.tiers),
            "problems": [
                {key: getattr(problem, key) for key in ("text", "detail", "level")}
                for problem in self.problems
            ],
            "controls": self.controls,
            "frame": self.latest and describe(self.latest, self.running.model_id),
        }

    def _held_back(self) -> Iterator[str]:
        if off := [name for name, switch in self.controls["factor"].items() if switch == "off"]:
            yield f"{' + '.join(off)} off"
        if self.controls["strength"] < 1:
            yield f"strength {self.controls['strength']:g}"

    def _picture_problems(self) -> Iterator[Problem]:
        frame = self.current
        if self.state == "lost":
            yield self.loss
        if self.state == "stalled":
            yield Problem("waiting for the restorer")
        if frame and frame.fault and self.running.backend:
            yield Problem("fault, raw picture", frame.fault)
        if frame and self.fallen_back:
            done = "only the light is corrected" if frame.tier else "the picture is left as it is"
            detail = f"the {frame.wanted_tier} tier is too slow, so {done}"
            if frame.fitting_size:
                detail += ": --size {}x{} would fit".format(*frame.fitting_size)
            yield Problem("fallen back to the tone tier", detail, "warning")
        if self.behind:
            detail = f"{self.fps:.1f} of the camera's {self.source_fps:.0f} frames a second"
            yield Problem("falling behind", detail, "warning")

    def _output_problems(self) -> Iterator[Problem]:
        for output in self.outputs:
            if output.state in ("failed", "unreachable"):
                detail = f"{output.name}: {output.reason}"
                yield Problem(_OUTPUT_FAULTS[output.kind], detail, subject=output.name)
            if output.making_room:
                detail = f"{output.name} gives up its oldest files, as fast as it writes new ones"
                yield Problem("disk full, deleting old footage", detail, "warning", output.name)
        if self.free_disk_gb is not None and self.free_disk_gb < LOW_DISK_GB:
            yield Problem("disk nearly full", f"{self.free_disk_gb:.2f} GB free", "warning")
