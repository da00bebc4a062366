"""The verdicts on real footage. `scores.json` holds exactly `RealScores`."""

from dataclasses import dataclass

from damenet.evaluation.quality.scores import Scores
from damenet.mdur.tasks import Task

OUTCOMES = ("harmed", "missed", "not helped", "left in", "changed", "untouched", "helped")
"""Worst first."""


@dataclass(frozen=True)
class Verdict:
    name: str
    frames: int
    expected: Task | None
    """From the folder's name; None if that names no factor."""
    named: Task
    left: Task
    """Seen, and left in the picture."""
    helped: bool | None
    harms: tuple[str, ...]
    outcome: str
    others: dict[str, str]
    """The outcome of the second model, and of each filter that is meant for the factors."""
    best_filter: str | None


@dataclass(frozen=True)
class RealScores(Scores):
    pictures: list[Verdict]
    harmed: int
    missed: int
    """How many lay in the folder of a factor that was not seen, and were not helped."""
    helped: int
    judged: int
    """How many had a measure of help."""
    named: int
    """How many had every factor of their folder named."""
    labelled: int
    """How many lay in a folder that names a factor."""
