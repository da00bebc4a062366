"""What the report says of labelled pictures."""

from damenet.evaluation.quality.labelled.galleries import Galleries
from damenet.evaluation.quality.labelled.precision import DRAWS, SURE
from damenet.evaluation.quality.labelled.scores import (
    CLEAN_PICTURE,
    DetectorRow,
    Estimate,
    LabelledScores,
)
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import NOTHING, Cell, Gallery, Rows, Table
from damenet.evaluation.quality.scores import BESIDE, INPUT, RESTORED

_FEW_PICTURES = 20
_TERMS = {
    "AP50": "Average precision: how well the detector finds the labelled boxes without false "
    "alarms, from 0 to 100. A detection is right if it overlaps a box of its class by half.",
    "Gain": "A method's AP50 minus the input's.",
    "Interval": f"The pictures are drawn again at random {DRAWS} times, the same for every method. "
    "The brackets hold the middle 95% of the results. If they hold 0, it may be chance.",
    "Won back": "The gain, as a share of what the added weather cost the detector.",
    "Found, lost": f"Boxes that the detector finds, at a confidence of {SURE}, only in a method's "
    "picture, and only in the input.",
}


def summarise(
    scores: LabelledScores, galleries: Galleries, notes: list[str]
) -> Report[LabelledScores]:
    mean, rows = scores.mean, scores.sets
    findings = {
        "AP50 of the input": Cell(f"{mean.ap50[INPUT]:.1f}"),
        "AP50 gained": _interval(mean.gains[RESTORED]),
        **{f"AP50 ahead of {rival}": _interval(lead) for rival, lead in mean.leads.items()},
        "boxes found that the input hid": Cell(str(mean.found[RESTORED]), link="found"),
        "boxes lost": Cell(str(lost := mean.lost[RESTORED]), lost > 0, link="lost"),
    }
    if mean.won_back:
        findings["share of the loss won back"] = _interval(mean.won_back[RESTORED], ".0%")
    if min(row.pictures for row in rows.values()) < _FEW_PICTURES:
        notes = [
            *notes,
            f"With under {_FEW_PICTURES} pictures in a set, its interval is too narrow.",
        ]
    if not any(mean.ap50.values()):
        notes = [*notes, "The detector found none of the boxes: check the names of the classes."]
    if len(rows) > 1:
        rows = {"mean": mean} | rows
    parts: list[Table | Gallery] = [
        _overview(rows if len(rows) > 1 else {}),
        galleries.lost,
        galleries.found,
        *(_methods(index, *item) for index, item in enumerate(rows.items())),
    ]
    scored = f"{scores.detector} looked for {', '.join(scores.classes)} in {scores.input}."
    if CLEAN_PICTURE in mean.ap50:
        scored += f" Weather was added first, from seed {scores.seed}."
    return Report(scores, scored, findings, notes, parts, _TERMS)


def _interval(estimate: Estimate | None, style: str = "+.1f") -> Cell:
    if estimate is None:
        return NOTHING
    value, low, high = (format(each, style) for each in vars(estimate).values())
    return Cell(f"{value} ({low} to {high})", estimate.value < 0)


def _overview(rows: dict[str, DetectorRow]) -> Table:
    lines: Rows = [
        {
            "set": Cell(name, link=f"set-{index}"),
            "input AP50": f"{row.ap50[INPUT]:.1f}",
            RESTORED: _interval(row.gains[RESTORED]),
            BESIDE: _interval(row.gains.get(BESIDE)),
            "best filter": _interval(row.gains.get(row.best_filter or "")),
            "which": row.best_filter or "-",
        }
        for index, (name, row) in enumerate(rows.items())
    ]
    return Table("sets", "Sets", lines, "Each method's gain in AP50, with its interval.")


def _methods(index: int, name: str, row: DetectorRow) -> Table:
    lines: Rows = [
        {
            "method": method,
            "AP50": Cell(f"{points:.1f}", bar=points / 100),
            "gain": _interval(row.gains.get(method)),
            "won back": _interval(row.won_back.get(method), ".0%"),
            "found": str(row.found.get(method, "-")),
            "lost": str(row.lost.get(method, "-")),
        }
        for method, points in row.ap50.items()
    ]
    note = f"Pictures: {row.pictures}. Boxes: {row.boxes}."
    return Table(f"set-{index}", f"Every method: {name}", lines, note)
