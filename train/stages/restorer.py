"""Stage II, which trains the photo restorer behind the frozen perceiver."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from damenet.configs.training import TrainConfig
from damenet.core import views
from damenet.core.factors import FACTORS, FALLING, GLOBAL_FACTORS, SPATIAL_FACTORS
from damenet.core.frames import Floats, Frame
from damenet.mdur import scenery
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.decoys import small_things, unlike_weather
from damenet.mdur.degrade import as_it_arrives, degrade, plan, with_twin
from damenet.mdur.fields import veil
from damenet.mdur.tasks import CLEAN, Task, task_mask
from damenet.train import losses
from damenet.train.data.batches import Batch, Batches, Sample
from damenet.train.models.base import apply_tone, low_pass
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import RADIUS, inside_border
from damenet.train.models.tensors import from_frames
from damenet.train.models.tokens import Condition
from damenet.train.stages.objective import Objective, Outcome, perceive

_DECOY_SHARE, _DECOY_WEIGHT = 0.7, 0.2


def is_bordered(config: TrainConfig) -> bool:
    """Whether the restorer's crops bring a border for the frame filter to read."""
    return bool(config.restorer.frame_filter) and "no_dual_branch" not in config.ablations


class _Example(NamedTuple):
    degraded: Frame
    target: Frame
    task: Task | None
    decoys: Floats | None = None
    """Their opacity. Only a target that keeps the input's light has them."""


