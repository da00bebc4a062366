"""Stage I's batches: aligned views of one scene, and the user's own grain among them."""

import numpy as np
from numpy.random import Generator

from damenet.configs.training import TrainConfig
from damenet.core import views
from damenet.core.factors import FACTORS, FALLING, GLOBAL_FACTORS, SPATIAL_FACTORS
from damenet.core.frames import Frame
from damenet.mdur import scenery
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.decoys import lettering, outline
from damenet.mdur.degrade import STRENGTHS, Degraded, degrade
from damenet.mdur.fields import veil
from damenet.mdur.tasks import CLEAN, MIXES, Task, task_label
from damenet.train.data.batches import Batches, Sample
from damenet.train.data.flights import ReelPool
from damenet.train.data.material import Material
from damenet.train.data.scenes import cut_frame, punchy

_LIGHT_STRENGTHS = [STRENGTHS.index(name) for name in ("haze", "airlight", "gain", "gamma")]
_NOISE_STRENGTH = STRENGTHS.index("noise")
_REAL_SHARE = 0.9
_SUNLIT_SHARE = 0.06  # bright with deep shadows: easily mistaken for over-exposure
# Each of `data.camera_share`:
_UNPAIRED_SHARE, _OVERLAY_SHARE, _BLANK_SHARE, _SHADED_SHARE = 0.3, 0.5, 0.02, 0.3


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
        if data.camera_share and scenery.has_dark_ground(clean):
            return clean, "low_light"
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
            sample["strengths"][0, _NOISE_STRENGTH] = reel.shot.noise_strength
        return sample
