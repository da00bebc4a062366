"""One self-contained HTML page of an evaluation: charts, tables and pictures."""

import base64
import math
from importlib.resources import files
from pathlib import Path

import cv2
import jinja2

from damenet.core.files import replacing
from damenet.core.frames import Frame
from damenet.evaluation.quality.clip_scores import ClipScores
from damenet.evaluation.quality.clip_scoring import ClipExample
from damenet.evaluation.quality.gallery import Gallery
from damenet.evaluation.quality.looks import HARMS, HELPS
from damenet.evaluation.quality.real import OUTCOMES, RealScores, Shown
from damenet.evaluation.quality.score_tables import percent, quality_cell
from damenet.evaluation.quality.scores import EXPOSURE_NOTES, HARMLESS_DB, WORSE_DB, Scores
from damenet.evaluation.quality.targets import FIRST_COUNTED
from damenet.evaluation.tables import cell
from damenet.mdur.tasks import FACTORS, SEEN, UNSEEN, task_name

_JPEG_QUALITY = 88
_MAX_TICKS = 7


def write_report(scores: Scores, gallery: Gallery, path: Path) -> None:
    _write(
        "report.html",
        path,
        scores=scores,
        gallery=gallery,
        ranked=sorted(scores.tasks, key=lambda task: scores.tasks[task].gain_db),
        factors=FACTORS,
        tasks_scored=sum(task_name(task) in scores.tasks for task in SEEN + UNSEEN),
        task_count=len(SEEN + UNSEEN),
        ticks=_psnr_ticks(scores),
        exposure_note=EXPOSURE_NOTES[scores.model.unseen_tasks],
        worse_db=WORSE_DB,
    )


def write_clip_report(scores: ClipScores, examples: dict[str, ClipExample], path: Path) -> None:
    _write("clips.html", path, scores=scores, examples=examples, first_counted=FIRST_COUNTED)


def write_real_report(scores: RealScores, shown: list[Shown], path: Path) -> None:
    _write(
        "real.html", path, scores=scores, shown=shown, outcomes=OUTCOMES, harms=HARMS, helps=HELPS
    )


def _write(template: str, path: Path, **values: object) -> None:
    assets = files("damenet.evaluation.quality")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (assets / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=cell, quality=quality_cell, percent=percent, jpeg_uri=_jpeg_uri)
    style = (assets / "report.css").read_text("utf-8")
    page = environment.get_template(template).render(values, harmless_db=HARMLESS_DB, style=style)
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", "replace")  # a file's name may be any bytes


def _jpeg_uri(frame_bgr: Frame) -> str:
    _, data = cv2.imencode(".jpg", frame_bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return f"data:image/jpeg;base64,{base64.b64encode(data.tobytes()).decode()}"


def _psnr_ticks(scores: Scores) -> list[int]:
    """One axis for every chart, in multiples of 5 dB."""
    values = [
        quality.psnr_db
        for row in scores.tasks.values()
        for quality in (row.input, row.classical, row.restored)
        if quality
    ]
    low = 5 * math.floor(min(values, default=0) / 5)
    span = max(max(values, default=0) - low, 1)
    step = 5 * math.ceil(span / 5 / _MAX_TICKS)
    return [low + step * index for index in range(math.ceil(span / step) + 1)]
