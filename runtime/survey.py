"""One decision and one tone curve for a set of overlapping photos.

Photogrammetry matches the same ground across photos, so it must come out the same wherever it lies
in a picture, and whatever lies beside it.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat
from tqdm import tqdm

from damenet.core.factors import FACTORS
from damenet.core.files import replacing
from damenet.core.frames import Floats
from damenet.errors import DamenetError
from damenet.runtime.photo_files.reading import read_photo
from damenet.runtime.restorer import Decision, Restorer
from damenet.runtime.writable import make_folder

logger = logging.getLogger(__name__)

RECORD_NAME = ".damenet-survey.json"
MAX_JUDGED = 48
_TABLE_CHANNELS, _TABLE_MAP = 5, 4
_AFRESH = "run without --resume to restore every photo again"

_PerFactor = Annotated[list[FiniteFloat], Field(min_length=len(FACTORS), max_length=len(FACTORS))]


@dataclass(frozen=True, slots=True)
class Survey:
    decision: Decision | None
    """None if no photo could be judged, because each is damaged or is only copied."""
    name: str
    """The same in all photos that were restored alike."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    settings: str
    """A digest of the model and the controls."""
    scores: _PerFactor
    mask: _PerFactor
    embedding: list[FiniteFloat]
    tone: list[list[list[list[FiniteFloat]]]] | None

    def survey(self) -> Survey:
        decision = Decision(
            scores=np.array(self.scores, np.float32),
            embedding=np.array(self.embedding, np.float32),
            mask=np.array(self.mask, np.float32),
            tone=None if self.tone is None else np.array(self.tone, np.float32),
        )
        return Survey(decision, _digest(self.model_dump_json()))


def plan_survey(
    restorer: Restorer, paths: Sequence[Path], folder: Path, resume: bool = False
) -> Survey:
    """Judge the set, and keep the decision in `folder`. With `resume`, one kept there stands."""
    path = folder / RECORD_NAME
    if resume and path.exists():
        return _resumed(path, _settings(restorer))
    if resume and any(folder.glob("[!.]*")):
        logger.warning("%s was not begun as a survey, so photos in it may not match", folder)
    record = None if restorer.bypass else _judged(restorer, paths)
    if record is None:
        return Survey(None, "")
    make_folder(folder)
    with replacing(path) as partial:
        partial.write_text(record.model_dump_json(), "utf-8")
    return record.survey()


def _resumed(path: Path, settings: str) -> Survey:
    try:
        record = _Record.model_validate_json(path.read_bytes())
        survey = record.survey()
    except ValueError as error:
        raise DamenetError(f"{path} is damaged: {_AFRESH}") from error
    if record.settings != settings:
        raise DamenetError(
            f"the survey in {path.parent} was begun with another model or other controls: "
            f"use the same ones, or {_AFRESH}"
        )
    return survey


def _judged(restorer: Restorer, paths: Sequence[Path]) -> _Record | None:
    """A factor is removed if most photos have it. The curve is then their mean for that mask."""
    ordered = sorted(paths)
    count = min(len(ordered), MAX_JUDGED)
    # Stretches, not every nth: a camera may put a thermal picture after each ordinary one.
    stretches = [
        ordered[index * len(ordered) // count : (index + 1) * len(ordered) // count]
        for index in range(count)
    ]
    alone = list(_decisions(restorer, stretches, None))
    if not alone:
        return None
    scores = np.median([decision.scores for decision in alone], axis=0).astype(np.float32)
    together = list(_decisions(restorer, stretches, scores))
    tones = [decision.tone for decision in together if decision.tone is not None]
    return _Record(
        settings=_settings(restorer),
        scores=scores.tolist(),
        mask=together[0].mask.tolist(),
        embedding=np.mean([decision.embedding for decision in together], axis=0).tolist(),
        tone=flattened(np.mean(tones, axis=0)).tolist() if tones else None,
    )


def _decisions(
    restorer: Restorer, stretches: list[list[Path]], scores: Floats | None
) -> Iterator[Decision]:
    """Of the first photo in each stretch that can be restored."""
    for stretch in tqdm(stretches, "judging the survey", leave=False, unit="photo", disable=None):
        for path in stretch:
            try:
                pixels = read_photo(path).pixels
            except (DamenetError, OSError):
                continue  # it is named when its own turn comes
            if not pixels.is_empty:
                yield restorer.decide(pixels.frame(), pixels.valid, scores)
                break


def flattened(tone: Floats) -> Floats:
    """The curve without the part that depends on a pixel's place in the picture."""
    flat = tone.copy()
    maps = flat[:, _TABLE_MAP:] if tone.shape[1] == _TABLE_CHANNELS else flat
    maps[:] = maps.mean(axis=(2, 3), keepdims=True)
    return flat


def _settings(restorer: Restorer) -> str:
    controls = (sorted(restorer.factors.items()), restorer.strength, restorer.tier)
    return _digest(restorer.backend.manifest.model_dump_json() + repr(controls))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
