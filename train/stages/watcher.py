"""The stage that trains the perceiver's watcher and its gauge, on pairs of frames."""

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator

from damenet.core import views
from damenet.core.factors import FALLING
from damenet.core.frames import Frame
from damenet.mdur.camera import h264_clip, to_floats, to_frame
from damenet.mdur.clips import ClipWeather
from damenet.mdur.fields import crisped
from damenet.mdur.tasks import Task, task_mask
from damenet.mdur.terrain import under_twigs
from damenet.train.data.batches import Batch, Sample
from damenet.train.data.flights import FlightBatches
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.watcher import GRAIN_FLOOR, WATCHED
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome

_REAL_SHARE, _TWIGS_SHARE = 0.25, 0.12
_TWIGS_HW = (160, 256)
_GRAIN_WEIGHT = 2.5
_SHORTFALL_WEIGHT = 0.3  # twigs that flicker must not pass for grain, so too much costs more


class WatcherBatches(FlightBatches):
    """Each flight twice: under a task with rain or snow, and under one without."""

    size_shares = (0.22, 0.45, 0.18, 0.08, 0.07)

    def sample(self, position: int, rng: Generator) -> Sample:
        size, wide_share = self.config.perceiver.crop_size, self.config.data.wide_share
        size_hw = (size + 16, 2 * size + 32)
        flight = self.flight(position, size_hw, 2, rng, 8)
        dry, wet = (self._dry_task(rng) for _ in range(2))
        tasks = [dry, (WATCHED[rng.integers(len(WATCHED))], *wet)]
        changes, grains = [], []
        for task in tasks:
            conditions = ClipWeather(task, size_hw, rng, min(1.0, 1.7 * wide_share))
            # Real rain and snow are often far fainter than any that is worth scoring on.
            share = float(rng.uniform(0.2, 0.7)) if rng.random() < 0.5 else 1.0
            conditions.fade(WATCHED, share)
            conditions.fade(["noise"], float(rng.choice([1, 1, rng.uniform(0.25, 1)])))
            frames = [to_frame(conditions.with_twin(x, i)[0]) for i, x in enumerate(flight.frames)]
            if rng.random() < (0.65 if "noise" in task else 0.4):
                frames = h264_clip(frames, int(rng.integers(16, 33)))
            grains.append(conditions.grain_in(to_floats(frames[1]), flight.frames[1], 1))
            changes.append(views.changes(frames[1], frames[0], size, 2))
        if self.speckled.items and rng.random() < _REAL_SHARE:
            reel = self.speckled.draw(position, rng)
            first, is_wet = rng.integers(len(reel.frames) - 1), bool(FALLING & set(reel.shot.task))
            window = views.random_window(reel.frames[0].shape, (3 * size, 4 * size), rng, 8)
            earlier, frame = (each[window] for each in reel.frames[first : first + 2])
            changes[is_wet], tasks[is_wet] = views.changes(frame, earlier, size, 2), reel.shot.task
            grains[is_wet] = reel.shot.noise_strength * ("noise" in reel.shot.task)
        labels = [task_mask(task)[: len(WATCHED)] for task in tasks]
        grain = np.array(grains, np.float32)
        return {"changes": np.array(changes), "label": np.array(labels), "grain": grain}

    def scene(self, position: int, rng: Generator) -> Frame:
        photo = super().scene(position, rng)
        if rng.random() < _TWIGS_SHARE:
            part = photo[views.random_window(photo.shape, _TWIGS_HW, rng)]
            return to_frame(crisped(under_twigs(to_floats(part), rng), rng))
        return photo

    def weight(self, task: Task) -> float:
        return 1e-9 if set(task) & set(WATCHED) else 1 + 3 * ("noise" in task)

    def _dry_task(self, rng: Generator) -> Task:
        return tuple(factor for factor in self.draw_tasks(1, rng)[0] if factor not in WATCHED)


class WatcherObjective(Objective):
    name, part = "perceiver", "watcher"
    batches = WatcherBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.watcher_stage
        assert model.perceiver.watcher
        self.settings, self.watcher = model.config.watcher_stage, model.perceiver.watcher
        self.gauge = model.perceiver.gauge

    def forward(self, batch: Batch) -> Outcome:
        changes, labels = batch["changes"].flatten(0, 1), batch["label"].flatten(0, 1)
        pairs = from_frames(changes.flatten(0, 1)).unflatten(0, changes.shape[:2])
        logits = self.watcher(pairs)
        loss = F.binary_cross_entropy_with_logits(logits, labels)
        exact = ((logits > 0) == labels.bool()).all(1).float().mean()
        figures = {"exact": exact, "bce": loss}
        if self.gauge:
            excess = self.gauge(pairs) - (batch["grain"].view(-1, 1) + GRAIN_FLOOR).log()
            figures["grain"] = F.leaky_relu(excess, -_SHORTFALL_WEIGHT).mean()
            loss = loss + _GRAIN_WEIGHT * figures["grain"]
        return Outcome(loss, figures)
