"""The results on clips. `scores.json` holds exactly these fields."""

from dataclasses import dataclass

from damenet.evaluation.quality.scores import INPUT, RESTORED, Scores
from damenet.evaluation.quality.targets.contrast import Targets


@dataclass(frozen=True)
class ClipRow:
    """One clip under one task."""

    clip: str
    task: str
    frames: int
    psnr_db: dict[str, float]
    """For each method, the mean over all the frames but the first and the last."""
    active: tuple[str, ...]
    """What was being removed at the end."""

    def gain_db(self, method: str = RESTORED) -> float:
        return self.psnr_db[method] - self.psnr_db[INPUT]


@dataclass(frozen=True)
class CleanClip:
    clip: str
    frames: int
    untouched: int
    harmed: int
    named: tuple[str, ...]
    """Every factor that was being removed at some time."""


@dataclass(frozen=True)
class ClipScores(Scores):
    seed: int
    frames: int
    crop_hw: tuple[int, int] | None
    gains_db: dict[str, dict[str, float]]
    """For each task and method, the mean over the clips."""
    best_filters: dict[str, str | None]
    """For each task."""
    clips: list[ClipRow]
    targets: Targets
    clean: list[CleanClip]
    clean_beside: list[CleanClip]
    """The same clips through the second model."""
