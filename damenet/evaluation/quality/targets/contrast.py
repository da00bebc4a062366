"""How much of their contrast the small targets keep, under each method."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from damenet.core.frames import Frame
from damenet.evaluation.quality.filters import TREATS
from damenet.evaluation.quality.report.parts import Cell, Rows, Table, percent
from damenet.evaluation.quality.scores import INPUT, RESTORED
from damenet.evaluation.quality.targets.drawing import KINDS, Sighting
from damenet.mdur.tasks import Task

ENOUGH_KEPT = 0.8
TARGET_TERMS = {
    "Target": "A small figure, car, torch, wire or overlay that was drawn in, to see whether the "
    'model takes it for weather. "White 8 px walking" is a white figure 8 pixels tall. Walking is '
    "0.7 pixels a frame over the ground, and driving is 3. An overlay stays put while the ground "
    "moves. A sighting is one target in one picture.",
    "Contrast kept": "How much a target stands out in the result, as a share of how much it does "
    "in the clean picture. At 100% it is whole, and at 0% it is gone. The input is below 100% "
    f"because weather covers a target at times. Red is a loss, to under {ENOUGH_KEPT:.0%}.",
}


@dataclass(frozen=True)
class TargetRow:
    sightings: int
    kept: dict[str, float]
    """For each method, the mean share of the contrast that is left."""

    def cell(self, method: str) -> Cell:
        share = self.kept[method]
        return Cell(percent(share), share < min(ENOUGH_KEPT, self.kept[INPUT]), share)


Targets = dict[str, dict[str, TargetRow]]
"""For each task and kind of target."""


class TargetTally:
    def __init__(self) -> None:
        self._kept: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(dict)

    def add(
        self, task: str, method: str, sightings: Iterable[Sighting], marked: Frame, unmarked: Frame
    ) -> None:
        """From a method's output with the targets and without them, under the same weather."""
        for sighting in sightings:
            by_method = self._kept[task].setdefault(sighting.kind, defaultdict(list))
            by_method[method].append(sighting.kept(marked, unmarked))

    def rows(self) -> Targets:
        return {
            task: {kind.name: _row(kinds[kind.name]) for kind in KINDS if kind.name in kinds}
            for task, kinds in self._kept.items()
        }


def has_targets(task: Task | None) -> bool:
    """Other factors change a target's contrast by themselves."""
    return bool(task) and set(task or ()) <= {"rain", "snow", "noise"}


def target_findings(targets: Targets, method: str = RESTORED, wording: str = "") -> dict[str, Cell]:
    findings = {}
    for task, kinds in targets.items():
        _, kind = min((row.kept[method], kind) for kind, row in kinds.items())
        name = f"least contrast kept in {task}{wording} ({kind})"
        findings[name] = kinds[kind].cell(method)._replace(link=f"targets-{task}")
    return findings


def target_tables(targets: Targets, best_filters: Mapping[str, str | None]) -> list[Table]:
    """Of the filters, each shows the one with the best PSNR in its task."""
    tables = []
    for task, kinds in targets.items():
        rows: Rows = [
            {"target": kind}
            | {
                method: row.cell(method)
                for method in row.kept
                if method not in TREATS or method == best_filters[task]
            }
            | {"sightings": str(row.sightings)}
            for kind, row in sorted(kinds.items(), key=lambda item: item[1].kept[RESTORED])
        ]
        mean = percent(fmean(row.kept[RESTORED] for row in kinds.values()))
        note = (
            "Small things were drawn in before the weather, and this is how much of each is left. "
            f"The weakest comes first. Restored, the mean is {mean}."
        )
        tables.append(Table(f"targets-{task}", f"Contrast kept in {task}", rows, note))
    return tables


def _row(kept: dict[str, list[float]]) -> TargetRow:
    return TargetRow(len(kept[INPUT]), {method: fmean(shares) for method, shares in kept.items()})
