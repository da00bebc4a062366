"""A benchmark's results. Its JSON file holds exactly these fields."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from damenet.evaluation.speed.commands import FileRun, LiveRun
from damenet.evaluation.speed.machine import Machine
from damenet.evaluation.speed.roofline import FrameCost
from damenet.evaluation.speed.stopwatch import Timing

SPEEDS_VERSION = 2

Rival = Literal["eager", "paper", "denoiser"]
RIVALS: tuple[Rival, ...] = get_args(Rival)
ONE_THREAD = "denoiser on one thread"


@dataclass
class Run:
    work: str
    """A tier, `host`, or a rival."""
    backend: str
    """With its device and precision. Empty for a rival."""
    size_hw: tuple[int, int]
    timing: Timing
    times_as_fast_as: dict[str, float] = field(default_factory=dict)

    def compare(self, rivals: list["Run"]) -> None:
        """By the mean: a median would leave out the frames that are also perceived."""
        self.times_as_fast_as = {
            rival.work: rival.timing.mean_ms / self.timing.mean_ms
            for rival in rivals
            if rival.size_hw == self.size_hw and (rival.work == ONE_THREAD) == (self.work == "host")
        }


@dataclass
class Speeds:
    format_version: int
    machine: Machine
    model_id: str
    runs: list[Run] = field(default_factory=list)
    rivals: list[Run] = field(default_factory=list)
    files: list[FileRun] = field(default_factory=list)
    live: list[LiveRun] = field(default_factory=list)
    costs: list[FrameCost] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """What this machine or these options cannot measure, and why."""
    failed: dict[str, str] = field(default_factory=dict)


def size_name(size_hw: tuple[int, int]) -> str:
    return f"{size_hw[1]}x{size_hw[0]}"
