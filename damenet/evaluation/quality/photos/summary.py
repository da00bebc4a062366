"""What the report says of photos that have clean twins."""

from damenet.core.frames import Frame
from damenet.evaluation.quality.methods import shown
from damenet.evaluation.quality.photos.scores import (
    ORACLE,
    TEXTBOOK,
    UNLABELLED,
    WORSE_DB,
    PhotoScores,
    Row,
    row_name,
)
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import (
    Cell,
    Figure,
    Gallery,
    Rows,
    Table,
    centre,
    count_of,
    counted,
    listed,
    percent,
    signed,
)
from damenet.evaluation.quality.report.terms import CROP_NOTE, PSNR_TERMS
from damenet.evaluation.quality.samples import Sample
from damenet.evaluation.quality.scores import BESIDE, HARMLESS_DB, INPUT, RESTORED
from damenet.evaluation.quality.targets.contrast import TARGET_TERMS, target_findings, target_tables
from damenet.evaluation.tables import cell
from damenet.mdur.tasks import CLEAN, SEEN, TASKS, UNSEEN, task_name

DEFAULT = "default"
"""The method that is the model under `--tier auto`."""
_EXPOSURE_NOTES = {
    "held_out": "The unseen tasks were held out of this model's training: they are zero-shot.",
    "trained_on": (
        'This model was trained on the "unseen" tasks too: the name only marks the paper\'s groups.'
    ),
    "unknown": 'This model\'s records do not show whether it was trained on the "unseen" tasks.',
}
_TERMS = PSNR_TERMS | {
    "SSIM": "How alike two pictures' local structure is. 1 means identical.",
    "Worse": f"A degraded picture that lost over {WORSE_DB:.0f} dB.",
    "Seen, unseen": "The paper's names for the tasks that it trains on and that it holds out.",
    "Oracle": "The same model, told the true factors.",
    "Precision, recall, F1": "How often a named factor was there; how often one that was there was "
    "named; and the harmonic mean of the two. Macro F1 is the mean over the factors. 1 is best.",
    **TARGET_TERMS,
    "Default": "The same model under default settings, choosing its own tier.",
}


class Galleries:
    def __init__(self, photo_count: int) -> None:
        self._photo_count = photo_count
        self._turns: dict[str, int] = {}
        note = f"Drag the line: the input is on its left. {CROP_NOTE}"
        self.harmed = Gallery("harmed", "Clean pictures that were harmed", note, 3, True)
        self.worst = Gallery("worst", "Pictures that gained least", note, 3, True)
        self.best = Gallery("best", "Pictures that gained most", note, 3, True)
        note = f"The tasks take the photos in turn, whatever their scores. {CROP_NOTE}"
        self.by_task = Gallery("examples", "A picture for each task", note, len(TASKS))

    def offer(self, sample: Sample, outputs: dict[str, Frame], psnr_db: dict[str, float]) -> None:
        task, gain_db = row_name(sample.task), psnr_db[RESTORED] - psnr_db[INPUT]
        change = f"{psnr_db[INPUT]:.1f} to {psnr_db[RESTORED]:.1f} dB"
        if sample.task == CLEAN:
            change = f"{psnr_db[RESTORED]:.1f} dB against its input" if gain_db else "untouched"
        words = (sample.name, change) if sample.task is None else (task, f"{sample.name}: {change}")
        pictures = {method: centre(frame) for method, frame in shown(outputs, psnr_db).items()}
        pair = Figure(*words, {m: pictures[m] for m in (INPUT, RESTORED)}, is_bad=gain_db < 0)
        if sample.task != CLEAN:
            self.worst.offer(gain_db, pair)
            self.best.offer(-gain_db, pair)
        elif psnr_db[RESTORED] <= HARMLESS_DB:
            self.harmed.offer(gain_db, pair)
        place = self._turns.setdefault(task, len(self._turns))
        is_turn = sample.photo_index == place % self._photo_count
        self.by_task.offer(place - is_turn / 2, pair._replace(pictures=pictures, id=f"task-{task}"))


def summarise(scores: PhotoScores, galleries: Galleries) -> Report[PhotoScores]:
    tasks = dict(sorted(scores.tasks.items(), key=lambda item: item[1].gain_db() or 0))
    count = sum(row.pictures for row in tasks.values())
    parts: list[Table | Gallery] = [
        galleries.harmed,
        galleries.worst,
        *([galleries.best] if count >= 2 * galleries.best.limit else []),  # else they overlap
        _quality_table("group", scores.groups if len(tasks) > 1 else {}),
        _quality_table("task", tasks),
        *target_tables(scores.targets, {task: row.best_filter for task, row in tasks.items()}),
        _harm_table(scores),
        *_perceiver_tables(scores),
        galleries.by_task,
    ]
    return Report(scores, _scored(scores), _findings(scores, tasks), _notes(scores), parts, _TERMS)


