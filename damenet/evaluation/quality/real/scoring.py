"""Judge real photos and clips, which have no clean twin."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.core.photos import (
    MEDIA_SUFFIXES,
    VIDEO_SUFFIXES,
    Photo,
    check_photos,
)
from damenet.errors import DamenetError
from damenet.evaluation.quality.filters import TEMPORAL, filter_clip, filter_photo
from damenet.evaluation.quality.footage import Clip, named_files, played
from damenet.evaluation.quality.methods import Methods, best_filter, shown
from damenet.evaluation.quality.real.checks import SPECK_FRAMES, Measures, find_harms, was_helped
from damenet.evaluation.quality.real.scores import OUTCOMES, RealScores, Verdict
from damenet.evaluation.quality.real.summary import figure, summarise
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import Gallery, shrunk
from damenet.evaluation.quality.scores import INPUT, RESTORED
from damenet.mdur.tasks import Task, parse_task
from damenet.runtime.restorer import Result

DEFAULT_FRAMES = 20
MAX_SHOWN = 60


class _Finding(NamedTuple):
    helped: bool | None
    harms: tuple[str, ...]
    outcome: str


def score_real(
    methods: Methods,
    source: Path,
    frame_count: int = DEFAULT_FRAMES,
    crop_hw: tuple[int, int] | None = None,
    max_files: int | None = None,
) -> Report[RealScores]:
    items: list[Photo | Clip] = []
    for path, name in named_files(
        source, MEDIA_SUFFIXES, "--real needs photos or clips", max_files
    ):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            items.append(clip := Clip(path, name, frame_count + 1, crop_hw))
            clip.check()
        else:
            items.append(photo := Photo(path, name))
            check_photos([photo])
    verdicts: list[Verdict] = []
    note = f"Up to {MAX_SHOWN}, worst first and scaled down. A clip shows its last frame played."
    gallery = Gallery("sides", "Side by side", note, MAX_SHOWN)
    for index, item in enumerate(tqdm(items, unit="file", disable=None)):
        verdict, pictures = _judge(methods, item)
        verdicts.append(verdict)
        gallery.offer(OUTCOMES.index(verdict.outcome), figure(index, verdict, pictures))
    scores = RealScores(
        **methods.common_scores(source),
        pictures=verdicts,
        harmed=sum(bool(verdict.harms) for verdict in verdicts),
        missed=sum(verdict.outcome == "missed" for verdict in verdicts),
        helped=sum(bool(verdict.helped) for verdict in verdicts),
        judged=sum(verdict.helped is not None for verdict in verdicts),
        named=sum(set(v.expected) <= {*v.named, *v.left} for v in verdicts if v.expected),
        labelled=sum(bool(verdict.expected) for verdict in verdicts),
    )
    return summarise(scores, gallery)


def _judge(methods: Methods, item: Photo | Clip) -> tuple[Verdict, dict[str, Frame]]:
    results: dict[str, Sequence[Result]]
    if isinstance(item, Clip):
        frames, times = item.read()
        # A filter across frames needs the one after the last that is judged.
        frames, following = frames[:-1] or frames, frames[-1:]
        models = methods.models.items()
        results = {m: deque(played(model, frames, times), SPECK_FRAMES) for m, model in models}
    else:
        frames, following = [item.read()], []
        results = {method: [model.restore(frames[0])] for method, model in methods.models.items()}
    expected, last = _folder_task(item), results[RESTORED][-1]
    factors = last.active if expected is None else expected
    before = [Measures(frame) for frame in frames[-SPECK_FRAMES:]]
    outputs = {method: [each.frame for each in found] for method, found in results.items()}
    findings = {m: _finding(before, outputs[m], expected, results[m][-1]) for m in results}
    for name in methods.filters_for(factors, temporal=len(frames) > SPECK_FRAMES):
        if name in TEMPORAL:
            outputs[name] = list(filter_clip(name, frames + following, factors))[-SPECK_FRAMES:]
        else:
            outputs[name] = [filter_photo(name, each.bgr, factors) for each in before]
        findings[name] = _finding(before, outputs[name], factors)
    ranks = {method: OUTCOMES.index(finding.outcome) for method, finding in findings.items()}
    best = best_filter(ranks)
    ours, others = findings.pop(RESTORED), {m: finding.outcome for m, finding in findings.items()}
    verdict = Verdict(item.name, len(frames), expected, last.active, last.left, *ours, others, best)
    pictures = {INPUT: frames[-1]} | {method: found[-1] for method, found in outputs.items()}
    return verdict, {method: shrunk(frame) for method, frame in shown(pictures, ranks).items()}


def _finding(
    before: list[Measures], outputs: list[Frame], expected: Task | None, last: Result | None = None
) -> _Finding:
    """`last` is a model's last result. A filter has none: it is told the factors."""
    after, told = [Measures(frame) for frame in outputs], expected or ()
    removing, left = (last.active, last.left) if last else (told, ())
    factors = removing if expected is None else expected
    helps = {was_helped(factor, before, after) for factor in factors} - {None}
    helped, harms = all(helps) if helps else None, find_harms(before[-1], after[-1])
    is_missed = not helped and not set(told) <= {*removing, *left}
    outcomes = {  # the first that holds
        "harmed": harms,
        "missed": is_missed,
        "helped": helped,
        "not helped": helped is False,
        "left in": left,
        "changed": removing,
        "untouched": True,
    }
    return _Finding(helped, harms, next(name for name, holds in outcomes.items() if holds))


def _folder_task(item: Photo | Clip) -> Task | None:
    """Of the nearest folder that is named for one, up to the input itself."""
    for folder in item.path.absolute().parents[: item.name.count("/") + 1]:
        with suppress(DamenetError):
            return parse_task(folder.name.lower())
    return None
