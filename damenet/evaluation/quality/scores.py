"""An evaluation's results. `scores.json` holds exactly these fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from damenet.bundle.manifest import TrainingRecord

SCORES_VERSION = 1
HARMLESS_DB = 40.0
WORSE_DB = 1.0
"""A degraded picture that loses more than this was made worse."""
UNLABELLED = "unlabelled"
"""The task and group of pairs whose factors are unknown."""

Exposure = Literal["held_out", "trained_on", "unknown"]
EXPOSURE_NOTES: dict[Exposure, str] = {
    "held_out": "The unseen tasks were held out of this model's training: they are zero-shot.",
    "trained_on": (
        'This model was trained on the "unseen" tasks too: the name only marks the paper\'s groups.'
    ),
    "unknown": 'This model\'s records do not show whether it was trained on the "unseen" tasks.',
}


@dataclass(frozen=True)
class Quality:
    psnr_db: float
    ssim: float


@dataclass(frozen=True)
class Row:
    """The means of one task, or the means over a group's tasks."""

    pictures: int
    input: Quality
    classical: Quality | None
    restored: Quality
    oracle: Quality | None
    """Restored with the true mask; None where that is unknown."""
    exact_match: float | None
    named: dict[str, float]
    """The share of pictures in which the perceiver named each factor."""
    worse: int = 0
    """How many pictures lost more than `WORSE_DB`."""

    @property
    def gain_db(self) -> float:
        return self.restored.psnr_db - self.input.psnr_db


@dataclass(frozen=True)
class FactorScores:
    precision: float | None
    """None if the factor was never named."""
    recall: float | None
    """None if the factor was never present, as is `f1`."""
    f1: float | None


@dataclass(frozen=True)
class PerceiverScores:
    """Over the degraded pictures whose factors are known."""

    factors: dict[str, FactorScores]
    macro_f1: float
    exact_match: float


@dataclass(frozen=True)
class Harm:
    name: str
    psnr_db: float
    active: tuple[str, ...]


@dataclass(frozen=True)
class CleanScores:
    pictures: int
    untouched: float
    harmless: float
    """The share untouched or above `HARMLESS_DB`."""
    worst: tuple[Harm, ...]
    harmed: int = 0


@dataclass(frozen=True)
class ModelFacts:
    profile: str
    precision: str
    backend: str
    ablations: tuple[str, ...]
    unseen_tasks: Exposure
    tier: str = "auto"


@dataclass(frozen=True)
class Scores:
    format_version: int
    model: ModelFacts
    input: str
    photos: int
    seed: int | None
    """None for paired folders."""
    groups: dict[str, Row]
    tasks: dict[str, Row]
    perceiver: PerceiverScores | None
    clean: CleanScores | None
    faults: int
    """Pictures for which the model's output was not finite. They are scored as they came in."""
    identical: int = 0
    """Inputs that were as good as their clean twins, and so count as clean pictures."""


def unseen_exposure(training: Sequence[TrainingRecord]) -> Exposure:
    """Whether either network met the unseen tasks. A user's pairs may hold any mix."""
    if any(record.tasks == "all" for record in training):
        return "trained_on"
    if not training or any(record.pairs for record in training):
        return "unknown"
    return "held_out"
