"""The stage that trains the tone curve alone. Its batches, a thumbnail's size, cost very little."""

import math
from functools import cache

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from damenet.configs.training import TrainConfig
from damenet.core import views
from damenet.core.factors import FACTORS, GLOBAL_FACTORS, SPATIAL_FACTORS
from damenet.core.frames import Floats, Frame
from damenet.mdur import scenery, terrain
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.degrade import Step, plan
from damenet.mdur.fields import smooth_field
from damenet.mdur.tasks import Task, task_mask
from damenet.train import losses
from damenet.train.data.batches import Batch, Batches, PhotoPool, Sample, mask_with_errors
from damenet.train.data.material import Material
from damenet.train.data.scenes import graded
from damenet.train.models.base import apply_tone
from damenet.train.models.damenet import DameNet
from damenet.train.models.tensors import from_frames, luma, spatial_mean
from damenet.train.models.tokens import Condition
from damenet.train.stages.objective import Objective, Outcome

_TONE_FLOOR = 3e-4  # about the squared error that the spatial factors leave
_FALSE_ALARMS, _LOOKALIKES = 0.2, 0.45
_FROM_A_CAMERA = {"haze": 1.3, "low_light": 1.3, "over_exposure": 0.4}  # of `data.camera_share`
_MISTY_NIGHTS = 0.3  # a camera's raised black passes for haze, so the perceiver names both
_CAST_WEIGHT = 30.0  # times `data.camera_share`: lifting a blue dusk must not make it bluer
_FREE_CAST = 0.03
_LOOK_WEIGHT, _LOOK_FLOOR = 1.0, 1e-3  # that weight too is times `data.camera_share`
_LOW_LIGHT = FACTORS.index("low_light")
_SHUFFLES = 16
_USES, _STEPS_APART = 4, 40


class ThumbnailPool(PhotoPool):
    size, uses = 400, 64

    def shrunk(self, photo: Frame) -> Frame:
        return views.thumbnail(photo, 320)


