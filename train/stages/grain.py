"""Stage I with the user's own grain. The video restorer runs only on what the perceiver names."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator

from damenet.configs.training import TrainConfig
from damenet.core import views
from damenet.core.factors import FACTORS
from damenet.mdur.degrade import STRENGTHS
from damenet.mdur.tasks import MIXES, task_label
from damenet.train.data.batches import Batch, Sample
from damenet.train.data.flights import ReelPool
from damenet.train.data.material import Material
from damenet.train.data.shots import FALLING
from damenet.train.models.damenet import DameNet
from damenet.train.stages.objective import Outcome, as_it_starts
from damenet.train.stages.perceiver import PerceiverBatches, PerceiverObjective, percept_of

_REAL_SHARE = 0.9
_STRENGTH_PER_LEVEL = 12 / 255  # as `mdur.camera.noise` counts it
_GRAIN_BITS = [FACTORS.index("noise"), len(FACTORS)]  # the last is the clean bit
_LOGIT_WEIGHT = 0.5


class GrainBatches(PerceiverBatches):
    """Now and then a scene's first view is a real frame. Rain and snow are left to the watcher."""

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        super().__init__(config, material, size, process)
        shots = [shot for shot in material.speckled_shots if not FALLING & set(shot.task)]
        self.grainy = ReelPool(shots, config.seed + process, self.turns)

    def sample(self, position: int, rng: Generator) -> Sample:
        sample = super().sample(position, rng)
        sample["own"] = np.zeros(len(sample["mix"]), bool)
        if self.grainy.items and rng.random() < _REAL_SHARE:
            reel, sizes = self.grainy.draw(position, rng), self.config.perceiver
            frame = reel.frames[rng.integers(len(reel.frames))]
            crops = views.crops(frame, sizes.crop_size, 4 * sample["crops"].shape[1])
            sample["crops"][0] = rng.permutation(crops)[: len(crops) // 4]
            sample["thumbnail"][0] = views.thumbnail(frame, sizes.thumbnail_size)
            sample["own"][0] = True
            sample["label"][0] = task_label(reel.shot.task)
            sample["mix"][0] = MIXES.index(reel.shot.task)
            sample["strengths"][0] = np.nan
            sample["strengths"][0, STRENGTHS.index("noise")] = _STRENGTH_PER_LEVEL * reel.shot.grain
        return sample


class GrainObjective(PerceiverObjective):
    """With an `anchor`, nothing but the name of the new grain strays far from where it began.

    Every other part was trained on this embedding, and a little footage would skew the scores.
    """

    batches = GrainBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__(model)
        self.anchor = model.config.anchor
        self.start = as_it_starts(model.perceiver) if self.anchor else None

    def forward(self, batch: Batch) -> Outcome:
        now, own = percept_of(self.perceiver, batch), batch["own"].flatten()
        loss, figures, _ = outcome = self.scored(now, batch, own)
        if self.start is None:
            return outcome
        before, synthetic = percept_of(self.start, batch), ~own
        held = torch.ones_like(before.logits)
        held[:, _GRAIN_BITS] = synthetic[:, None].to(held)
        logits = (held * F.smooth_l1_loss(now.logits, before.logits, reduction="none")).mean()
        shift = (now.embedding - before.embedding).square().mean(1) / before.embedding.var(1)
        drift = _LOGIT_WEIGHT * logits + (shift * synthetic).mean()
        return Outcome(loss + self.anchor * drift, figures | {"drift": drift})
