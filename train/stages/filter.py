"""The stage that trains the frame filter alone.

The filter is one decision for a whole frame, so it needs many frames and none of the backbone's
cost: alone, it sees about ten times as many in a minute as it would in stage II.
"""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core import views
from damenet.mdur.camera import jpeg, to_floats, to_frame
from damenet.mdur.degrade import plan, with_twin
from damenet.mdur.tasks import Task
from damenet.train import losses
from damenet.train.data.batches import Batch, Batches, PhotoPool, Sample, mask_with_errors
from damenet.train.data.scenes import cut_frame
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import FILTERED_FACTORS, inside_border
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome

_FILTER_FLOOR = 2e-5
_FRAME_HW = (128, 192)
_GREY = np.full((1, 3), 1 / 3)


class _BusyPool(PhotoPool):
    size, uses = 48, 24


class FilterBatches(Batches):
    """A small frame under a task, and its twin without the factors that the filter removes."""

    size_shares = (0.02, 0.5, 0.25, 0.13, 0.1)
    pool_kind = _BusyPool

    def weight(self, task: Task) -> float:
        return 3.0 if "blur" in task else 0.6 if set(task) & set(FILTERED_FACTORS) else 0.02

    def sample(self, position: int, rng: Generator) -> Sample:
        data, size = self.config.data, self.config.perceiver.crop_size
        (task,) = self.draw_tasks(1, rng)
        photo = self.pool.draw(position, rng)
        clean = to_floats(cut_frame(photo, _FRAME_HW, rng, data.vary_scenes, 0.3))
        steps = [(step.factor, step.__call__) for step in plan(task, rng, data.wide_share)]
        seen, twin = with_twin(clean, steps, FILTERED_FACTORS)
        frame = to_frame(seen)
        if rng.random() < 0.5 * data.wide_share:  # real blur arrives compressed
            frame = jpeg(frame, int(rng.integers(65, 96)))
        grey, twin_grey = (cv2.transform(x, _GREY) for x in (to_floats(frame), twin))
        return {
            "crops": views.crops(frame, size, self.config.stage2.perceiver_crops),
            "grey": grey[None],
            "twin": twin_grey[None],
            "mask": mask_with_errors(task, FILTERED_FACTORS, rng),
        }


class FilterObjective(Objective):
    name, part = "restorer", "filter"
    batches = FilterBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.filter_stage
        assert model.restorer.filter
        assert model.perceiver.spectrum
        self.settings, self.filter = model.config.filter_stage, model.restorer.filter
        self.spectrum = model.perceiver.spectrum

    def forward(self, batch: Batch) -> Outcome:
        crops = from_frames(batch["crops"].flatten(0, 1)).unflatten(0, batch["crops"].shape[:2])
        detail = self.filter(batch["grey"], self.spectrum(crops), batch["mask"])
        grey, twin = inside_border(batch["grey"]), inside_border(batch["twin"])
        gain_db = losses.gain_db(grey, grey + detail, twin, _FILTER_FLOOR)
        return Outcome(-gain_db / 4, {"gain_db": gain_db})