class OverviewBatches(Batches):
    """A thumbnail under every factor of a task, its twin under the global ones, and the scene."""

    size_shares = (0.02, 0.32, 0.33, 0.18, 0.15)
    pool_kind = ThumbnailPool

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        super().__init__(config, material, size, process)
        self._made: dict[int, Sample] = {}

    def __getitem__(self, step: int) -> Batch:
        """A sample costs more to make than to learn from, so it comes back in later steps."""
        fresh = math.ceil(self.size / _USES)
        first, samples = step * fresh, []
        for lane in range(self.size):
            use, place = divmod(lane, fresh)
            sample = self._kept(first + use * _STEPS_APART * fresh + place)
            if use % 2:
                sample = {k: v[:, ::-1].copy() if v.ndim == 3 else v for k, v in sample.items()}
            samples.append(sample | {k: sample[k][1::3, 1::3].copy() for k in ("twin", "clean")})
        self._made = {position: each for position, each in self._made.items() if position >= first}
        return default_collate(samples)

    def _kept(self, position: int) -> Sample:
        if position not in self._made:
            rng = np.random.default_rng([self.config.seed, self.process, position])
            self._made[position] = self.sample(position, rng)
        return self._made[position]

    def weight(self, task: Task) -> float:
        lit = sum(factor in GLOBAL_FACTORS for factor in task)
        return (1e-3, 1.0, 2.0)[lit] * (1.5 if "haze" in task else 1.0)

    def sample(self, position: int, rng: Generator) -> Sample:
        data = self.config.data
        (task,) = self.draw_tasks(1, rng)
        count = 3 if "blur" in task else 1
        is_false = bool(data.camera_share) and rng.random() < _FALSE_ALARMS
        if is_false:  # the curve must stay the identity
            task = tuple(factor for factor in task if factor in SPATIAL_FACTORS)
        mask = mask_with_errors(task, GLOBAL_FACTORS, rng)
        lit = [factor for factor in task if factor in GLOBAL_FACTORS]
        if len(lit) == 1 and rng.random() < data.camera_share * _FROM_A_CAMERA[lit[0]]:
            is_misty = lit == ["low_light"] and rng.random() < _MISTY_NIGHTS
            mask = task_mask([*task, *["haze"] * is_misty])
            scene, wanted = self._from_a_camera(position, lit[0], rng)
            seen, task = [scene], tuple(factor for factor in task if factor in SPATIAL_FACTORS)
        else:
            photo = self.scene(position, rng)
            seen = [to_floats(x) for x in self._neighbours(photo, count, rng, data.vary_scenes)]
            wanted = seen[0]
            if is_false and rng.random() < _LOOKALIKES:
                seen[0], wanted = self._lookalike(wanted, mask, rng)
                del seen[1:]
            elif is_false and mask[_LOW_LIGHT] and scenery.has_dark_ground(to_frame(wanted)):
                wanted = scenery.lifted(wanted)
        twin = seen[0]
        for step in plan(task, rng, data.wide_share):
            if step.factor not in GLOBAL_FACTORS:
                seen = _as_picked(step, seen, rng)
                continue
            alike = twin is seen[0]
            seen = [step(x) for x in seen]
            twin = seen[0] if alike else step(twin)
            if data.camera_share and not mask[FACTORS.index(step.factor)]:
                wanted = step(wanted)  # what is switched off stays
        pictures = [to_frame(x) for x in (seen[0], twin, wanted)]
        if rng.random() < 0.2 * data.camera_share:  # an overlay, as its pixels are picked
            under = rng.random(twin.shape[:2]) / rng.uniform(0.003, 0.06)
            under[smooth_field(twin.shape, rng) < rng.uniform(-1, 0)] = np.inf
            pictures[0][under < rng.choice([1, 2])] = 0  # its outline
            pictures[0][under < 1] = 255
        thumbnail, twin, wanted = pictures
        return {"thumbnail": thumbnail, "twin": twin, "clean": wanted, "mask": mask}

    def _from_a_camera(self, position: int, factor: str, rng: Generator) -> tuple[Floats, Floats]:
        """Real fog or night, or light made as a camera would give it, and the picture wanted."""
        real = factor in self.unpaired and rng.random() < (0.2 if factor == "haze" else 0.35)
        photo = (self.unpaired[factor] if real else self.pool).draw(position, rng)
        frame = self._neighbours(photo, 1, rng, False)[0]
        x = to_floats(frame)
        if not (real or (factor == "low_light" and scenery.has_dark_ground(frame))):
            return scenery.drawn(x, factor, rng)
        x = x if factor == "haze" else scenery.darker(x, rng)
        return x, (scenery.unveiled if factor == "haze" else scenery.lifted)(x)

    def _lookalike(self, x: Floats, mask: Floats, rng: Generator) -> tuple[Floats, Floats]:
        """A scene for which the perceiver may really name this mask, and the picture wanted.

        A wide road passes for haze. So does a dusk's pale distance, but its ground wants lifting.
        """
        kind = rng.random() if mask[FACTORS.index("haze")] else 1.0
        if kind < 0.35:
            return scenery.dusk(x, rng)
        if kind < 0.85:
            x = terrain.paved(x.repeat(3, 0).repeat(3, 1), rng)[::3, ::3].copy()
        else:
            x = scenery.shaded(x, rng)
        return x, x

    def _neighbours(self, photo: Frame, count: int, rng: Generator, vary: bool) -> list[Frame]:
        """Thumbnails of one window of a photo, each picked a few pixels from the last."""
        if vary and rng.random() < 0.3:
            photo = cv2.rotate(photo, int(rng.integers(3)))
        side = min(photo.shape[:2]) - count
        height, width = side * rng.uniform(0.4, 1) ** rng.uniform(0.6, 1, 2)
        rows, columns = views.random_window((side, side), (int(height), int(width)), rng)
        size = self.config.perceiver.thumbnail_size
        picked = np.vstack(
            [views.thumbnail(photo[i // 2 :, i % 2 :][rows, columns], size) for i in range(count)]
        )
        if rng.random() < 0.5:
            picked = cv2.flip(picked, 1)
        return np.split(graded(picked, rng) if vary else picked, count)


def _as_picked(step: Step, neighbours: list[Floats], rng: Generator) -> list[Floats]:
    """What a spatial factor does to pixels that were picked far apart from a whole frame."""
    if step.factor == "blur":
        return [np.mean(neighbours, 0)]
    if step.factor == "artifact":
        (x,) = neighbours  # enlarged, so that a block covers few of the picked pixels
        return [step(cv2.resize(x, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST))[::2, ::2]]
    return [_shuffled(step, x, rng) for x in neighbours]


def _shuffled(step: Step, x: Floats, rng: Generator) -> Floats:
    """The step on shuffled pixels, so that a streak or a flake covers no two neighbours."""
    there, back = _shuffle(len(x), int(rng.integers(_SHUFFLES)))
    shuffled = step(cv2.remap(x, there, np.empty(0), cv2.INTER_NEAREST))
    return cv2.remap(shuffled, back, np.empty(0), cv2.INTER_NEAREST)


@cache
def _shuffle(size: int, seed: int) -> list[NDArray[np.int16]]:
    """A map for `cv2.remap` that shuffles a square's pixels, and the one that undoes it."""
    order = np.random.default_rng(seed).permutation(size * size)
    orders = (each.reshape(size, size) for each in (order, order.argsort()))
    return [np.dstack([each % size, each // size]).astype(np.int16) for each in orders]


class ToneObjective(Objective):
    """The curve is judged on the twin, so that it does not darken a frame to make up for rain."""

    name, part = "restorer", "tone"
    batches = OverviewBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.tone_stage
        assert model.restorer.tone
        self.settings, self.tone = model.config.tone_stage, model.restorer.tone
        self.camera_share = model.config.data.camera_share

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
        allowed = _cast(twin).maximum(_cast(clean)) + _FREE_CAST
        cast = (_cast(corrected) - allowed).clamp(min=0).mean()
        look_db = losses.gain_db(_look(twin), _look(corrected), _look(clean), _LOOK_FLOOR)
        loss = -gain_db / 4 + self.camera_share * (_CAST_WEIGHT * cast - _LOOK_WEIGHT * look_db / 4)
        return Outcome(loss, {"gain_db": gain_db, "look_db": look_db, "cast": cast}, picture)


def _look(x: Tensor) -> Tensor:
    """Contrast and colour at one exposure, since the doubt about that drowns them out."""
    grey = luma(x)
    level = spatial_mean(grey).clamp(min=0.02)[..., None, None]
    return torch.cat([2 * grey, 2 * (x - grey)], 1) * (0.4 / level)


def _cast(x: Tensor) -> Tensor:
    """(B,): how far the picture's mean colour is from grey."""
    colour = spatial_mean(x)
    return (colour - colour.mean(1, keepdim=True)).norm(dim=1)
