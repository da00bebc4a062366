"""Run a model over the samples, and score what a user would get."""

import logging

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
from damenet.mdur.metrics import psnr, ssim
from damenet.mdur.tasks import CLEAN, FACTORS, Task, task_mask
from damenet.runtime.model import Model, NotFiniteError

log = logging.getLogger(__name__)


def evaluate(model: Model, samples: Samples, classical: bool = True) -> tuple[Scores, Gallery]:
    tally, clean, gallery = TaskTally(), CleanTally(), Gallery(len(samples.photos))
    faults = 0
    for sample in tqdm(samples, unit="picture", disable=None):
        try:
            active, restored, oracle = _restore(model, sample)
        except NotFiniteError as error:
            # The runtime fails open, so the raw picture is what a user would get.
            log.warning("%s, %s: %s", sample.name, row_name(sample.task), error)
            active, restored, oracle = CLEAN, sample.degraded, sample.degraded
            faults += 1
        gallery.offer(sample, restored)
        if sample.task == CLEAN:
            untouched = np.array_equal(restored, sample.degraded)
            clean.add(sample.name, active, psnr(restored, sample.degraded), untouched)
        else:
            tally.add(_outcome(sample, active, restored, oracle, classical))

    manifest = model.manifest
    facts = ModelFacts(
        manifest.profile,
        manifest.precision,
        model.backend.name,
        manifest.ablations,
        unseen_exposure(manifest.training),
    )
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
    )
    return scores, gallery


def _restore(model: Model, sample: Sample) -> tuple[Task, Frame, Frame]:
    """The predicted factors, the picture restored with them, and with the true ones."""
    perception = model.perceive(sample.degraded)
    mask = model.mask(perception.scores)
    active = tuple(factor for factor, on in zip(FACTORS, mask, strict=True) if on)
    restored = model.restore(sample.degraded, perception, mask) if active else sample.degraded
    if not sample.task or sample.task == active:
        return active, restored, restored
    return active, restored, model.restore(sample.degraded, perception, task_mask(sample.task))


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