def _scored(scores: PhotoScores) -> str:
    if scores.seed is None:
        count = sum(row.pictures for row in scores.tasks.values()) + scores.identical
        return f"It was scored on {counted(count, 'pair')} of your own from {scores.input}."
    photos = counted(scores.photos, "clean photo")
    return f"It was scored on {photos} from {scores.input}, degraded with seed {scores.seed}."


def _findings(scores: PhotoScores, ranked: dict[str, Row]) -> dict[str, Cell]:
    findings = {}
    if clean := scores.clean:
        findings["clean pictures harmed"] = count_of(clean.harmed, clean.pictures, "harmed")
        untouched = round(clean.untouched * clean.pictures)
        findings["clean pictures untouched"] = Cell(f"{untouched} of {clean.pictures}")
    if row := scores.groups.get("all"):
        findings["degraded pictures made worse"] = count_of(row.worse, row.pictures, "worst")
        whose = {RESTORED: "", BESIDE: " beside", TEXTBOOK: " of the best filter"}
        for method in whose:
            if (gain_db := row.gain_db(method)) is not None:
                findings[f"mean gain{whose[method]}"] = signed(gain_db, unit=" dB")
    if len(ranked) > 1:
        task, row = next(iter(ranked.items()))
        gain = signed(row.gain_db(), unit=" dB")
        findings[f"gain on the weakest task ({task})"] = gain._replace(link=f"task-{task}")
    if scores.perceiver:
        findings["macro F1 of the factors named"] = Cell(f"{scores.perceiver.macro_f1:.3f}")
    method = RESTORED if scores.model.tier == "auto" else DEFAULT
    return findings | target_findings(scores.targets, method, " by default")


def _notes(scores: PhotoScores) -> list[str]:
    notes = []
    if scores.model.tier == "photo":
        notes.append(
            "These scores are for --tier photo, which removes all that it can. By default, the "
            "rain and snow of a single photo are left in: they look like small real things."
        )
    if scores.identical:
        notes.append(f"Inputs that equal their twins, and count as clean: {scores.identical}.")
    if "unseen" in scores.groups:
        notes.append(_EXPOSURE_NOTES[scores.model.unseen_tasks])
    if scores.seed is not None:
        count, total = sum(task_name(t) in scores.tasks for t in SEEN + UNSEEN), len(SEEN + UNSEEN)
        if 0 < count < total:
            notes.append(f"Only {count} of the {total} benchmark tasks were scored.")
        notes.append("The pictures and tasks are not the paper's, so its tables do not compare.")
    return notes


def _harm_table(scores: PhotoScores) -> Table:
    rows: Rows = [
        {"picture": each.name, "PSNR, dB": f"{each.psnr_db:.2f}", "named": listed(each.active)}
        for each in (scores.clean.worst if scores.clean else ())
    ]
    return Table("harm", "The clean pictures that changed most", rows)


def _quality_table(kind: str, rows: dict[str, Row]) -> Table:
    columns = {"gain": RESTORED, BESIDE: BESIDE, ORACLE: ORACLE, "best filter": TEXTBOOK}
    span = max((row.gain_db(m) or 0 for row in rows.values() for m in columns.values()), default=0)
    lines: Rows = [
        {
            kind: Cell(name, link=f"task-{name}"),
            "input PSNR": f"{row.input.psnr_db:.2f}",
            "restored PSNR": f"{row.restored.psnr_db:.2f}",
            **{column: signed(row.gain_db(m), span) for column, m in columns.items()},
            "which": row.best_filter or ("each task's" if row.textbook else "-"),
            "input SSIM": f"{row.input.ssim:.3f}",
            "restored SSIM": f"{row.restored.ssim:.3f}",
            "worse": count_of(row.worse, row.pictures),
        }
        for name, row in rows.items()
    ]
    note = "PSNR is in dB. After the model's gain come the other methods' gains."
    return Table(kind, f"{kind.capitalize()}s", lines, note)


def _perceiver_tables(scores: PhotoScores) -> list[Table]:
    factors: Rows = [
        {"factor": factor}
        | {
            name: Cell(cell(value, ".3f"), bar=value)
            for name, value in zip(("precision", "recall", "F1"), vars(found).values(), strict=True)
        }
        for factor, found in (scores.perceiver.factors if scores.perceiver else {}).items()
        if found.precision is not None or found.recall is not None
    ]
    exact = percent(scores.perceiver.exact_match if scores.perceiver else None, 1)
    named: Rows = [
        {"task": task, "all right": percent(row.exact_match)}
        | {
            factor.replace("_", " "): Cell(
                percent(share),
                task != UNLABELLED and (share > 0.5) != (factor in task.split("+")),
                share,
            )
            for factor, share in row.named.items()
        }
        for task, row in scores.tasks.items()
    ]
    return [
        Table("factor", "Factors", factors, f"All eight were right in {exact} of the pictures."),
        Table(
            "named",
            "How often each factor was named",
            named,
            "Red marks a factor that was judged wrongly in most pictures.",
            False,
        ),
    ]
