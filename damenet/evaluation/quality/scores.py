"""What every kind of `scores.json` has in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from damenet.bundle.manifest import TrainingRecord
from damenet.runtime.restorer import Restorer

SCORES_VERSION = 1
HARMLESS_DB = 40.0
INPUT, RESTORED, BESIDE = "input", "restored", "beside"
"""With the filters' names, these name the methods."""

Exposure = Literal["held_out", "trained_on", "unknown"]


@dataclass(frozen=True)
class ModelFacts:
    model_id: str
    profile: str
    precision: str
    backend: str
    ablations: tuple[str, ...]
    unseen_tasks: Exposure
    tier: str

    @classmethod
    def of(cls, restorer: Restorer) -> "ModelFacts":
        manifest = restorer.backend.manifest
        return cls(
            restorer.model_id,
            manifest.profile,
            manifest.precision,
            restorer.backend.name,
            manifest.ablations,
            _exposure(manifest.training),
            restorer.tier,
        )


@dataclass(frozen=True)
class Scores:
    format_version: int
    model: ModelFacts
    beside: str | None
    """The name of the second model, if there is one."""
    beside_model: ModelFacts | None
    input: str
    faults: int
    """Pictures on which a model failed. They are scored as they came in."""


def _exposure(training: Sequence[TrainingRecord]) -> Exposure:
    """Whether either network met the unseen tasks. A user's pairs may hold any mix."""
    if any(record.tasks == "all" for record in training):
        return "trained_on"
    if not training or any(record.pairs for record in training):
        return "unknown"
    return "held_out"
