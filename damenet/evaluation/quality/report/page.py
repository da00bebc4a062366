"""An evaluation's outcome: its scores, their tables as text, and one self-contained HTML page."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import cv2
import jinja2

from damenet.core.files import replacing
from damenet.core.frames import Frame
from damenet.evaluation.quality.report.parts import Cell, Gallery, Table
from damenet.evaluation.quality.scores import ModelFacts, Scores
from damenet.evaluation.results import write_json

SCORES_NAME = "scores.json"
REPORT_NAME = "report.html"
_JPEG_QUALITY = 88
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")  # a name may be any bytes

S = TypeVar("S", bound=Scores)


@dataclass(frozen=True)
class Report(Generic[S]):
    scores: S
    scored: str
    """Says what was scored."""
    findings: Mapping[str, Cell]
    notes: Sequence[str]
    parts: Sequence[Table | Gallery]
    terms: Mapping[str, str]

    @property
    def introduction(self) -> str:
        scores = self.scores
        sentences = [f"This is {_described(scores.model)}."]
        if scores.beside_model:
            name = scores.beside or "another"
            sentences.append(f"Beside it runs {name}: {_described(scores.beside_model)}.")
        return " ".join([*sentences, self.scored])

    @property
    def ranked_findings(self) -> dict[str, Cell]:
        """Harm comes first."""
        return dict(sorted(self.findings.items(), key=lambda item: not item[1].is_bad))

    @property
    def all_notes(self) -> list[str]:
        faults = f"Faults: {self.scores.faults}. Those pictures are scored as they came in."
        return [faults] * bool(self.scores.faults) + list(self.notes)

    def text(self) -> str:
        """The findings come last, where a terminal leaves them in view."""
        tables = [p.text() for p in self.parts if isinstance(p, Table) and p.rows and p.is_printed]
        findings = "\n".join(
            f"{name}: {value.text}" for name, value in self.ranked_findings.items()
        )
        return _UNPRINTABLE.sub(
            "?", "\n\n".join([self.introduction, *tables, *self.all_notes, findings])
        )

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(self.scores, folder / SCORES_NAME)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["jpeg_uri"] = _jpeg_uri
        parts = [p for p in self.parts if (p.rows if isinstance(p, Table) else p.figures)]
        figures = [figure for p in parts if isinstance(p, Gallery) for figure in p.figures]
        page = environment.get_template("page.html").render(
            report=self, parts=parts, ids={each.id for each in (*parts, *figures)} - {""}
        )
        with replacing(folder / REPORT_NAME) as partial:
            partial.write_text(_UNPRINTABLE.sub("?", page), "utf-8")


def _described(model: ModelFacts) -> str:
    tier = "choosing its own tier" if model.tier == "auto" else f"with --tier {model.tier}"
    form = ", ".join([model.profile, model.precision, *model.ablations])
    return f"model {model.model_id} ({form}) on {model.backend}, {tier}"


def _jpeg_uri(frame_bgr: Frame) -> str:
    _, data = cv2.imencode(".jpg", frame_bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return f"data:image/jpeg;base64,{base64.b64encode(data.tobytes()).decode()}"
