"""What each stage trains, on which batches, and how it is scored."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from damenet.configs.training import StageConfig
from damenet.train import losses
from damenet.train.data.batches import (
    Batch,
    Batches,
    PerceiverBatches,
    RestorerBatches,
    is_bordered,
)
from damenet.train.models.base import apply_tone, low_pass
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import inside_border
from damenet.train.models.fdpm import FDPM, Percept
from damenet.train.models.tensors import from_frames
from damenet.train.models.tokens import Condition
from torch import Tensor, nn

from damenet.bundle.manifest import Network


class Outcome(NamedTuple):
    loss: Tensor
    figures: dict[str, Tensor]
    """Scalars for the progress bar and TensorBoard."""
    picture: Tensor | None = None
    """(B, 3, H, 3W): degraded, restored and clean."""


class Objective(nn.Module):
    """Maps a batch to an `Outcome`. Only its trained parts are submodules."""

    name: Network
    part: Literal["tone", "filter"] | None = None
    batches: type[Batches]
    settings: StageConfig

    @classmethod
    def title(cls) -> str:
        return cls.part or cls.name


def _perceive(perceiver: FDPM, crops: Tensor, thumbnail: Tensor) -> Percept:
    return perceiver(from_frames(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]), thumbnail)


class PerceiverObjective(Objective):
    """Stage I: equation 7, plus a regression of each factor's strength."""

    name = "perceiver"
    batches = PerceiverBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        self.settings = self.stage = model.config.stage1
        self.perceiver, self.prompts = model.perceiver, model.prompts
        self.to_prompts, self.to_strengths = model.to_prompts, model.to_strengths

    def forward(self, batch: Batch) -> Outcome:
        thumbnail = from_frames(batch["thumbnail"].flatten(0, 1))
        percept = _perceive(self.perceiver, batch["crops"].flatten(0, 1), thumbnail)
        labels = batch["label"].flatten(0, 1)
        images = self.to_prompts(percept.embedding).unflatten(0, batch["mix"].shape)
        align = losses.alignment_loss(images, self.prompts[batch["mix"]], batch["label"])
        classify = F.binary_cross_entropy_with_logits(percept.logits, labels)
        strengths = self.to_strengths(percept.embedding)
        strength = F.smooth_l1_loss(strengths, batch["strengths"].flatten(0, 1), beta=0.2)
        loss = (
            self.stage.align_weight * align
            + self.stage.classify_weight * classify
            + self.stage.strength_weight * strength
        )
        exact = ((percept.scores >= 0.5) == labels[:, :-1].bool()).all(1).float().mean()
        return Outcome(
            loss, {"exact": exact, "bce": classify, "align": align, "strength": strength}
        )


class RestorerObjective(Objective):
    """Stage II, behind the frozen perceiver."""

    name = "restorer"
    batches = RestorerBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        self.settings = self.stage = model.config.stage2
        self.restorer = model.restorer
        self.frozen = (model.perceiver.eval(),)  # in a tuple, train() and the optimiser pass it by
        for part in (self.restorer.tone, self.restorer.filter):
            if part:
                part.requires_grad_(not self.stage.hold_base)
        self.bordered = is_bordered(model.config)
        ablations = model.config.ablations
        self.pixel_loss = F.l1_loss if self.stage.pixel_loss == "l1" else losses.log_mse_loss
        self.weights = {
            "pixel": 1.0,
            "frequency": 0.0 if "no_frequency_loss" in ablations else self.stage.frequency_weight,
            "base": 0.0 if "no_guided_filter_loss" in ablations else self.stage.base_weight,
            "overview": self.stage.overview_weight,
        }

    def forward(self, batch: Batch) -> Outcome:
        degraded, clean, thumbnail = (
            from_frames(batch[k]) for k in ("degraded", "clean", "thumbnail")
        )
        condition = self._condition(batch, thumbnail)
        restored, base, tone = self.restorer(
            degraded, condition, thumbnail, batch["window"], bordered=self.bordered
        )
        if self.bordered:
            degraded, clean = inside_border(degraded), inside_border(clean)
        terms = {
            "pixel": self.pixel_loss(restored, clean),
            "frequency": losses.frequency_loss(restored, clean),
        }
        if base is not None and not (self.stage.hold_base and tone is not None):
            # A tone curve passes fine detail through, so only its low frequencies are compared.
            coarse = base if tone is None else low_pass(base)
            terms["base"] = F.l1_loss(coarse, losses.guided_filter(clean))
        if tone is not None and not self.stage.hold_base:
            whole = apply_tone(thumbnail, tone), from_frames(batch["clean_thumbnail"])
            terms["overview"] = self.pixel_loss(
                F.avg_pool2d(whole[0], 4), F.avg_pool2d(whole[1], 4)
            )
        loss = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
        shown = restored.detach().clamp(0, 1)
        figures = {"gain_db": losses.gain_db(degraded, shown, clean), **terms}
        return Outcome(loss, figures, torch.cat([degraded, shown, clean], 3))

    @torch.no_grad()
    def _condition(self, batch: Batch, thumbnail: Tensor) -> Condition:
        percept = _perceive(self.frozen[0], batch["crops"], thumbnail)
        mask = torch.where(
            batch["predict"][:, None], (percept.scores >= 0.5).float(), batch["mask"]
        )
        overload = batch["overload"]
        mask, scores = mask.maximum(overload), percept.scores.maximum(overload)
        return Condition(mask, scores, percept.embedding, percept.spectrum)
