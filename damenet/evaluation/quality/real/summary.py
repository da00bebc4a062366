"""What the report says of real footage."""

from collections import Counter
from collections.abc import Sequence

from damenet.core.frames import Frame
from damenet.evaluation.quality.real.checks import HARMS, HELPS
from damenet.evaluation.quality.real.scores import OUTCOMES, RealScores, Verdict
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import (
    Cell,
    Figure,
    Gallery,
    Rows,
    Table,
    count_of,
    counted,
    listed,
)
from damenet.evaluation.quality.scores import BESIDE, RESTORED

_BAD = ("harmed", "missed", "not helped")
_TERMS = {
    "Named": "The factors that the model found and set out to remove.",
    "Harmed": "The picture shows any of these faults. "
    + " ".join(f"{harm.capitalize()}: {test}." for harm, test in HARMS.items()),
    "Missed": "The model did not see a factor that the file's folder is named for.",
    "Helped": "The picture passes the test for each factor in its folder's name, or else for each "
    "that was named. " + " ".join(f"For {factor}: {test}." for factor, test in HELPS.items()),
    "Left in": "The model saw a factor and did not remove it, as with the snow in a single photo.",
    "Changed": "Something was removed and no harm was found, but there is no test of help for it.",
}


def summarise(scores: RealScores, gallery: Gallery) -> Report[RealScores]:
    total = len(scores.pictures)
    findings = {"harmed": count_of(scores.harmed, total)}
    if scores.labelled:
        findings["missed"] = count_of(scores.missed, scores.labelled)
        findings["named as their folder is"] = Cell(f"{scores.named} of {scores.labelled}")
    if scores.judged:
        findings["helped, where that can be measured"] = Cell(f"{scores.helped} of {scores.judged}")
    notes = ["These counts catch only plain faults, so look at the pictures too."]
    if unsorted := sum(verdict.expected is None for verdict in scores.pictures):
        notes.append(
            f"In no folder that is named for a factor, such as haze or low_light: {unsorted}. "
            "Those are judged for what the model names, so a miss cannot be told."
        )
    ids = {verdict.name: f"picture-{index}" for index, verdict in enumerate(scores.pictures)}
    rows: Rows = [
        {
            "file": Cell(v.name, link=ids[v.name]),
            "named": listed(v.named),
            **{method: Cell(outcome, outcome in _BAD) for method, outcome in _outcomes(v).items()},
            "which": v.best_filter or "-",
            "harm": ", ".join(v.harms) or "-",
        }
        for v in sorted(scores.pictures, key=lambda verdict: OUTCOMES.index(verdict.outcome))
    ]
    parts: list[Table | Gallery] = [
        _counts(scores.pictures),
        Table("verdict", "Each file", rows, "The worst comes first."),
        gallery,
    ]
    scored = f"It was judged on {counted(total, 'real file')} from {scores.input}."
    return Report(scores, scored, findings, notes, parts, _TERMS)


def figure(index: int, verdict: Verdict, pictures: dict[str, Frame]) -> Figure:
    title = ": ".join(filter(None, [verdict.outcome, ", ".join(verdict.harms)]))
    caption = f"{verdict.name}; named {listed(verdict.named)}"
    return Figure(title, caption, pictures, f"picture-{index}", verdict.outcome in _BAD)


def _outcomes(verdict: Verdict) -> dict[str, str]:
    return {
        RESTORED: verdict.outcome,
        BESIDE: verdict.others.get(BESIDE, "-"),
        "best filter": verdict.others.get(verdict.best_filter or "", "-"),
    }


def _counts(verdicts: Sequence[Verdict]) -> Table:
    counts = Counter(pair for verdict in verdicts for pair in _outcomes(verdict).items())
    methods = dict.fromkeys(method for method, outcome in counts if outcome != "-")
    rows: Rows = [
        {"outcome": outcome, **{method: str(counts[method, outcome]) for method in methods}}
        for outcome in OUTCOMES
        if any(counts[method, outcome] for method in methods)
    ]
    note = "The number of files. The best filter is picked for each file, and is told its factors."
    return Table("outcome", "Outcomes", rows, note)
