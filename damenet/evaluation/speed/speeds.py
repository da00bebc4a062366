"""A benchmark's results. Its JSON file holds exactly these fields."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from damenet.evaluation.speed.roofline import FrameCost
from damenet.evaluation.speed.stopwatch import TOTAL, Timing
from damenet.evaluation.speed.streaming import StreamRun

SPEEDS_VERSION = 1
TARGET_HW = (720, 1280)

Rival = Literal["eager", "paper", "denoiser"]
RIVALS: tuple[Rival, ...] = get_args(Rival)
RIVAL_NAMES: dict[Rival, str] = {
    "eager": "PyTorch eager",
    "paper": "paper profile (PyTorch eager, random weights)",
    "denoiser": "cv2.fastNlMeansDenoisingColored",
}


@dataclass(frozen=True)
class Machine:
    processor: str
    cores: int
    load: float | None
    """The load average over the minute before the run."""
    gpu: str | None
    versions: dict[str, str]


@dataclass(frozen=True)
class Run:
    name: str
    """A backend and a precision, a rival, `runtime` or `video`."""
    size_hw: tuple[int, int]
    timing: Timing

    @property
    def p50_ms(self) -> float:
        return self.timing.stages[TOTAL].p50_ms


@dataclass(frozen=True)
class Ratios:
    """Between median times of the same run."""

    name: str
    size_hw: tuple[int, int]
    times_as_fast_as: dict[str, float]
    cost_over_720p: float | None


@dataclass(frozen=True)
class TierRun:
    name: str
    """A backend and a precision."""
    tier: str
    size_hw: tuple[int, int]
    timing: Timing
    times_as_fast_as: dict[str, float] = field(default_factory=dict)
    """Between mean times: a median would leave out the frames that are also perceived."""


@dataclass(frozen=True)
class Delay:
    """From an RTSP frame's arrival to its RTP packets, with a 30 fps camera."""

    name: str
    backend: str
    size_hw: tuple[int, int]
    frames: int
    fps: float
    p50_ms: float
    p95_ms: float


@dataclass
class Speeds:
    format_version: int
    machine: Machine
    profile: str
    models: list[Run] = field(default_factory=list)
    rivals: list[Run] = field(default_factory=list)
    ratios: list[Ratios] = field(default_factory=list)
    overhead: list[Run] = field(default_factory=list)
    video: list[Run] = field(default_factory=list)
    streams: list[StreamRun] = field(default_factory=list)
    costs: list[FrameCost] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """What this machine or these options cannot measure, and why."""
    failed: dict[str, str] = field(default_factory=dict)
    tiers: list[TierRun] = field(default_factory=list)
    tier_streams: list[StreamRun] = field(default_factory=list)
    delays: list[Delay] = field(default_factory=list)


def ratios(models: list[Run], rivals: list[Run]) -> list[Ratios]:
    at_720p = {run.name: run.p50_ms for run in models if run.size_hw == TARGET_HW}
    return [
        Ratios(
            run.name,
            run.size_hw,
            {
                rival.name: rival.p50_ms / run.p50_ms
                for rival in rivals
                if rival.size_hw == run.size_hw
            },
            run.p50_ms / at_720p[run.name] if run.name in at_720p else None,
        )
        for run in models
    ]


def with_ratios(run: TierRun, rivals: list[Run]) -> TierRun:
    beside = (rival for rival in rivals if rival.size_hw == run.size_hw)
    times = {rival.name: run.timing.fps / rival.timing.fps for rival in beside}
    return replace(run, times_as_fast_as=times)


def size_name(size_hw: tuple[int, int]) -> str:
    return f"{size_hw[1]}x{size_hw[0]}"