class RestorerBatches(Batches):
    """Small crops to restore, with the views that the perceiver takes of the whole frame."""

    size_shares = (0.02, 0.4, 0.27, 0.15, 0.16)

    @property
    def side(self) -> int:
        return self.config.stage2.crop_size + (2 * RADIUS if is_bordered(self.config) else 0)

    def __getitem__(self, step: int) -> Batch:
        """Each scene's crops follow one another, along the first axis."""
        batch = super().__getitem__(step)
        keys = ("degraded", "clean", "decoys", "window")
        return batch | {key: batch[key].flatten(0, 1) for key in keys}

    def weight(self, task: Task) -> float:
        data = self.config.data
        nights = 1 + 6 * data.camera_share * (task == ("low_light", "noise"))
        return nights * math.prod(data.emphasis.get(factor, 1.0) for factor in task)

    def sample(self, position: int, rng: Generator) -> Sample:
        perceiver, count = self.config.perceiver, self.config.stage2.crops
        degraded, clean, task, decoys = self._example(position, rng)
        lit = decoys is not None
        decoys = np.zeros(clean.shape[:2], np.float32) if decoys is None else decoys
        cuts = [
            views.random_window(clean.shape, (self.side, self.side), rng, 8) for _ in range(count)
        ]
        corners = np.array(
            [[down.start, across.start, down.stop, across.stop] for down, across in cuts]
        )
        predict = task is not None and rng.random() < self.config.stage2.predicted_masks
        return {
            "degraded": np.array([degraded[cut] for cut in cuts]),
            "clean": np.array([clean[cut] for cut in cuts]),
            "decoys": np.array([decoys[cut] for cut in cuts]),
            "window": (corners / (2 * clean.shape[:2])).astype(np.float32),
            "crops": views.crops(degraded, perceiver.crop_size, self.config.stage2.perceiver_crops),
            "thumbnail": views.thumbnail(degraded, perceiver.thumbnail_size),
            "clean_thumbnail": views.thumbnail(clean, perceiver.thumbnail_size),
            "mask": task_mask(task or CLEAN),
            "predict": np.array(task is None or (predict and not lit)),
            "overload": self._overload(task, rng),
            "lit": np.array(lit),
        }

    def _example(self, position: int, rng: Generator) -> _Example:
        pairs, data = self.material.pairs, self.config.data
        if pairs and (not self.material.photos or rng.random() < data.pair_share):
            pair = pairs[int(rng.integers(len(pairs)))]
            degraded, clean = (self._big_enough(frame) for frame in pair.read())
            return _Example(degraded, clean, pair.task)
        clean = self._big_enough(self.clean_frame(position, rng))
        (task,) = self.draw_tasks(1, rng)
        if self.config.restorer.has_table and self.config.stage2.hold_base:
            # Without them, a small figure's colour would be smoothed away as noise.
            drawn = unlike_weather if FALLING & set(task) else small_things
            opacity, colour = drawn(clean.shape[:2], rng)
            opacity = opacity * (rng.random() < _DECOY_SHARE)
            scene = veil(to_floats(clean), opacity, colour)
            return _Example(*self._with_twin(scene, task, rng), opacity)
        return _Example(degrade(clean, task, rng, data.wide_share).frame, clean, task)

    def _with_twin(self, clean: Floats, task: Task, rng: Generator) -> tuple[Frame, Frame, Task]:
        """The twin keeps the global factors, and now and then one that the mask leaves out.

        The light is the curve's business. Trained against the clean picture, the backbone would
        undo the curve's bounds.
        """
        wide_share = self.config.data.wide_share
        removed = [factor for factor in task if factor in SPATIAL_FACTORS]
        is_whole = bool(removed) and rng.random() >= self.config.stage2.kept_share
        if removed and not is_whole:
            removed.pop(rng.integers(len(removed)))
        drawn, lit = task, [factor for factor in task if factor in GLOBAL_FACTORS]
        if lit == ["low_light"] and rng.random() < self.config.data.camera_share:
            clean = scenery.drawn(clean, "low_light", rng)[0]
            drawn = tuple(factor for factor in task if factor in SPATIAL_FACTORS)
        steps = [(step.factor, step.__call__) for step in plan(drawn, rng, wide_share)]
        seen, twin = with_twin(clean, steps, removed)
        frame = as_it_arrives(to_frame(seen), task, rng, wide_share * is_whole)
        named = {*removed, *lit}
        if rng.random() < self.config.stage2.predicted_masks / 2:  # a false alarm
            named |= {rng.choice(FACTORS)} - set(task)
        return frame, to_frame(twin), tuple(factor for factor in FACTORS if factor in named)

    def _big_enough(self, frame: Frame) -> Frame:
        below, right = (max(0, self.side - side) for side in frame.shape[:2])
        return cv2.copyMakeBorder(frame, 0, below, 0, right, cv2.BORDER_REFLECT)

    def _overload(self, task: Task | None, rng: Generator) -> Floats:
        """(8,): the false global bit that a rain-only or snow-only sample sometimes gets."""
        chance = (
            0 if "no_mask_overload" in self.config.ablations else self.config.stage2.mask_overload
        )
        drawn, factor = rng.random(), GLOBAL_FACTORS[rng.integers(len(GLOBAL_FACTORS))]
        return task_mask([factor] if task in (("rain",), ("snow",)) and drawn < chance else [])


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
            "decoys": _DECOY_WEIGHT,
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
        if tone is not None and batch["lit"].any():
            each = len(clean) // len(tone)
            lit = apply_tone(clean, tone.repeat_interleave(each, 0), batch["window"]).clamp(0, 1)
            clean = torch.where(batch["lit"].repeat_interleave(each).view(-1, 1, 1, 1), lit, clean)
        decoys = batch["decoys"][:, None]
        if self.bordered:
            degraded, clean, decoys = map(inside_border, (degraded, clean, decoys))
        terms = {
            "pixel": self.pixel_loss(restored, clean),
            "frequency": losses.frequency_loss(restored, clean),
        }
        if decoys.any():  # their grain averages out here, and a loss of contrast does not
            lost = F.avg_pool2d((restored - clean) * decoys, 4).abs()
            terms["decoys"] = lost.mean() / (decoys.mean() + 1e-3)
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
        percept = perceive(self.frozen[0], batch["crops"], thumbnail)
        mask = torch.where(
            batch["predict"][:, None], (percept.scores >= 0.5).float(), batch["mask"]
        )
        overload = batch["overload"]
        mask, scores = mask.maximum(overload), percept.scores.maximum(overload)
        return Condition(mask, scores, percept.embedding, percept.spectrum)
