"""Add weather and small targets to clean clips, and score what comes out of a stream."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.core.photos import VIDEO_SUFFIXES
from damenet.errors import DamenetError
from damenet.evaluation.quality.clips.scores import CleanClip, ClipRow, ClipScores
from damenet.evaluation.quality.clips.summary import summarise
from damenet.evaluation.quality.filters import filter_clip
from damenet.evaluation.quality.footage import Clip, named_files, played
from damenet.evaluation.quality.methods import Methods, best_filter, shown
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import Figure, Gallery, centre, listed, shrunk
from damenet.evaluation.quality.report.terms import CROP_NOTE
from damenet.evaluation.quality.scores import BESIDE, HARMLESS_DB, INPUT, RESTORED
from damenet.evaluation.quality.targets.contrast import TargetTally, has_targets
from damenet.evaluation.quality.targets.drawing import FIRST_COUNTED, Sighting, clip_with_targets
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import CLEAN, FACTORS, TASKS, Task, parse_task, task_name

DEFAULT_TASKS = tuple(map(parse_task, ("clean", "rain", "snow", "noise", "low+noise")))
DEFAULT_FRAMES = 32
MIN_FRAMES = FIRST_COUNTED + 1  # the last is not scored


def score_clips(
    methods: Methods,
    source: Path,
    tasks: Sequence[Task] = DEFAULT_TASKS,
    frame_count: int = DEFAULT_FRAMES,
    crop_hw: tuple[int, int] | None = None,
    max_clips: int | None = None,
    seed: int = 0,
) -> Report[ClipScores]:
    """Score the clean clips in a folder, or one clip."""
    if frame_count < MIN_FRAMES:
        raise DamenetError(f"--frames: a clip needs {MIN_FRAMES} frames or more")
    found = named_files(source, VIDEO_SUFFIXES, "--clips needs video clips, not photos", max_clips)
    clips = [Clip(*each, frame_count, crop_hw) for each in found]
    for clip in clips:
        clip.check(MIN_FRAMES)
    tally = _Tally(methods, seed)
    with tqdm(total=len(clips) * len(tasks), unit="clip", disable=None) as progress:
        for clip in clips:
            frames, times = clip.read()
            rng = np.random.default_rng([seed, *clip.name.encode(errors="replace")])
            marked = list(clip_with_targets(frames, rng)) if any(map(has_targets, tasks)) else []
            for task in tasks:
                if task == CLEAN:
                    tally.add_clean(clip.name, frames, times)
                else:
                    tally.add(clip.name, task, frames, times, marked if has_targets(task) else [])
                progress.update()
    gains_db = {
        task: {m: fmean(row.gain_db(m) for row in rows) for m in rows[0].psnr_db if m != INPUT}
        for task, rows in tally.rows.items()
    }
    scores = ClipScores(
        **methods.common_scores(source),
        seed=seed,
        frames=frame_count,
        crop_hw=crop_hw,
        gains_db=gains_db,
        best_filters={task: best_filter(gains) for task, gains in gains_db.items()},
        clips=[row for rows in tally.rows.values() for row in rows],
        targets=tally.targets.rows(),
        clean=tally.clean[RESTORED],
        clean_beside=tally.clean[BESIDE],
    )
    return summarise(scores, len(clips), tally.harmed, tally.weakest)


class _Tally:
    def __init__(self, methods: Methods, seed: int) -> None:
        self._methods, self._seed = methods, seed
        self.rows: dict[str, list[ClipRow]] = defaultdict(list)
        self.clean: dict[str, list[CleanClip]] = defaultdict(list)
        self.targets = TargetTally()
        note = f"{CROP_NOTE} Small white and orange shapes are targets."
        self.weakest = Gallery("weakest", "The weakest clip of each task", note, len(TASKS))
        self.harmed = Gallery("harmed", "Clean clips that were harmed", "At their worst frames.", 6)

    def add_clean(self, name: str, frames: list[Frame], times: list[float]) -> None:
        for method, model in self._methods.models.items():
            results = list(played(model, frames, times))
            untouched = sum(np.array_equal(result.frame, result.raw) for result in results)
            scores_db = [psnr(result.frame, result.raw) for result in results]
            harmed = sum(db <= HARMLESS_DB for db in scores_db)
            named = tuple(f for f in FACTORS if any(f in result.active for result in results))
            self.clean[method].append(CleanClip(name, len(frames), untouched, harmed, named))
            if harmed:
                worst = results[int(np.argmin(scores_db))]
                caption = f"{min(scores_db):.1f} dB against its input; named {listed(named)}"
                pictures = {INPUT: shrunk(worst.raw), method: shrunk(worst.frame)}
                self.harmed.offer(min(scores_db), Figure(name, caption, pictures, is_bad=True))

    def add(
        self,
        name: str,
        task: Task,
        frames: list[Frame],
        times: list[float],
        marked: list[tuple[Frame, list[Sighting]]],
    ) -> None:
        """The clip runs twice under the same flakes and grain: without targets, and with them."""
        label, psnr_db, active, pictures = task_name(task), {}, {}, {}
        degraded = list(benchmark_clip(frames, task, name, self._seed))
        twin = list(benchmark_clip((frame for frame, _ in marked), task, name, self._seed))
        for method in (INPUT, *self._methods.models, *self._methods.filters_for(task, True)):
            outputs, active[method] = self._run(method, task, degraded, times)
            twins = self._run(method, task, twin, times)[0] if marked else outputs
            for (_, sightings), *pair in zip(marked[1:], twins, outputs, strict=False):
                self.targets.add(label, method, sightings, *pair)
            psnr_db[method] = fmean(map(psnr, outputs, frames[1:]))
            pictures[method] = centre(twins[-1])
        row = ClipRow(name, label, len(frames), psnr_db, active[RESTORED])
        self.rows[label].append(row)
        gain_db = row.gain_db()
        words = label, f"{name}: {gain_db:+.2f} dB"
        figure = Figure(*words, shown(pictures, psnr_db), f"task-{label}", gain_db < 0)
        self.weakest.offer(gain_db, figure)

    def _run(
        self, method: str, task: Task, frames: list[Frame], times: list[float]
    ) -> tuple[list[Frame], Task]:
        """The frames that every method works on, and what a model was removing at the end."""
        if model := self._methods.models.get(method):
            results = list(played(model, frames[:-1], times))[1:]
            return [result.frame for result in results], results[-1].active
        return frames[1:-1] if method == INPUT else list(filter_clip(method, frames, task)), CLEAN
