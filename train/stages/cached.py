"""Stage I on a frozen CLIP, whose features are found once and then learnt from many times."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.train import losses
from damenet.train.data.aligned import PerceiverBatches
from damenet.train.data.batches import Batch
from damenet.train.models.damenet import DameNet
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome

_REPLAYED_SCENES = 32


class CachedBatches(PerceiverBatches):
    def __getitem__(self, step: int) -> Batch:
        """New scenes at first, and at every step a draw from all those so far."""
        stage, rng = self.config.stage1, np.random.default_rng([self.config.seed, step])
        drawn = rng.integers(min(step + 1, stage.cached_steps) * self.size, size=_REPLAYED_SCENES)
        new = super().__getitem__(step) if step < stage.cached_steps else {}
        return new | {"replayed": torch.tensor(drawn)}


class CachedObjective(Objective):
    """Equation 7."""

    name = "perceiver"
    batches = CachedBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        self.settings = self.stage = model.config.stage1
        self.head, self.fuse = model.perceiver.head, model.perceiver.encoder.get_submodule("fuse")
        self.frozen, self.prompts = (model.perceiver.encoder.eval(),), model.prompts
        self.cache = torch.empty(0)
        """(scenes, views, features + 10): each view's features, its label and its mix."""

    def get_extra_state(self) -> Tensor:
        return self.cache

    def set_extra_state(self, state: Tensor) -> None:
        self.cache = state

    def forward(self, batch: Batch) -> Outcome:
        if "crops" in batch:
            scenes = self._encoded(batch)
            self.cache = torch.cat([self.cache.to(scenes), scenes]) if self.training else scenes
        self.cache = scenes = self.cache.to(self.prompts.device)
        scenes = scenes[batch["replayed"]] if self.training else scenes
        features, labels, mixes = scenes[..., :-10], scenes[..., -10:-1], scenes[..., -1].long()
        embedding = self.fuse(features)
        logits = self.head(embedding)
        align = losses.alignment_loss(embedding, self.prompts[mixes], labels)
        classify = F.binary_cross_entropy_with_logits(logits, labels)
        loss = self.stage.align_weight * align + self.stage.classify_weight * classify
        exact = ((logits > 0) == labels.bool())[..., :-1].all(2).float().mean()
        return Outcome(loss, {"exact": exact, "bce": classify, "align": align})

    @torch.no_grad()
    def _encoded(self, batch: Batch) -> Tensor:
        crops, shape = batch["crops"].flatten(0, 1), batch["mix"].shape
        features = self.frozen[
            0
        ].features(  # type: ignore[operator]
            from_frames(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]),
            from_frames(batch["thumbnail"].flatten(0, 1)),
        )
        facts = [features.float().unflatten(0, shape), batch["label"], batch["mix"][..., None]]
        return torch.cat(facts, 2)
