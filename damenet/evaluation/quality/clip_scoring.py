"""Add weather and small targets to clean clips, and score what comes out of a stream."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.quality.clip_scores import (
    BESIDE,
    INPUT,
    RESTORED,
    CleanClip,
    ClipRow,
    ClipScores,
    TargetRow,
)
from damenet.evaluation.quality.footage import Clip, played
from damenet.evaluation.quality.gallery import MAX_EXAMPLES, centre
from damenet.evaluation.quality.scores import HARMLESS_DB, SCORES_VERSION
from damenet.evaluation.quality.scoring import model_facts
from damenet.evaluation.quality.targets import FIRST_COUNTED, KINDS, Sighting, with_targets
from damenet.evaluation.quality.temporal import FILTERS, filtered
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import CLEAN, FACTORS, Task, parse_task, task_name
from damenet.runtime.restorer import Restorer

DEFAULT_TASKS = tuple(map(parse_task, ("clean", "rain", "snow", "noise", "low+noise")))
DEFAULT_FRAMES = 32
_SPECKLED = {"rain", "snow", "noise"}  # other factors change a target's contrast by themselves


@dataclass(frozen=True)
class ClipExample:
    row: ClipRow
    pictures: dict[str, Frame]
    """The middle of the last frame, for each method."""


@dataclass
class ClipScorer:
    restorer: Restorer
    beside: Restorer | None = None
    filters: bool = True
    seed: int = 0
    examples: dict[str, ClipExample] = field(default_factory=dict, init=False)
    """For each task, the clip that gained least."""
    _rows: list[ClipRow] = field(default_factory=list, init=False)
    _clean: list[CleanClip] = field(default_factory=list, init=False)
    _kept: dict[tuple[str, str], dict[str, list[float]]] = field(default_factory=dict, init=False)

    def score(self, clips: Sequence[Clip], tasks: Sequence[Task]) -> None:
        for clip in clips:
            clip.check()
        with tqdm(total=len(clips) * len(tasks), unit="clip", disable=None) as progress:
            for clip in clips:
                frames, times = clip.read()
                if len(frames) < FIRST_COUNTED:
                    cause = "--frames" if clip.frame_count < FIRST_COUNTED else clip.path
                    raise DamenetError(f"{cause}: a clip needs {FIRST_COUNTED} frames or more")
                rng = np.random.default_rng([self.seed, *clip.name.encode(errors="replace")])
                marked = list(with_targets(frames, rng)) if any(map(_has_targets, tasks)) else []
                for task in tasks:
                    if task == CLEAN:
                        self._clean.append(self._left_alone(clip, frames, times))
                    else:
                        self._add(clip, task, frames, times, marked if _has_targets(task) else [])
                    progress.update()

    def scores(self, source: str, first: Clip, beside: str | None) -> ClipScores:
        by_task: dict[str, list[ClipRow]] = defaultdict(list)
        for row in self._rows:
            by_task[row.task].append(row)
        gains_db = {
            task: {m: fmean(row.gain_db(m) for row in rows) for m in list(rows[0].psnr_db)[1:]}
            for task, rows in by_task.items()
        }
        targets: dict[str, dict[str, TargetRow]] = {}
        for task, kind in ((task, kind.name) for task in by_task for kind in KINDS):
            if kept := self._kept.get((task, kind)):
                means = {method: fmean(shares) for method, shares in kept.items()}
                targets.setdefault(task, {})[kind] = TargetRow(len(kept[INPUT]), means)
        return ClipScores(
            SCORES_VERSION,
            model_facts(self.restorer),
            beside,
            source,
            self.seed,
            first.frame_count,
            first.crop_hw,
            gains_db,
            [row for rows in by_task.values() for row in rows],
            targets,
            self._clean,
            self.restorer.faults + (self.beside.faults if self.beside else 0),
        )

    def _left_alone(self, clip: Clip, frames: list[Frame], times: list[float]) -> CleanClip:
        untouched, harmed, named = 0, 0, set[str]()
        for result in played(self.restorer, frames, times):
            is_same = np.array_equal(result.frame, result.raw)
            untouched += is_same
            harmed += not is_same and psnr(result.frame, result.raw) <= HARMLESS_DB
            named.update(result.active)
        in_order = tuple(factor for factor in FACTORS if factor in named)
        return CleanClip(clip.name, len(frames), untouched, harmed, in_order)

    def _add(
        self,
        clip: Clip,
        task: Task,
        frames: list[Frame],
        times: list[float],
        marked: list[tuple[Frame, list[Sighting]]],
    ) -> None:
        """The clip runs twice under the same flakes and grain: without targets, and with them."""
        name, actives = task_name(task), list[tuple[str, ...]]()
        degraded = list(benchmark_clip(frames, task, clip.name, self.seed))
        twin = list(benchmark_clip((frame for frame, _ in marked), task, clip.name, self.seed))
        twins = self._methods(twin, times, [])
        psnr_db, pictures = {}, {}
        for method, outputs in self._methods(degraded, times, actives).items():
            values = []
            for index, (clean, output) in enumerate(zip(frames, outputs, strict=True)):
                values.append(psnr(output, clean))
                shown = next(twins[method]) if marked else output
                for sighting in marked[index][1] if marked else ():
                    kept = self._kept.setdefault((name, sighting.kind), defaultdict(list))
                    kept[method].append(sighting.kept(shown, output))
            psnr_db[method], pictures[method] = fmean(values), centre(shown)
        row = ClipRow(clip.name, name, len(frames), psnr_db, actives[-1])
        self._rows.append(row)
        earlier = self.examples.get(name)
        if row.gain_db() < earlier.row.gain_db() if earlier else len(self.examples) < MAX_EXAMPLES:
            self.examples[name] = ClipExample(row, pictures)

    def _methods(
        self, frames: list[Frame], times: list[float], actives: list[tuple[str, ...]]
    ) -> dict[str, Iterator[Frame]]:
        """Each method's frames, made as they are asked for. `actives` gets what was removed."""

        def restored() -> Iterator[Frame]:
            for result in played(self.restorer, frames, times):
                actives.append(result.active)
                yield result.frame

        methods = {INPUT: iter(frames), RESTORED: restored()}
        if self.beside:
            methods[BESIDE] = (result.frame for result in played(self.beside, frames, times))
        return methods | {name: filtered(frames, name) for name in FILTERS if self.filters}


def _has_targets(task: Task) -> bool:
    return task != CLEAN and set(task) <= _SPECKLED
