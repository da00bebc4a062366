"""An evaluation's results as text."""

from itertools import compress

from damenet.evaluation.quality.scores import EXPOSURE_NOTES, HARMLESS_DB, Quality, Row, Scores
from damenet.evaluation.tables import cell, text_table


def score_tables(scores: Scores) -> str:
    parts = []
    if scores.tasks:
        parts += [
            "Luma PSNR in dB / SSIM. The oracle is the model given the true mask.",
            _quality_table("task", scores.tasks),
            _quality_table("group", scores.groups),
        ]
    if "unseen" in scores.groups:
        parts.append(EXPOSURE_NOTES[scores.model.unseen_tasks])
    if perceiver := scores.perceiver:
        rows = [
            [factor, *(cell(value, ".3f") for value in (found.precision, found.recall, found.f1))]
            for factor, found in perceiver.factors.items()
        ]
        parts += [
            text_table(["factor", "precision", "recall", "F1"], rows),
            f"Macro F1 {perceiver.macro_f1:.3f}, exact mask {percent(perceiver.exact_match, 1)}.",
        ]
    if clean := scores.clean:
        parts.append(
            f"Clean pictures: {round(clean.untouched * clean.pictures)} of {clean.pictures} "
            f"untouched, {clean.pictures - clean.harmed} untouched or above {HARMLESS_DB:.0f} dB."
        )
    if scores.identical:
        parts.append(
            f"Inputs that equal their clean twins, and count as clean: {scores.identical}."
        )
    if scores.faults:
        parts.append(f"Faults: {scores.faults}. Those pictures are scored as they came in.")
    return "\n\n".join(parts)


def percent(share: float | None, places: int = 0) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is not None and 0 < share < 1:
        step = 10 ** -(places + 2)
        share = min(max(share, step), 1 - step)
    return cell(share, f".{places}%")


def quality_cell(quality: Quality | None) -> str:
    return "-" if quality is None else f"{quality.psnr_db:.2f} / {quality.ssim:.3f}"


def _quality_table(kind: str, rows: dict[str, Row]) -> str:
    """Without the columns that were not measured."""
    header = [kind, "input", "classical", "restored", "gain", "oracle", "exact mask", "worse"]
    lines = [
        [
            name,
            *map(quality_cell, (row.input, row.classical, row.restored)),
            f"{row.gain_db:+.2f}",
            quality_cell(row.oracle),
            percent(row.exact_match),
            f"{row.worse}/{row.pictures}",
        ]
        for name, row in rows.items()
    ]
    measured = [set(column) != {"-"} for column in zip(*lines, strict=True)]
    return text_table(
        list(compress(header, measured)), [list(compress(line, measured)) for line in lines]
    )
