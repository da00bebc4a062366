"""Pick calibration frames that cover all eight factors and clean, whatever the footage holds."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from damenet.calibration.clips import Clip, degraded, swaying
from damenet.core.frames import Frame
from damenet.core.photos import find_photos
from damenet.core.views import random_window
from damenet.mdur.degrade import degrade
from damenet.mdur.tasks import CLEAN, FACTORS, GLOBAL_FACTORS, TASKS, Task
from damenet.runtime.model import Model

log = logging.getLogger(__name__)

FRAME_HW = (288, 416)
_SCENES = 48
_PER_TASK = 3
_NATURAL_PER_FACTOR = 4
_CLIP_FRAMES = 8
_LAMPS, _LAMP_PX = 6, 5
_CLIP_TASKS: tuple[Task, ...] = (
    ("noise",),
    ("rain",),
    ("snow",),
    ("blur",),
    ("artifact",),
    ("low_light", "noise"),
    ("rain", "haze", "noise"),
    ("snow", "haze", "artifact"),
)


@dataclass(frozen=True)
class Sample:
    frame: Frame
    clean: Frame
    task: Task


@dataclass(frozen=True)
class CalibrationSet:
    labelled: list[Sample]
    """Every task, applied to the footage's clean scenes. Losses and thresholds come from these."""
    natural: list[Frame]
    """Frames that the footage itself has degraded. They widen the ranges."""
    clips: list[Clip] = field(default_factory=list)
    """For a model with a video tier: flights over the clean scenes, in each spatial factor."""


def pick_frames(source: Path, model: Model) -> CalibrationSet:
    photos = find_photos(source)
    rng = np.random.default_rng(0)
    chosen = np.unique(np.linspace(0, len(photos) - 1, _SCENES).round().astype(int))
    clean, restored, natural = [], [], []
    found: Counter[str] = Counter()
    for index in tqdm(chosen, "reading frames", leave=False, disable=None):
        whole = photos[index].read()
        perception = model.perceive(whole)
        mask = model.mask(perception.scores)
        active = [factor for factor, bit in zip(FACTORS, mask, strict=True) if bit]
        # A native-size part on the compression grid: resizing would erase noise and blocking.
        frame = whole[random_window(whole.shape, FRAME_HW, rng, 8)].copy()
        if not active:
            clean.append(frame)
        elif min(found[factor] for factor in active) < _NATURAL_PER_FACTOR:
            natural.append(frame)
            restored.append(model.restore(frame, model.perceive(frame), mask))
        found.update(active or ["clean"])
    log.info("calibration frames: %s", ", ".join(f"{n} {name}" for name, n in found.most_common()))
    # Footage that is degraded throughout has no clean scene: its restored frames stand in.
    scenes = clean or restored
    tasks = [*TASKS * _PER_TASK, *[CLEAN] * min(len(scenes), 24)]
    labelled = []
    for index, task in enumerate(tasks):
        scene = scenes[(index + index // len(TASKS)) % len(scenes)]
        labelled.append(Sample(degrade(scene, task, rng).frame, scene, task))
    clips = []
    for index, task in enumerate(_CLIP_TASKS if "video" in model.tiers else ()):
        flight = swaying(scenes[index * len(scenes) // len(_CLIP_TASKS)], _CLIP_FRAMES)
        clips.append(Clip(degraded(flight, task), flight[-1], task))
    if clips:
        clips += [_grainy(scenes[-1], 1.5, rng), _grainy(_at_night(scenes[0], rng), 3, rng)]
    return CalibrationSet(labelled, natural, clips)


def _grainy(scene: Frame, levels: float, rng: np.random.Generator) -> Clip:
    """The video network magnifies faint grain, and a night. Its ranges must hold that too."""
    flight = swaying(scene, _CLIP_FRAMES)
    frames = np.array(flight) + rng.normal(0, levels, (len(flight), *scene.shape))
    return Clip(list(frames.round().clip(0, 255).astype(np.uint8)), flight[-1], ("noise",))


def _at_night(scene: Frame, rng: np.random.Generator) -> Frame:
    night = scene // 8
    for row, column in rng.integers(scene.shape[:2], size=(_LAMPS, 2)):
        night[row : row + _LAMP_PX, column : column + _LAMP_PX] = 255
    return night


def probes() -> list[Sample]:
    """A grey ramp, night frames and a clipped sky, where rounding shows most as bias or bands."""
    ramp = np.linspace(0, 255, FRAME_HW[1])[None, :, None] + np.zeros((FRAME_HW[0], 1, 3))
    night = ramp * (16 / 255) + np.random.default_rng(0).uniform(0, 4, ramp.shape)
    ramp_bgr, night_bgr = (each.round().astype(np.uint8) for each in (ramp, night))
    ramps = [
        Sample(ramp_bgr, ramp_bgr, (factor,)) for factor in ("noise", "artifact", *GLOBAL_FACTORS)
    ]
    glare_bgr = night_bgr * np.uint8(11)
    glare_bgr[: 2 * FRAME_HW[0] // 3] = 255
    glare = Sample(glare_bgr, glare_bgr // 2, ("over_exposure",))
    # A camera's own denoiser leaves a night smooth, and there every pixel rounds the same way.
    smooth_bgr = (ramp * (18 / 255)).round().astype(np.uint8)
    nights = [
        Sample(night_bgr, ramp_bgr, ("low_light",)),
        Sample(smooth_bgr, ramp_bgr, ("low_light", "noise")),
    ]
    return [*ramps, *nights, glare]
