"""An evaluation's results as text."""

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
            f"Macro F1 {perceiver.macro_f1:.3f}, exact mask {perceiver.exact_match:.1%}.",
        ]
    if clean := scores.clean:
        parts.append(
            f"Clean pictures ({clean.pictures}): {clean.untouched:.1%} untouched, "
            f"{clean.harmless:.1%} untouched or above {HARMLESS_DB:.0f} dB."
        )
    if scores.faults:
        parts.append(f"Faults: {scores.faults}. Those pictures are scored as they came in.")
    return "\n\n".join(parts)


def quality_cell(quality: Quality | None) -> str:
    return "-" if quality is None else f"{quality.psnr_db:.2f} / {quality.ssim:.3f}"


def _quality_table(kind: str, rows: dict[str, Row]) -> str:
    return text_table(
        [kind, "input", "classical", "restored", "gain", "oracle", "exact mask"],
        [
            [
                name,
                *map(quality_cell, (row.input, row.classical, row.restored)),
                f"{row.gain_db:+.2f}",
                quality_cell(row.oracle),
                cell(row.exact_match, ".0%"),
            ]
            for name, row in rows.items()
        ],
    )
