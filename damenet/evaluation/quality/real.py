"""Judge real photos and clips, which have no clean twin. `scores.json` holds `RealScores`."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.core.photos import PICTURE_SUFFIXES, VIDEO_SUFFIXES, Photo, check_photos
from damenet.errors import DamenetError
from damenet.evaluation.quality.footage import Clip, named_files, played
from damenet.evaluation.quality.looks import SPECK_FRAMES, Look, find_harms, was_helped
from damenet.evaluation.quality.samples import evenly_spread
from damenet.evaluation.quality.scores import SCORES_VERSION, ModelFacts
from damenet.evaluation.quality.scoring import model_facts
from damenet.evaluation.tables import text_table
from damenet.mdur.tasks import Task, parse_task
from damenet.runtime.restorer import Restorer, Result

DEFAULT_FRAMES = 20
MAX_SHOWN = 60
_SHOWN_PX = 640
OUTCOMES = ("harmed", "not helped", "helped", "changed", "untouched")
"""Worst first. "Changed" is unharmed, with no measure of help."""


@dataclass(frozen=True)
class Verdict:
    name: str
    frames: int
    expected: Task | None
    """From the folder's name; None if that names no factor."""
    named: Task
    helped: bool | None
    harms: tuple[str, ...]
    outcome: str


@dataclass(frozen=True)
class RealScores:
    format_version: int
    model: ModelFacts
    input: str
    pictures: list[Verdict]
    harmed: int
    helped: int
    judged: int
    """How many had a measure of help."""
    named: int
    """How many had every factor of their folder named."""
    labelled: int
    """How many lay in a folder that names a factor."""
    faults: int


@dataclass(frozen=True)
class Shown:
    index: int
    """Among the scores' pictures."""
    before: Frame
    after: Frame


def find_footage(
    source: Path, frame_count: int, crop_hw: tuple[int, int] | None, limit: int | None
) -> list[Photo | Clip]:
    """Every file is checked now."""
    items: list[Photo | Clip] = []
    for path, name in evenly_spread(named_files(source, PICTURE_SUFFIXES | VIDEO_SUFFIXES), limit):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            items.append(clip := Clip(path, name, frame_count, crop_hw))
            clip.check()
        else:
            items.append(photo := Photo(path, name))
            check_photos([photo])
    return items


def judge(
    restorer: Restorer, items: Sequence[Photo | Clip], source: Path
) -> tuple[RealScores, list[Shown]]:
    """The scores, and the pictures with the worst outcomes, worst first."""
    verdicts: list[Verdict] = []
    shown: list[Shown] = []
    for index, item in enumerate(tqdm(items, unit="file", disable=None)):
        if isinstance(item, Clip):
            results = deque(played(restorer, *item.read()), SPECK_FRAMES)
        else:
            results = deque([restorer.restore(item.read())])
        verdicts.append(_verdict(item, list(results)))
        shown.append(Shown(index, _shrunk(results[-1].raw), _shrunk(results[-1].frame)))
        shown.sort(key=lambda each: OUTCOMES.index(verdicts[each.index].outcome))
        del shown[MAX_SHOWN:]
    scores = RealScores(
        SCORES_VERSION,
        model_facts(restorer),
        str(source),
        verdicts,
        harmed=sum(bool(verdict.harms) for verdict in verdicts),
        helped=sum(bool(verdict.helped) for verdict in verdicts),
        judged=sum(verdict.helped is not None for verdict in verdicts),
        named=sum(set(v.expected) <= set(v.named) for v in verdicts if v.expected),
        labelled=sum(bool(verdict.expected) for verdict in verdicts),
        faults=restorer.faults,
    )
    return scores, shown


def real_tables(scores: RealScores) -> str:
    rows = [
        [
            verdict.name.encode(errors="replace").decode(),
            "+".join(verdict.named) or "nothing",
            {True: "yes", False: "no", None: "-"}[verdict.helped],
            ", ".join(verdict.harms) or "-",
        ]
        for verdict in scores.pictures
    ]
    summary = f"{scores.harmed} of {len(rows)} harmed, {scores.helped} of {scores.judged} helped"
    if scores.labelled:
        summary += f", {scores.named} of {scores.labelled} named as their folder is"
    parts = [text_table(["file", "named", "helped", "harm"], rows), f"{summary}."]
    if unsorted := sum(verdict.expected is None for verdict in scores.pictures):
        parts.append(
            f"In no folder that is named for a factor, such as haze or low_light: {unsorted}. "
            "Those are judged for what the model names."
        )
    if scores.faults:
        parts.append(f"Faults: {scores.faults}. Those pictures are judged as they came in.")
    return "\n\n".join(parts)


def _verdict(item: Photo | Clip, results: list[Result]) -> Verdict:
    last, expected = results[-1], _folder_task(item)
    before, after = [Look(each.raw) for each in results], [Look(each.frame) for each in results]
    factors = last.active if expected is None else expected
    helps = {was_helped(factor, before, after) for factor in factors} - {None}
    helped = all(helps) if helps else None
    harms = find_harms(before[-1], after[-1])
    if harms:
        outcome = "harmed"
    elif helped is None:
        outcome = "changed" if last.active else "untouched"
    else:
        outcome = "helped" if helped else "not helped"
    return Verdict(item.name, last.index + 1, expected, last.active, helped, harms, outcome)


def _folder_task(item: Photo | Clip) -> Task | None:
    """Of the nearest folder that is named for one, up to the input itself."""
    for folder in item.path.absolute().parents[: item.name.count("/") + 1]:
        with suppress(DamenetError):
            return parse_task(folder.name.lower())
    return None


def _shrunk(frame: Frame) -> Frame:
    scale = min(1.0, _SHOWN_PX / max(frame.shape[:2]))
    size_wh = [max(1, round(side * scale)) for side in frame.shape[1::-1]]
    return cv2.resize(frame, size_wh, interpolation=cv2.INTER_AREA)
