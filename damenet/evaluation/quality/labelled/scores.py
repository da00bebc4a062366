"""A detector's scores before and after. `scores.json` holds exactly `LabelledScores`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from damenet.core.frames import Floats
from damenet.evaluation.quality.labelled.precision import Matches, ap50, resamplings
from damenet.evaluation.quality.methods import best_filter
from damenet.evaluation.quality.scores import BESIDE, INPUT, RESTORED, Scores

CLEAN_PICTURE = "clean"
"""The method that is the picture before weather was added."""
_LEAST_LOSS = 1.0  # points; a share of less means nothing

Trial = dict[str, Matches]
"""One picture under one task, for each method."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    """With `low`, the middle 95% over resamplings of the pictures, the same for every method."""


@dataclass(frozen=True)
class DetectorRow:
    pictures: int
    boxes: int
    ap50: dict[str, float]
    """For each method, in points from 0 to 100."""
    gains: dict[str, Estimate]
    """Over the input."""
    best_filter: str | None
    leads: dict[str, Estimate]
    """Of the restored picture, over the best filter and the second model."""
    won_back: dict[str, Estimate]
    """The share of what the added weather cost."""
    found: dict[str, int]
    """Boxes that were found in a method's picture, and not in the input."""
    lost: dict[str, int]


@dataclass(frozen=True)
class LabelledScores(Scores):
    detector: str
    detector_id: str
    seed: int
    classes: list[str]
    sets: dict[str, DetectorRow]
    """For each folder and task."""
    mean: DetectorRow


def detector_rows(
    trials: Mapping[str, Mapping[str, Sequence[Trial]]], seed: int
) -> tuple[dict[str, DetectorRow], DetectorRow]:
    """From the trials of each set and task: a row for each, and their mean."""
    rng, rows, draws, everything = np.random.default_rng(seed), {}, [], list[Trial]()
    for set_name, tasks in trials.items():
        weights = resamplings(len(next(iter(tasks.values()))), rng)  # the same for its every task
        for task, found in tasks.items():
            draws.append({m: ap50([trial[m] for trial in found], weights) for m in found[0]})
            rows[", ".join(filter(None, [set_name, task])) or "all"] = _row(found, draws[-1])
            everything += found
    return rows, _row(everything, {m: np.mean([each[m] for each in draws], 0) for m in draws[0]})


def _row(trials: Sequence[Trial], draws: dict[str, Floats]) -> DetectorRow:
    points = {method: float(values[0]) for method, values in draws.items()}
    best, rivals = best_filter(points), [m for m in draws if m not in (CLEAN_PICTURE, INPUT)]
    gains = {method: draws[method] - draws[INPUT] for method in rivals}
    loss = draws.get(CLEAN_PICTURE, draws[INPUT]) - draws[INPUT]
    lossy = np.where(loss >= _LEAST_LOSS, loss, np.nan)
    return DetectorRow(
        len(trials),
        sum(trial[INPUT].boxes.total() for trial in trials),
        points,
        {method: _estimate(gain) for method, gain in gains.items()},
        best,
        {m: _estimate(draws[RESTORED] - draws[m]) for m in rivals if m in (best, BESIDE)},
        {m: _estimate(gain / lossy) for m, gain in gains.items() if loss[0] >= _LEAST_LOSS},
        {m: sum(len(trial[m].found - trial[INPUT].found) for trial in trials) for m in rivals},
        {m: sum(len(trial[INPUT].found - trial[m].found) for trial in trials) for m in rivals},
    )


def _estimate(draws: Floats) -> Estimate:
    return Estimate(float(draws[0]), *np.nanpercentile(draws, [2.5, 97.5]).tolist())
