"""Stage I, which trains the perceiver on aligned views."""

import torch
import torch.nn.functional as F

from damenet.core.factors import FACTORS, GLOBAL_FACTORS
from damenet.mdur.degrade import STRENGTHS
from damenet.train import losses
from damenet.train.data.aligned import GrainBatches
from damenet.train.data.batches import Batch
from damenet.train.models.damenet import DameNet
from damenet.train.models.fdpm import FDPM, Percept
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome, as_it_starts, perceive

_GLOBAL = [FACTORS.index(factor) for factor in GLOBAL_FACTORS]
_HAZE, _NOISE_STRENGTH = FACTORS.index("haze"), STRENGTHS.index("noise")
_NOISE_WEIGHT = 4.0  # the video restorer smooths by this strength, and twigs must not raise it
_PLAIN_NOISE = 0.3  # by day, fainter grain is also what a clean photo has, so a miss costs less
_NIGHT_LIFT = 4.0  # grain that is missed in a night is shown about this many times as strong
_NOISE, _LOW_LIGHT = FACTORS.index("noise"), FACTORS.index("low_light")
_GRAIN_BITS = [_NOISE, len(FACTORS)]  # the last is the clean bit
_LOGIT_WEIGHT = 0.5


def _percept_of(perceiver: FDPM, batch: Batch) -> Percept:
    """Of every scene's views in turn."""
    thumbnail = from_frames(batch["thumbnail"].flatten(0, 1))
    return perceive(perceiver, batch["crops"].flatten(0, 1), thumbnail)


class PerceiverObjective(Objective):
    """Stage I: equation 7, plus a regression of each factor's strength.

    With an `anchor`, nothing but the name of a user's grain strays far from where it began. Every
    other part was trained on this embedding, and a little footage would skew the scores.
    """

    name = "perceiver"
    batches = GrainBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        self.settings = self.stage = model.config.stage1
        self.perceiver, self.prompts = model.perceiver, model.prompts
        self.to_prompts, self.to_strengths = model.to_prompts, model.to_strengths
        self.anchor = model.config.anchor
        self.start = as_it_starts(model.perceiver) if self.anchor else None

    def forward(self, batch: Batch) -> Outcome:
        now = _percept_of(self.perceiver, batch)
        loss, figures, _ = outcome = self._scored(now, batch)
        if self.start is None:
            return outcome
        before, synthetic = _percept_of(self.start, batch), ~batch["own"].flatten()
        held = torch.ones_like(before.logits)
        held[:, _GRAIN_BITS] = synthetic[:, None].to(held)
        logits = (held * F.smooth_l1_loss(now.logits, before.logits, reduction="none")).mean()
        shift = (now.embedding - before.embedding).square().mean(1) / before.embedding.var(1)
        drift = _LOGIT_WEIGHT * logits + (shift * synthetic).mean()
        return Outcome(loss + self.anchor * drift, figures | {"drift": drift})

    def _scored(self, percept: Percept, batch: Batch) -> Outcome:
        """The user's own grain must be named however faint it is."""
        labels, own = batch["label"].flatten(0, 1), batch["own"].flatten()
        images = self.to_prompts(percept.embedding).unflatten(0, batch["mix"].shape)
        align = losses.alignment_loss(images, self.prompts[batch["mix"]], batch["label"])
        costs = torch.ones_like(labels)
        is_well_lit = 1 - labels[:, _GLOBAL].amax(1)
        costs[:, _HAZE] += (self.stage.false_haze_weight - 1) * is_well_lit
        known = batch["strengths"].flatten(0, 1)  # NaN where it is a camera's own
        grain = known[:, _NOISE_STRENGTH]
        lift = 1 + (_NIGHT_LIFT - 1) * labels[:, _LOW_LIGHT]
        plainness = lift * (grain * lift / _PLAIN_NOISE).clamp(max=1) ** 2
        costs[:, _NOISE] = torch.where(grain == 0, 1.0, plainness).nan_to_num(0.0) + own
        classify = F.binary_cross_entropy_with_logits(percept.logits, labels, costs)
        strengths = self.to_strengths(percept.embedding)
        known = torch.where(known.isnan(), strengths.detach(), known)
        errors = F.smooth_l1_loss(strengths, known, beta=0.2, reduction="none")
        strength = (errors.sum(1) + (_NOISE_WEIGHT - 1) * errors[:, _NOISE_STRENGTH]).mean()
        strength = strength / len(STRENGTHS)
        loss = (
            self.stage.align_weight * align
            + self.stage.classify_weight * classify
            + self.stage.strength_weight * strength
        )
        exact = ((percept.scores >= 0.5) == labels[:, :-1].bool()).all(1).float().mean()
        return Outcome(
            loss, {"exact": exact, "bce": classify, "align": align, "strength": strength}
        )
