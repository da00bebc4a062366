"""Judge a tuned model against the one that it started from, on footage that was held out."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import av
import numpy as np

from damenet.bundle.verdict import Comparison, Outcome, Verdict
from damenet.calibration.clips import swaying
from damenet.core.factors import FACTORS, GLOBAL_FACTORS
from damenet.core.frames import Frame
from damenet.core.photos import Photo
from damenet.evaluation.quality.clips.scores import CleanClip, ClipScores
from damenet.evaluation.quality.clips.scoring import score_clips
from damenet.evaluation.quality.footage import played
from damenet.evaluation.quality.methods import Methods
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import CROP_HW, Cell, Figure, Gallery, Table, percent
from damenet.evaluation.quality.samples import evenly_spread
from damenet.evaluation.quality.scores import BESIDE, INPUT, RESTORED
from damenet.evaluation.quality.targets.contrast import ENOUGH_KEPT, Targets, TargetTally
from damenet.evaluation.quality.targets.drawing import clip_with_targets
from damenet.mdur.metrics import luma
from damenet.mdur.tasks import CLEAN, task_name
from damenet.runtime.restorer import Restorer
from damenet.train.data.material import Material
from damenet.train.data.shots import Reel, Shot, window

OWN_WEATHER = "your weather"
_FRAMES, _FPS = 10, 30
_MOST_CLIPS, _MOST_SHOTS = 2, 3
_SAME_DB, _SAME_OWN_DB, _SAME_KEPT = 0.3, 0.1, 0.05
_OWN_NOTE = (
    "It has no clean twin, so it is scored against later frames, moved into place. Their own "
    "grain counts as error, so the true gain is larger."
)


def judge(
    tuned: Restorer, start: Restorer, held_out: Material, photo: Photo, folder: Path
) -> tuple[Verdict, Report[ClipScores]]:
    """`photo` shows other ground than the user's. The clean clips are left in `folder`."""
    _write_clips(held_out, photo, folder)
    methods = Methods(tuned, start, "the model that it started from", filters=())
    report = score_clips(methods, folder, [CLEAN, *((factor,) for factor in FACTORS)], _FRAMES)
    scores = report.scores
    gains = {
        task: _compared(gains_db[BESIDE], gains_db[RESTORED], _SAME_DB)
        for task, gains_db in scores.gains_db.items()
    }
    targets = dict(scores.targets)
    gallery = Gallery("own", "Your weather", _OWN_NOTE, _MOST_SHOTS)
    if shots := evenly_spread(held_out.speckled_shots, _MOST_SHOTS):
        gains[OWN_WEATHER], own_targets = _in_own_weather(methods, shots, gallery)
        targets |= own_targets
    earlier = start.backend.manifest.verdict
    target, kept = _weakest(targets, bool(earlier and earlier.lost_targets))
    before, after = _harmed(scores.clean_beside), _harmed(scores.clean)
    harmed = Comparison(before=before, after=after, outcome=_outcome(before - after, 0))
    outcomes = {each.outcome for each in (*gains.values(), harmed, kept) if each}
    verdict = Verdict(
        outcome="worse" if "worse" in outcomes else "better" if "better" in outcomes else "same",
        against=start.model_id,
        gains_db=gains,
        clean_harmed=harmed,
        target=target,
        target_kept=kept,
    )
    findings = {"verdict": _cell(verdict.outcome)._replace(link="verdict"), **report.findings}
    parts: list[Table | Gallery] = [verdict_table(verdict), gallery, *report.parts]
    return verdict, replace(report, findings=findings, parts=parts)


def verdict_table(verdict: Verdict) -> Table:
    texts = {
        f"gain in {name}": (f"{gain.before:+.2f} dB", f"{gain.after:+.2f} dB", gain.outcome)
        for name, gain in verdict.gains_db.items()
    }
    shares = {
        f"weakest target ({verdict.target})": verdict.target_kept,
        "clean frames harmed": verdict.clean_harmed,
    }
    texts |= {k: (percent(v.before), percent(v.after), v.outcome) for k, v in shares.items() if v}
    rows: list[dict[str, Cell | str]] = [
        {"measure": name, "before": before, "after": after, "verdict": _cell(outcome)}
        for name, (before, after, outcome) in texts.items()
    ]
    return Table("verdict", f"Verdict against model {verdict.against}: {verdict.outcome}", rows)


