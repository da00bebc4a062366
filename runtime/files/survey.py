"""One decision and one tone curve for a set of overlapping photos.

Photogrammetry matches the same ground across photos, so it must come out the same wherever it lies
in a picture, and whatever lies beside it.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat
from tqdm import tqdm

from damenet.core.curve import MAP_PLANE, TABLE_SHAPE
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.errors import DamenetError
from damenet.runtime.files.outputs import Rule, clash, holds_data
from damenet.runtime.files.photos.reading import read_photo
from damenet.runtime.files.progress import AFRESH
from damenet.runtime.files.receipts import digest
from damenet.runtime.restorer import Decision, Restorer

logger = logging.getLogger(__name__)

RECORD_NAME = ".damenet-survey.json"
MAX_JUDGED = 48
_SAMPLED_PX = 256
# A camera's automatic exposure keeps the mean level of one flight well within this.
_PLAIN_RATIO = 2.0
_PLAIN_BLACK_LEVELS = 60
_PLAIN_SCORE = 0.4
_HAZE = FACTORS.index("haze")
_EXPOSURE = [FACTORS.index("low_light"), FACTORS.index("over_exposure")]

_PerFactor = Annotated[list[FiniteFloat], Field(min_length=len(FACTORS), max_length=len(FACTORS))]
_Valid = NDArray[np.bool_] | None


class _Light(NamedTuple):
    """In levels of 255."""

    mean: float
    black: float
    """Of the darkest colour in the darkest hundredth, which haze lifts."""

    @classmethod
    def of(cls, frame_bgr: Frame, valid: _Valid) -> "_Light":
        step = max(frame_bgr.shape) // _SAMPLED_PX + 1
        pixels = frame_bgr[::step, ::step]
        if valid is not None and valid[::step, ::step].any():
            pixels = pixels[valid[::step, ::step]]
        return cls(max(1.0, float(pixels.mean())), float(np.percentile(pixels.min(axis=-1), 1)))

    def difference(self, usual: "_Light", score_gap: Floats) -> str | None:
        """The levels and the perceiver must agree: either alone may be misled by the ground."""
        ratio = self.mean / usual.mean
        if max(ratio, 1 / ratio) > _PLAIN_RATIO and abs(score_gap[_EXPOSURE]).max() > _PLAIN_SCORE:
            return "far brighter" if ratio > 1 else "far darker"
        if usual.black - self.black > _PLAIN_BLACK_LEVELS and score_gap[_HAZE] < -_PLAIN_SCORE:
            return "far clearer"
        return None


@dataclass(frozen=True, slots=True)
class Survey:
    decision: Decision
    light: _Light
    name: str
    """The same in all photos that were restored alike."""

    def difference(self, restorer: Restorer, frame_bgr: Frame, valid: _Valid) -> str | None:
        """Words for how a photo plainly differs from the set, such as "far brighter"."""
        light = _Light.of(frame_bgr, valid)
        if not light.difference(self.light, -np.ones(len(FACTORS), np.float32)):
            return None  # whatever the perceiver would say
        scores = restorer.decide(frame_bgr, valid).scores
        return light.difference(self.light, scores - self.decision.scores)


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1, 2] = 2
    settings: str
    """A digest of the model and the controls."""
    scores: _PerFactor
    mask: _PerFactor
    embedding: list[FiniteFloat]
    tone: list[list[list[list[FiniteFloat]]]] | None
    light: tuple[Annotated[FiniteFloat, Field(gt=0)], FiniteFloat] | None = None
    """Format 1 has none."""

    def survey(self) -> Survey:
        assert self.light
        decision = Decision(
            scores=np.array(self.scores, np.float32),
            embedding=np.array(self.embedding, np.float32),
            mask=np.array(self.mask, np.float32),
            tone=None if self.tone is None else np.array(self.tone, np.float32),
        )
        return Survey(decision, _Light(*self.light), digest(self.model_dump_json()))


def plan_survey(
    restorer: Restorer, paths: Sequence[Path], folder: Path | None, rule: Rule, resume: bool = False
) -> Survey | None:
    """Judge the set, and keep the decision in `folder`. With `resume`, one kept there stands.

    None if no photo could be judged, because each is damaged or is only copied.
    """
    if restorer.bypass:
        return None
    path = folder / RECORD_NAME if folder else None
    if path and holds_data(path):
        receipt = rule.receipt(path)
        is_ours = receipt and receipt.source in _fingerprints(paths, rule)
        if resume and (is_ours or not receipt):
            return _resumed(restorer, paths, path)
        if not (is_ours or rule.overwrite):
            raise clash([path])
    record = _judged(restorer, paths)
    if record and path:
        source = next(_fingerprints(paths, rule))
        Rule(overwrite=True).write(path, record.model_dump_json().encode(), source)
    return record.survey() if record else None


def _fingerprints(paths: Sequence[Path], rule: Rule) -> Iterator[str]:
    for path in paths:
        with suppress(OSError):
            yield rule.fingerprint(path)


def _resumed(restorer: Restorer, paths: Sequence[Path], path: Path) -> Survey | None:
    try:
        record = _Record.model_validate_json(path.read_bytes())
        survey = record.survey() if record.light else None
    except ValueError as error:
        raise DamenetError(f"{path} is damaged: {AFRESH}") from error
    if not survey:  # it does not say which model made its curve, so only its scores can be trusted
        judged = _judged(restorer, paths, np.array(record.scores, np.float32))
        return judged.survey() if judged else None
    if record.settings != _settings(restorer):
        raise DamenetError(
            f"the survey in {path.parent} was begun with another model or other controls: "
            f"use the same ones, or {AFRESH}"
        )
    return survey


def _judged(
    restorer: Restorer, paths: Sequence[Path], scores: Floats | None = None
) -> _Record | None:
    """A factor is removed if most photos have it. The curve is then their mean for that mask."""
    ordered = sorted(paths)
    count = min(len(ordered), MAX_JUDGED)
    # Stretches, not every nth: a camera may put a thermal picture after each ordinary one.
    stretches = [
        ordered[index * len(ordered) // count : (index + 1) * len(ordered) // count]
        for index in range(count)
    ]
    alone = [
        (path, _Light.of(frame, valid), restorer.decide(frame, valid).scores)
        for path, frame, valid in _first_of_each(stretches)
    ]
    if not alone:
        return None
    usual = _Light(*np.median([light for _, light, _ in alone], axis=0).tolist())
    if scores is None:
        scores = np.median([own for _, _, own in alone], axis=0).astype(np.float32)
    alike = [[path] for path, light, own in alone if not light.difference(usual, own - scores)]
    together = [restorer.decide(frame, valid, scores) for _, frame, valid in _first_of_each(alike)]
    if not together:
        return None
    tones = [decision.tone for decision in together if decision.tone is not None]
    return _Record(
        settings=_settings(restorer),
        scores=scores.tolist(),
        mask=together[0].mask.tolist(),
        embedding=np.mean([decision.embedding for decision in together], axis=0).tolist(),
        tone=flattened(np.mean(tones, axis=0)).tolist() if tones else None,
        light=usual,
    )


def _first_of_each(stretches: list[list[Path]]) -> Iterator[tuple[Path, Frame, _Valid]]:
    """The first photo in each stretch that can be restored."""
    for stretch in tqdm(stretches, "judging the survey", leave=False, unit="photo", disable=None):
        for path in stretch:
            try:
                pixels = read_photo(path).pixels
            except (DamenetError, OSError):
                continue  # it is named when its own turn comes
            if not pixels.is_empty:
                yield path, pixels.frame(), pixels.valid
                break


def flattened(tone: Floats) -> Floats:
    """The curve without the part that depends on a pixel's place in the picture."""
    flat = tone.copy()
    maps = flat[:, MAP_PLANE:] if tone.shape[1:] == TABLE_SHAPE else flat
    maps[:] = maps.mean(axis=(2, 3), keepdims=True)
    return flat


def _settings(restorer: Restorer) -> str:
    controls = (sorted(restorer.factors.items()), float(restorer.strength), restorer.tier)
    return digest(restorer.model_id + repr(controls))
