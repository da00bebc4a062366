"""Stage I, which trains the perceiver on aligned views."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from damenet.core import views
from damenet.core.factors import FACTORS, GLOBAL_FACTORS, SPATIAL_FACTORS
from damenet.core.frames import Frame
from damenet.mdur import scenery
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.decoys import lettering, outline
from damenet.mdur.degrade import STRENGTHS, Degraded, degrade
from damenet.mdur.fields import veil
from damenet.mdur.tasks import CLEAN, MIXES, Task, task_label
from damenet.train import losses
from damenet.train.data.batches import Batch, Batches, Sample
from damenet.train.data.scenes import cut_frame, punchy
from damenet.train.models.damenet import DameNet
from damenet.train.models.fdpm import FDPM, Percept
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome, perceive

_LIGHT_STRENGTHS = [STRENGTHS.index(name) for name in ("haze", "airlight", "gain", "gamma")]
_GLOBAL = [FACTORS.index(factor) for factor in GLOBAL_FACTORS]
_HAZE, _NOISE_STRENGTH = FACTORS.index("haze"), STRENGTHS.index("noise")
_NOISE_WEIGHT = 4.0  # the video restorer smooths by this strength, and twigs must not raise it
_SUNLIT_SHARE = 0.06  # bright with deep shadows: easily mistaken for over-exposure
_DARK_GROUND = 40  # levels, in the brightest channel
# Each of `data.camera_share`:
_UNPAIRED_SHARE, _OVERLAY_SHARE, _BLANK_SHARE, _SHADED_SHARE = 0.3, 0.5, 0.02, 0.3
_PLAIN_NOISE = 0.3  # by day, fainter grain is also what a clean photo has, so a miss costs less
_NIGHT_LIFT = 4.0  # grain that is missed in a night is shown about this many times as strong
_NOISE, _LOW_LIGHT = FACTORS.index("noise"), FACTORS.index("low_light")


class PerceiverBatches(Batches):
    """Aligned views: one scene and one set of windows under several tasks."""

    size_shares = (0.14, 0.3, 0.24, 0.17, 0.15)

    def weight(self, task: Task) -> float:
        """Other factors hide haze, a miss of which costs most. A real night is seldom clean."""
        extra = 2.5 * ("haze" in task) + 6 * (task == ("low_light", "noise"))
        return 1 + self.config.data.camera_share * extra

    def sample(self, position: int, rng: Generator) -> Sample:
        perceiver, stage = self.config.perceiver, self.config.stage1
        clean, real = self._scene(position, rng)
        size_hw = (perceiver.crop_size, perceiver.crop_size)
        windows = [
            views.random_window(clean.shape, size_hw, rng, 8) for _ in range(stage.crop_count)
        ]
        tasks = self.draw_tasks(stage.views, rng)
        if real:
            tasks = [self._with(real, task) for task in tasks]
        degraded = [self._view(clean, task, real, rng) for task in tasks]
        frames = [view.frame for view in degraded]
        if self._chance(_BLANK_SHARE, rng):  # a screen with no picture has nothing to restore
            colours = rng.integers(0, 256, (len(tasks), 3)) * rng.integers(0, 2, (len(tasks), 1))
            frames = [np.full_like(clean, colour) for colour in colours]
            tasks = [CLEAN] * len(tasks)
        if self._chance(_OVERLAY_SHARE, rng):
            text = lettering(clean.shape[:2], rng, int(rng.integers(1, 12)))
            for layer in [outline(text, rng), text] if rng.random() < 0.6 else [text]:
                frames = [to_frame(veil(to_floats(frame), *layer)) for frame in frames]
        return {
            "crops": np.array([[frame[window] for window in windows] for frame in frames]),
            "thumbnail": np.array([views.thumbnail(f, perceiver.thumbnail_size) for f in frames]),
            "label": np.array([task_label(task) for task in tasks]),
            "mix": np.array([MIXES.index(task) for task in tasks]),
            "strengths": np.array([view.strengths for view in degraded]),
        }

    def _chance(self, share: float, rng: Generator) -> bool:
        share *= self.config.data.camera_share
        return share > 0 and rng.random() < share

    def _scene(self, position: int, rng: Generator) -> tuple[Frame, str | None]:
        """A frame, and the factor that it really has, if it is one of the unpaired photos."""
        data = self.config.data
        if self.unpaired and self._chance(_UNPAIRED_SHARE, rng):
            factor = list(self.unpaired)[rng.integers(len(self.unpaired))]
            photo = self.unpaired[factor].draw(position // 8, rng)
            return cut_frame(photo, data.frame_hw, rng, data.vary_scenes, 1.0, False), factor
        clean = self.clean_frame(position, rng)
        if data.camera_share and np.median(clean[len(clean) // 2 :: 4, ::4].max(2)) < _DARK_GROUND:
            return clean, "low_light"  # a sunset is a fine photo, and a pilot sees nothing in it
        if data.vary_scenes and rng.random() < _SUNLIT_SHARE:
            clean = punchy(clean, rng.uniform(1, 3.5), rng)
        elif self._chance(_SHADED_SHARE, rng):
            clean = to_frame(scenery.shaded(to_floats(clean), rng))
        return clean, None

    def _with(self, real: str, task: Task) -> Task:
        joined = tuple(f for f in FACTORS if f == real or (f in task and f in SPATIAL_FACTORS))
        return joined if joined in self.tasks else (real,)

    def _view(self, scene: Frame, task: Task, real: str | None, rng: Generator) -> Degraded:
        lit = [factor for factor in task if factor in GLOBAL_FACTORS]
        has_own_grain = real == "low_light" and "noise" not in task
        if real == "low_light":
            scene = to_frame(scenery.darker(to_floats(scene), rng))
        elif not real and len(lit) == 1 and self._chance(1.0, rng):
            scene, real = to_frame(scenery.drawn(to_floats(scene), lit[0], rng)[0]), lit[0]
        view = degrade(scene, tuple(f for f in task if f != real), rng, self.config.data.wide_share)
        if real:
            view.strengths[_LIGHT_STRENGTHS] = np.nan
        if has_own_grain:  # or it may have none
            view.strengths[_NOISE_STRENGTH] = np.nan
        return view


def percept_of(perceiver: FDPM, batch: Batch) -> Percept:
    """Of every scene's views in turn."""
    thumbnail = from_frames(batch["thumbnail"].flatten(0, 1))
    return perceive(perceiver, batch["crops"].flatten(0, 1), thumbnail)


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
        return self.scored(percept_of(self.perceiver, batch), batch)

    def scored(self, percept: Percept, batch: Batch, own: Tensor | float = 0.0) -> Outcome:
        """`own` is 1 for views of the user's own grain, which must be named however faint it is."""
        labels = batch["label"].flatten(0, 1)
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
