"""The stages that train one part of the base branch alone.

Each part decides one thing for a whole frame, so it needs many frames and none of the backbone's
cost: alone, it sees about ten times as many in a minute as it would in stage II.
"""

import torch
from damenet.train import losses
from damenet.train.data.batches import Batch
from damenet.train.models.base import apply_tone
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import inside_border
from damenet.train.models.tensors import from_frames, luma
from damenet.train.models.tokens import Condition
from damenet.train.objectives import Objective, Outcome
from damenet.train.overviews import OverviewBatches
from damenet.train.spectra import FilterBatches

_TONE_FLOOR = 3e-4  # about the squared error that the spatial factors leave
_FILTER_FLOOR = 2e-5


class ToneObjective(Objective):
    """The curve is judged on the twin, so that it does not darken a frame to make up for rain."""

    name, part = "restorer", "tone"
    batches = OverviewBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.tone_stage
        assert model.restorer.tone
        self.settings, self.tone = model.config.tone_stage, model.restorer.tone
        self.tone.requires_grad_(True)  # stage II may have been set up to hold it

    def forward(self, batch: Batch) -> Outcome:
        thumbnail, twin, clean = (from_frames(batch[k]) for k in ("thumbnail", "twin", "clean"))
        mask = batch["mask"]
        corrected = apply_tone(twin, self.tone(thumbnail, Condition(mask, mask, torch.empty(0))))
        # Luma counts double, as in stage II.
        before, after, target = (
            torch.cat([x, 6**0.5 * luma(x)], 1) for x in (twin, corrected, clean)
        )
        gain_db = losses.gain_db(before, after, target, 2.25 * _TONE_FLOOR)
        picture = torch.cat([twin, corrected.detach().clamp(0, 1), clean], 3)
        return Outcome(-gain_db / 4, {"gain_db": gain_db}, picture)


class FilterObjective(Objective):
    name, part = "restorer", "filter"
    batches = FilterBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.filter_stage
        assert model.restorer.filter
        assert model.perceiver.spectrum
        self.settings, self.filter = model.config.filter_stage, model.restorer.filter
        self.filter.requires_grad_(True)
        self.spectrum = model.perceiver.spectrum

    def forward(self, batch: Batch) -> Outcome:
        crops = from_frames(batch["crops"].flatten(0, 1)).unflatten(0, batch["crops"].shape[:2])
        detail = self.filter(batch["grey"], self.spectrum(crops), batch["mask"])
        grey, twin = inside_border(batch["grey"]), inside_border(batch["twin"])
        gain_db = losses.gain_db(grey, grey + detail, twin, _FILTER_FLOOR)
        return Outcome(-gain_db / 4, {"gain_db": gain_db})
