"""Running sums of the scores, whose size does not depend on the number of pictures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from damenet.evaluation.quality.scores import (
    HARMLESS_DB,
    UNLABELLED,
    WORSE_DB,
    CleanScores,
    FactorScores,
    Harm,
    PerceiverScores,
    Quality,
    Row,
)
from damenet.mdur.tasks import FACTORS, GROUPS, SEEN, TASKS, UNSEEN, Task, task_mask, task_name

_WORST_KEPT = 10


@dataclass(frozen=True)
class Outcome:
    """One degraded picture's scores."""

    task: Task | None
    active: Task
    input: Quality
    classical: Quality | None
    restored: Quality
    oracle: Quality | None


class TaskTally:
    def __init__(self) -> None:
        self._sums: dict[Task | None, _Sums] = defaultdict(_Sums)

    def add(self, outcome: Outcome) -> None:
        self._sums[outcome.task].add(outcome)

    def tasks(self) -> dict[str, Row]:
        order = dict.fromkeys([*TASKS, *self._sums])
        return {row_name(task): self._sums[task].row() for task in order if task in self._sums}

    def groups(self) -> dict[str, Row]:
        """Each task counts once in a group, however many pictures it has."""
        known = [task for task in self._sums if task is not None]
        members: dict[str, Sequence[Task | None]] = {
            **GROUPS,
            "seen": SEEN,
            "unseen": UNSEEN,
            "other": [task for task in known if task not in TASKS],
            "all": list(self._sums),
        }
        rows = {
            name: [self._sums[task].row() for task in tasks if task in self._sums]
            for name, tasks in members.items()
        }
        return {name: _mean_row(group) for name, group in rows.items() if group}

    def perceiver(self) -> PerceiverScores | None:
        known = {task: sums for task, sums in self._sums.items() if task is not None}
        if not known:
            return None
        factors = {}
        for index, factor in enumerate(FACTORS):
            named = sum(float(sums.named[index]) for sums in known.values())
            right = sum(float(sums.named[index]) for task, sums in known.items() if factor in task)
            present = sum(sums.pictures for task, sums in known.items() if factor in task)
            factors[factor] = FactorScores(
                precision=right / named if named else None,
                recall=right / present if present else None,
                f1=2 * right / (named + present) if present else None,
            )
        exact = sum(sums.exact for sums in known.values())
        return PerceiverScores(
            factors,
            macro_f1=fmean(scores.f1 for scores in factors.values() if scores.f1 is not None),
            exact_match=exact / sum(sums.pictures for sums in known.values()),
        )


class CleanTally:
    def __init__(self) -> None:
        self._pictures = self._untouched = self._harmed = 0
        self._worst: list[Harm] = []

    def add(self, name: str, active: Task, psnr_db: float, untouched: bool) -> None:
        self._pictures += 1
        self._untouched += untouched
        if psnr_db <= HARMLESS_DB:
            self._harmed += 1
            harms = [*self._worst, Harm(name, psnr_db, active)]
            self._worst = sorted(harms, key=lambda harm: harm.psnr_db)[:_WORST_KEPT]

    def scores(self) -> CleanScores | None:
        if not (count := self._pictures):
            return None
        harmless = (count - self._harmed) / count
        return CleanScores(
            count, self._untouched / count, harmless, tuple(self._worst), self._harmed
        )


def row_name(task: Task | None) -> str:
    return UNLABELLED if task is None else task_name(task)


class _Sums:
    def __init__(self) -> None:
        self.pictures = self.exact = self.worse = 0
        self.named = np.zeros(len(FACTORS))
        self._qualities: dict[str, Quality] = {}

    def add(self, outcome: Outcome) -> None:
        self.pictures += 1
        self.exact += outcome.active == outcome.task
        self.worse += outcome.restored.psnr_db < outcome.input.psnr_db - WORSE_DB
        self.named += task_mask(outcome.active)
        for method in ("input", "classical", "restored", "oracle"):
            if (new := getattr(outcome, method)) is not None:
                old = self._qualities.get(method, Quality(0, 0))
                self._qualities[method] = Quality(old.psnr_db + new.psnr_db, old.ssim + new.ssim)

    def row(self) -> Row:
        means = {
            method: Quality(total.psnr_db / self.pictures, total.ssim / self.pictures)
            for method, total in self._qualities.items()
        }
        return Row(
            self.pictures,
            means["input"],
            means.get("classical"),
            means["restored"],
            means.get("oracle"),
            exact_match=self.exact / self.pictures if "oracle" in means else None,
            named=dict(zip(FACTORS, (self.named / self.pictures).tolist(), strict=True)),
            worse=self.worse,
        )


def _mean_row(rows: list[Row]) -> Row:
    """A column that any of the rows lacks is left out, so that all columns cover the same tasks."""
    classical = [row.classical for row in rows if row.classical]
    oracle = [row.oracle for row in rows if row.oracle]
    exact = [row.exact_match for row in rows if row.exact_match is not None]
    return Row(
        sum(row.pictures for row in rows),
        _mean_quality([row.input for row in rows]),
        _mean_quality(classical) if len(classical) == len(rows) else None,
        _mean_quality([row.restored for row in rows]),
        _mean_quality(oracle) if len(oracle) == len(rows) else None,
        exact_match=fmean(exact) if len(exact) == len(rows) else None,
        named={factor: fmean(row.named[factor] for row in rows) for factor in FACTORS},
        worse=sum(row.worse for row in rows),
    )


def _mean_quality(qualities: list[Quality]) -> Quality:
    return Quality(fmean(q.psnr_db for q in qualities), fmean(q.ssim for q in qualities))
