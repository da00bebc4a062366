"""The results on photos, and their means. `scores.json` holds exactly `PhotoScores`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from damenet.evaluation.quality.filters import CHAIN, TREATS
from damenet.evaluation.quality.methods import best_filter
from damenet.evaluation.quality.scores import BESIDE, HARMLESS_DB, INPUT, RESTORED, Scores
from damenet.evaluation.quality.targets.contrast import Targets
from damenet.mdur.tasks import FACTORS, GROUPS, SEEN, TASKS, UNSEEN, Task, task_name

WORSE_DB = 1.0
"""A degraded picture that loses more than this was made worse."""
UNLABELLED = "unlabelled"
"""The task of pairs whose factors are unknown."""
ORACLE, TEXTBOOK = "oracle", "textbook"
_WORST_KEPT = 10


@dataclass(frozen=True, slots=True)
class Quality:
    psnr_db: float
    ssim: float


class Outcome(NamedTuple):
    """One degraded picture: what was named in it, and each method's score."""

    named: Task
    qualities: dict[str, Quality]


Outcomes = Mapping[Task | None, Sequence[Outcome]]


@dataclass(frozen=True)
class Row:
    """The means of one task, or the means over a group's tasks. None was not measured."""

    pictures: int
    input: Quality
    restored: Quality
    beside: Quality | None
    oracle: Quality | None
    """Restored with the true mask."""
    textbook: Quality | None
    """The best filter of each task."""
    best_filter: str | None
    """Its name, if all the tasks have the same."""
    filters: dict[str, Quality]
    classical: Quality | None
    """The chain of filters."""
    exact_match: float | None
    named: dict[str, float]
    """The share of pictures in which the perceiver named each factor."""
    worse: int

    def gain_db(self, method: str = RESTORED) -> float | None:
        quality: Quality | None = getattr(self, method)
        return quality.psnr_db - self.input.psnr_db if quality else None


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
class Change:
    """Of a clean picture."""

    name: str
    psnr_db: float
    active: tuple[str, ...]


@dataclass(frozen=True)
class CleanScores:
    pictures: int
    untouched: float
    harmless: float
    """The share untouched or above `HARMLESS_DB`."""
    worst: list[Change]
    harmed: int


@dataclass(frozen=True)
class PhotoScores(Scores):
    photos: int
    seed: int | None
    """None for paired folders."""
    groups: dict[str, Row]
    tasks: dict[str, Row]
    perceiver: PerceiverScores | None
    clean: CleanScores | None
    targets: Targets
    identical: int
    """Inputs that were as good as their clean twins, and so count as clean pictures."""


def row_name(task: Task | None) -> str:
    return UNLABELLED if task is None else task_name(task)


def task_rows(outcomes: Outcomes) -> dict[str, Row]:
    order = dict.fromkeys([*TASKS, *outcomes])
    return {row_name(task): _row({task: outcomes[task]}) for task in order if task in outcomes}


def group_rows(outcomes: Outcomes) -> dict[str, Row]:
    members: dict[str, Sequence[Task | None]] = {
        **GROUPS,
        "seen": SEEN,
        "unseen": UNSEEN,
        "other": [task for task in outcomes if task is not None and task not in TASKS],
        "all": list(outcomes),
    }
    groups = {
        name: {task: outcomes[task] for task in tasks if task in outcomes}
        for name, tasks in members.items()
    }
    return {name: _row(group) for name, group in groups.items() if group}


def perceiver_scores(outcomes: Outcomes) -> PerceiverScores | None:
    known = [(task, each.named) for task in outcomes if task for each in outcomes[task]]
    if not known:
        return None
    factors = {}
    for factor in FACTORS:
        named = sum(factor in found for _, found in known)
        present = sum(factor in task for task, _ in known)
        right = sum(factor in task and factor in found for task, found in known)
        factors[factor] = FactorScores(
            precision=right / named if named else None,
            recall=right / present if present else None,
            f1=2 * right / (named + present) if present else None,
        )
    macro_f1 = fmean(scores.f1 for scores in factors.values() if scores.f1 is not None)
    return PerceiverScores(factors, macro_f1, fmean(task == found for task, found in known))


def clean_scores(changes: Sequence[Change], untouched: int) -> CleanScores | None:
    if not (count := len(changes)):
        return None
    harmed = sorted((c for c in changes if c.psnr_db <= HARMLESS_DB), key=lambda c: c.psnr_db)
    harmless = (count - len(harmed)) / count
    return CleanScores(count, untouched / count, harmless, harmed[:_WORST_KEPT], len(harmed))


def _row(group: Outcomes) -> Row:
    """Each task counts once, however many pictures it has."""
    by_task = [_means([each.qualities for each in pictures]) for pictures in group.values()]
    best = [best_filter({method: q.psnr_db for method, q in task.items()}) for task in by_task]
    for task, name in zip(by_task, best, strict=True):
        if name:
            task[TEXTBOOK] = task[name]
    means = _means(by_task)
    everything = [each.qualities for pictures in group.values() for each in pictures]
    exact = fmean(fmean(each.named == task for each in group[task]) for task in group)
    return Row(
        len(everything),
        means[INPUT],
        means[RESTORED],
        beside=means.get(BESIDE),
        oracle=means.get(ORACLE),
        textbook=means.get(TEXTBOOK),
        best_filter=best[0] if len(set(best)) == 1 else None,
        filters={method: quality for method, quality in means.items() if method in TREATS},
        classical=means.get(CHAIN),
        exact_match=None if None in group else exact,
        named={
            factor: fmean(fmean(factor in each.named for each in group[task]) for task in group)
            for factor in FACTORS
        },
        worse=sum(each[RESTORED].psnr_db < each[INPUT].psnr_db - WORSE_DB for each in everything),
    )


def _means(scores: Sequence[dict[str, Quality]]) -> dict[str, Quality]:
    """A method that any of them lacks is left out, so that all means cover the same pictures."""
    return {
        method: Quality(
            fmean(each[method].psnr_db for each in scores),
            fmean(each[method].ssim for each in scores),
        )
        for method in scores[0]
        if all(method in each for each in scores)
    }
