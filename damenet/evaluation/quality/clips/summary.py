"""What the report says of clips."""

from damenet.evaluation.quality.clips.scores import ClipRow, ClipScores
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import (
    Cell,
    Gallery,
    Rows,
    Table,
    count_of,
    counted,
    listed,
    signed,
)
from damenet.evaluation.quality.report.terms import PSNR_TERMS
from damenet.evaluation.quality.scores import BESIDE, INPUT, RESTORED
from damenet.evaluation.quality.targets.contrast import TARGET_TERMS, target_findings, target_tables


def summarise(
    scores: ClipScores, clip_count: int, harmed: Gallery, weakest: Gallery
) -> Report[ClipScores]:
    scored = f"It was scored on up to {scores.frames} frames of {counted(clip_count, 'clean clip')}"
    scored += f" from {scores.input}, with weather from seed {scores.seed}."
    if scores.crop_hw:
        scored += " Only the middle {1}x{0} pixels of each clip were used.".format(*scores.crop_hw)
    findings = {}
    if scores.clean:
        count = sum(row.harmed > 0 for row in scores.clean)
        findings["clean clips harmed"] = count_of(count, len(scores.clean), "clean")
    if scores.clips:
        count = sum(row.gain_db() < 0 for row in scores.clips)
        findings["degraded clips made worse"] = count_of(count, len(scores.clips), "clips")
    parts: list[Table | Gallery] = [
        harmed,
        _clean_table(scores),
        _task_table(scores),
        weakest,
        *target_tables(scores.targets, scores.best_filters),
        _clip_table(scores),
    ]
    findings |= target_findings(scores.targets)
    return Report(scores, scored, findings, [], parts, PSNR_TERMS | TARGET_TERMS)


def _clean_table(scores: ClipScores) -> Table:
    beside = {row.clip: count_of(row.harmed, row.frames) for row in scores.clean_beside}
    rows: Rows = [
        {
            "clip": row.clip,
            "frames harmed": count_of(row.harmed, row.frames),
            "untouched": str(row.untouched),
            "named": listed(row.named),
            "harmed beside": beside.get(row.clip, "-"),
        }
        for row in sorted(scores.clean, key=lambda row: -row.harmed)
    ]
    return Table("clean", "Clean clips", rows, "With no weather added, each should be left alone.")


def _task_table(scores: ClipScores) -> Table:
    span = max((db for gains in scores.gains_db.values() for db in gains.values()), default=0)
    rows: Rows = [
        {"task": Cell(task, link=f"task-{task}")} | _gains(gains, scores.best_filters[task], span)
        for task, gains in sorted(scores.gains_db.items(), key=lambda item: item[1][RESTORED])
    ]
    note = "The mean gain in dB, weakest first. A clip's first and last frames are not scored."
    return Table("tasks", "Tasks", rows, note)


def _clip_table(scores: ClipScores) -> Table:
    rows: Rows = [
        {"clip": f"{row.task}, {row.clip}", INPUT: f"{row.psnr_db[INPUT]:.2f}"}
        | _gains({m: row.gain_db(m) for m in row.psnr_db}, scores.best_filters[row.task])
        | {"named": listed(row.active)}
        for row in sorted(scores.clips, key=ClipRow.gain_db)
    ]
    return Table("clips", "Each clip", rows, "The input's PSNR, and each method's gain, in dB.")


def _gains(gains_db: dict[str, float], best: str | None, span: float = 0) -> dict[str, Cell | str]:
    return {
        RESTORED: signed(gains_db[RESTORED], span),
        BESIDE: signed(gains_db.get(BESIDE), span),
        "best filter": signed(gains_db[best] if best else None, span),
        "which": best or "-",
    }
