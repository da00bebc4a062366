"""Run every method over photos that have clean twins."""

import logging
from collections import defaultdict
from dataclasses import replace

import cv2
import numpy as np
from tqdm import tqdm

from damenet.configs.controls import only
from damenet.core.frames import Frame
from damenet.evaluation.quality.methods import Methods
from damenet.evaluation.quality.photos import scores as means
from damenet.evaluation.quality.photos.scores import ORACLE, Change, Outcome, PhotoScores, Quality
from damenet.evaluation.quality.photos.summary import DEFAULT, Galleries, summarise
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.samples import Sample, Samples
from damenet.evaluation.quality.scores import BESIDE, INPUT, RESTORED
from damenet.evaluation.quality.targets.contrast import TargetTally, has_targets
from damenet.evaluation.quality.targets.drawing import photo_with_targets
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import MAX_PSNR_DB, psnr, ssim
from damenet.mdur.tasks import CLEAN, FACTORS, Task, task_name
from damenet.runtime.restorer import Restorer, Result

log = logging.getLogger(__name__)

_IDENTICAL_DB = 48.0  # a difference of about one level


def score_photos(methods: Methods, samples: Samples) -> Report[PhotoScores]:
    outcomes: dict[Task | None, list[Outcome]] = defaultdict(list)
    changes, galleries, targets = list[Change](), Galleries(len(samples.photos)), TargetTally()
    identical = untouched = 0
    for sample in tqdm(samples, unit="picture", disable=None):
        if sample.task != CLEAN and cv2.PSNR(sample.degraded, sample.clean) >= _IDENTICAL_DB:
            # There is nothing to gain, and its 100 dB would swamp the mean of the others.
            sample = replace(sample, task=CLEAN, clean=sample.degraded)
            identical += 1
            if samples.has_clean:
                continue
        result, outputs = _run(methods, sample)
        if sample.task == CLEAN:
            changes.append(Change(sample.name, psnr(result.frame, result.raw), result.active))
            untouched += np.array_equal(result.frame, result.raw)
            galleries.offer(sample, outputs, {INPUT: MAX_PSNR_DB, RESTORED: changes[-1].psnr_db})
            continue
        oracle = {ORACLE: _oracle(methods.restorer, sample.task, result)} if sample.task else {}
        qualities = _qualities(outputs | oracle, sample.clean)
        seen = tuple(factor for factor in FACTORS if factor in result.active + result.left)
        outcomes[sample.task].append(Outcome(seen, qualities))
        galleries.offer(sample, outputs, {m: each.psnr_db for m, each in qualities.items()})
        if samples.seed is not None and has_targets(sample.task):
            _add_targets(targets, methods, sample, outputs, samples.seed)
    scores = PhotoScores(
        **methods.common_scores(samples.source),
        photos=len(samples.photos),
        seed=samples.seed,
        groups=means.group_rows(outcomes),
        tasks=means.task_rows(outcomes),
        perceiver=means.perceiver_scores(outcomes),
        clean=means.clean_scores(changes, untouched),
        targets=targets.rows(),
        identical=identical,
    )
    return summarise(scores, galleries)


def _run(methods: Methods, sample: Sample) -> tuple[Result, dict[str, Frame]]:
    result = methods.restorer.restore(sample.degraded)
    if result.fault:
        log.warning("%s, %s: %s", sample.name, means.row_name(sample.task), result.fault)
    outputs = {INPUT: sample.degraded, RESTORED: result.frame}
    if methods.beside:
        outputs[BESIDE] = methods.beside.restore(sample.degraded).frame
    return result, outputs | methods.filtered(sample.degraded, sample.task, result.active)


def _oracle(restorer: Restorer, task: Task, result: Result) -> Frame:
    """With the true factors switched on and the others off."""
    if task == result.active or result.fault:
        return result.frame
    return _restored_with(restorer, result.raw, "factors", only(task))


def _restored_with(restorer: Restorer, frame: Frame, control: str, value: object) -> Frame:
    before = getattr(restorer, control)
    setattr(restorer, control, value)
    try:
        return restorer.restore(frame).frame
    finally:
        setattr(restorer, control, before)


def _qualities(outputs: dict[str, Frame], clean: Frame) -> dict[str, Quality]:
    """A picture that several methods share is scored once."""
    distinct = {id(frame): frame for frame in outputs.values()}
    scored = {key: Quality(psnr(each, clean), ssim(each, clean)) for key, each in distinct.items()}
    return {method: scored[id(frame)] for method, frame in outputs.items()}


def _add_targets(
    tally: TargetTally, methods: Methods, sample: Sample, outputs: dict[str, Frame], seed: int
) -> None:
    """Run the photo again with targets, under the same weather; and under default settings too."""
    assert sample.task
    rng = np.random.default_rng([seed, *sample.name.encode(errors="replace")])
    marked, sightings = photo_with_targets(sample.clean, rng)
    twin = replace(sample, degraded=benchmark_frame(marked, sample.task, sample.name, seed))
    pairs = {method: (frame, outputs[method]) for method, frame in _run(methods, twin)[1].items()}
    if methods.restorer.tier != "auto":
        with_targets, without = (
            _restored_with(methods.restorer, frame, "tier", "auto") for frame in pairs[INPUT]
        )
        pairs[DEFAULT] = with_targets, without
    for method, pair in pairs.items():
        tally.add(task_name(sample.task), method, sightings, *pair)
