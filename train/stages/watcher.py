"""The stage that trains the perceiver's watcher alone, on pairs of frames."""

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator

from damenet.core import views
from damenet.mdur.camera import h264_clip, to_frame
from damenet.mdur.clips import ClipWeather
from damenet.mdur.tasks import Task, task_mask
from damenet.train.data.batches import Batch, Sample
from damenet.train.data.flights import FlightBatches
from damenet.train.data.shots import FALLING
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.watcher import WATCHED
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome

_REAL_SHARE = 0.25


class WatcherBatches(FlightBatches):
    """Each flight twice: under a task with rain or snow, and under one without."""

    size_shares = (0.22, 0.45, 0.18, 0.08, 0.07)

    def sample(self, position: int, rng: Generator) -> Sample:
        size, wide_share = self.config.perceiver.crop_size, self.config.data.wide_share
        size_hw = (size + 16, 2 * size + 32)
        flight = self.flight(position, size_hw, 2, rng, 8)
        dry, wet = (self._dry_task(rng) for _ in range(2))
        tasks = [dry, (WATCHED[rng.integers(len(WATCHED))], *wet)]
        changes = []
        for task in tasks:
            conditions = ClipWeather(task, size_hw, rng, min(1.0, 1.7 * wide_share))
            # Real rain and snow are often far fainter than any that is worth scoring on.
            share = float(rng.uniform(0.2, 0.7)) if rng.random() < 0.5 else 1.0
            pairs = (conditions.with_twin(x, i, WATCHED) for i, x in enumerate(flight.frames))
            frames = [to_frame(twin + share * (seen - twin)) for seen, twin in pairs]
            if rng.random() < 0.4:
                frames = h264_clip(frames, int(rng.integers(18, 33)))
            changes.append(views.changes(frames[1], frames[0], size, 2))
        if self.speckled.items and rng.random() < _REAL_SHARE:
            reel = self.speckled.draw(position, rng)
            first, is_wet = rng.integers(len(reel.frames) - 1), bool(FALLING & set(reel.shot.task))
            window = views.random_window(reel.frames[0].shape, (3 * size, 4 * size), rng, 8)
            earlier, frame = (each[window] for each in reel.frames[first : first + 2])
            changes[is_wet], tasks[is_wet] = views.changes(frame, earlier, size, 2), reel.shot.task
        labels = [task_mask(task)[: len(WATCHED)] for task in tasks]
        return {"changes": np.array(changes), "label": np.array(labels)}

    def weight(self, task: Task) -> float:
        return 1e-9 if set(task) & set(WATCHED) else 1.0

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

    def forward(self, batch: Batch) -> Outcome:
        changes, labels = batch["changes"].flatten(0, 1), batch["label"].flatten(0, 1)
        logits = self.watcher(from_frames(changes.flatten(0, 1)).unflatten(0, changes.shape[:2]))
        loss = F.binary_cross_entropy_with_logits(logits, labels)
        exact = ((logits > 0) == labels.bool()).all(1).float().mean()
        return Outcome(loss, {"exact": exact, "bce": loss})
