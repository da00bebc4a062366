"""Run a model over the samples, and score what a user would get."""

import logging
from dataclasses import replace

import cv2
import numpy as np
from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.evaluation.quality.classical import restore_classically
from damenet.evaluation.quality.gallery import Gallery
from damenet.evaluation.quality.samples import Sample, Samples
from damenet.evaluation.quality.scores import (
    SCORES_VERSION,
    ModelFacts,
    Quality,
    Scores,
    unseen_exposure,
)
from damenet.evaluation.quality.tally import CleanTally, Outcome, TaskTally, row_name
from damenet.mdur.metrics import MAX_PSNR_DB, psnr, ssim
from damenet.mdur.tasks import CLEAN, FACTORS, Task
from damenet.runtime.model import Model
from damenet.runtime.restorer import Restorer, Result

log = logging.getLogger(__name__)

_IDENTICAL_DB = 48.0  # a difference of about one level


def evaluate(
    model: Model, samples: Samples, classical: bool = True, tier: str = "auto"
) -> tuple[Scores, Gallery]:
    tally, clean, gallery = TaskTally(), CleanTally(), Gallery(len(samples.photos))
    faults = identical = 0
    with Restorer(backend=model.backend, tier=tier) as restorer:
        for sample in tqdm(samples, unit="picture", disable=None):
            if sample.task != CLEAN and cv2.PSNR(sample.degraded, sample.clean) >= _IDENTICAL_DB:
                # There is nothing to gain, and its 100 dB would swamp the mean of the others.
                sample = replace(sample, task=CLEAN, clean=sample.degraded)
                identical += 1
                if samples.has_clean:
                    continue
            result, oracle = _restore(restorer, sample)
            if fault := result.fault or oracle.fault:
                log.warning("%s, %s: %s", sample.name, row_name(sample.task), fault)
                faults += 1
            if sample.task == CLEAN:
                after_db = psnr(result.frame, sample.degraded)
                untouched = np.array_equal(result.frame, sample.degraded)
                clean.add(sample.name, result.active, after_db, untouched)
                scores_db = MAX_PSNR_DB, after_db
            else:
                outcome = _outcome(sample, result.active, result.frame, oracle.frame, classical)
                tally.add(outcome)
                scores_db = outcome.input.psnr_db, outcome.restored.psnr_db
            gallery.offer(sample, result.frame, scores_db)
        facts = model_facts(restorer)
    scores = Scores(
        SCORES_VERSION,
        facts,
        input=str(samples.source),
        photos=len(samples.photos),
        seed=samples.seed,
        groups=tally.groups(),
        tasks=tally.tasks(),
        perceiver=tally.perceiver(),
        clean=clean.scores(),
        faults=faults,
        identical=identical,
    )
    return scores, gallery


def model_facts(restorer: Restorer) -> ModelFacts:
    manifest = restorer.backend.manifest
    return ModelFacts(
        manifest.profile,
        manifest.precision,
        restorer.backend.name,
        manifest.ablations,
        unseen_exposure(manifest.training),
        restorer.tier,
    )


def _restore(restorer: Restorer, sample: Sample) -> tuple[Result, Result]:
    """The picture as a user gets it, and with the true factors switched on and the others off."""
    restorer.factors = {}
    result = restorer.restore(sample.degraded)
    if not sample.task or sample.task == result.active or result.fault:
        return result, result
    restorer.factors = {factor: "on" if factor in sample.task else "off" for factor in FACTORS}
    return result, restorer.restore(sample.degraded)


def _outcome(
    sample: Sample, active: Task, restored: Frame, oracle: Frame, classical: bool
) -> Outcome:
    def quality(frame: Frame) -> Quality:
        return Quality(psnr(frame, sample.clean), ssim(frame, sample.clean))

    before = quality(sample.degraded)
    after = before if restored is sample.degraded else quality(restored)
    with_true_mask = after if oracle is restored else quality(oracle)
    factors = sample.task or active
    return Outcome(
        sample.task,
        active,
        input=before,
        classical=quality(restore_classically(sample.degraded, factors)) if classical else None,
        restored=after,
        oracle=with_true_mask if sample.task else None,
    )