def _write_clips(held_out: Material, photo: Photo, folder: Path) -> None:
    """Losslessly, so that `damenet evaluate --clips` can score other models on them too."""
    clips = {
        f"shot-{number}": window(shot.read()[:_FRAMES], CROP_HW)
        for number, shot in enumerate(evenly_spread(held_out.good_shots, _MOST_CLIPS))
    }
    stills = [each for each in held_out.photos if each.video_index is None]
    for number, still in enumerate([photo, *evenly_spread(stills, _MOST_CLIPS - len(clips))]):
        clips[f"photo-{number}"] = swaying(window([still.read()], CROP_HW)[0], _FRAMES)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, frames in clips.items():
        with av.open(str(folder.absolute() / f"{name}.mkv"), "w") as container:
            stream = container.add_stream("ffv1", _FPS)
            stream.pix_fmt, (stream.height, stream.width) = "bgr0", frames[0].shape[:2]
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
            container.mux(stream.encode(None))


def _in_own_weather(
    methods: Methods, shots: Sequence[Shot], gallery: Gallery
) -> tuple[Comparison, Targets]:
    """The light and the blur are left as they are, since the later frames have them too."""
    gains_db: dict[str, list[float]] = {RESTORED: [], BESIDE: []}
    tally = TargetTally()
    for restorer in methods.models.values():
        restorer.factors = dict.fromkeys((*GLOBAL_FACTORS, "blur"), "off")
    for shot in shots:
        reel = Reel(shot, window(shot.read(), CROP_HW))
        frames = reel.frames[: len(reel.twins)]
        marked, sightings = zip(*clip_with_targets(frames, np.random.default_rng(0)), strict=True)
        pictures = {}
        for method, model in {INPUT: None, **methods.models}.items():
            outputs, twins = _through(model, frames), _through(model, marked)
            for each in zip(sightings, twins, outputs, strict=True):
                tally.add(OWN_WEATHER, method, *each)
            if model:
                gains_db[method].append(_error_db(frames, reel) - _error_db(outputs, reel))
            pictures[method] = twins[-1]
        caption = f"{task_name(shot.task)}, from frame {shot.start}"
        gallery.offer(gains_db[RESTORED][-1], Figure(shot.path.name, caption, pictures))
    gain = _compared(fmean(gains_db[BESIDE]), fmean(gains_db[RESTORED]), _SAME_OWN_DB)
    return gain, tally.rows()


def _through(model: Restorer | None, frames: Sequence[Frame]) -> Sequence[Frame]:
    times = [index / _FPS for index in range(len(frames))]
    return [result.frame for result in played(model, frames, times)] if model else frames


def _error_db(frames: Sequence[Frame], reel: Reel) -> float:
    errors = [
        np.mean(twin.trusted * (luma(frame) - luma(twin.frame)) ** 2)
        for frame, twin in zip(frames[1:], reel.twins[1:], strict=True)
    ]
    return float(10 * np.log10(np.mean(errors) + 0.1))


def _weakest(targets: Targets, lost_before: bool) -> tuple[str | None, Comparison | None]:
    """One that was under 80% already is lost only if it fell further, or tuning had lost it."""
    found = {}
    for name, kept in (
        (f"{kind} in {task}", row.kept) for task in targets for kind, row in targets[task].items()
    ):
        before, after = kept[BESIDE], kept[RESTORED]
        least = ENOUGH_KEPT if before >= ENOUGH_KEPT else before - _SAME_KEPT
        if lost_before:
            least = min(ENOUGH_KEPT, kept[INPUT] - _SAME_KEPT)
        outcome = "worse" if after < least else _outcome(max(0, after - before), _SAME_KEPT)
        found[name] = Comparison(before=before, after=after, outcome=outcome)
    return min(
        found.items(),
        key=lambda item: (item[1].outcome != "worse", item[1].after),
        default=(None, None),
    )


def _harmed(clips: Sequence[CleanClip]) -> float:
    return sum(clip.harmed for clip in clips) / sum(clip.frames for clip in clips)


def _compared(before: float, after: float, margin: float) -> Comparison:
    return Comparison(before=before, after=after, outcome=_outcome(after - before, margin))


def _outcome(gain: float, margin: float) -> Outcome:
    return "better" if gain > margin else "worse" if gain < -margin else "same"


def _cell(outcome: Outcome) -> Cell:
    return Cell(outcome, outcome == "worse")
