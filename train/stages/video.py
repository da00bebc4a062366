"""The stage that trains the video restorer, on flights that run side by side.

Each step takes every flight one frame on and feeds back the last output, detached. So a step costs
no more than one on stills, and the restorer learns on the history that it will really have.
"""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import default_collate

from damenet.configs.training import TrainConfig
from damenet.core import views
from damenet.core.factors import FACTORS, SPATIAL_FACTORS
from damenet.core.frames import Floats
from damenet.core.planes import LUMA_PLANES, to_planes
from damenet.mdur.camera import h264_clip, to_frame
from damenet.mdur.clips import ClipWeather
from damenet.mdur.fields import smooth_field
from damenet.mdur.tasks import Task, task_mask
from damenet.train.data.batches import Batch, Sample
from damenet.train.data.flights import FlightBatches
from damenet.train.data.material import Material
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.video import moved
from damenet.train.models.tensors import from_frames
from damenet.train.stages.objective import Objective, Outcome

_SIZE_HW = (64, 64)
_FRAMES = 12
_FALLING, _SPATIAL = {"rain", "snow"}, set(SPATIAL_FACTORS)
_BLUR = FACTORS.index("blur")
_WEIGHTS = {
    "rain": 2.2,
    "snow": 2.8,
    "noise": 2.4,
    "blur": 0.45,
    "artifact": 0.7,
    "haze": 0.6,
    "over_exposure": 0.3,
}
_SWITCHED_OFF, _FALSE_ALARM, _CUT = 0.1, 0.08, 0.08
_RUSTLING = 0.25  # leaves in wind and twigs at many depths move finer than the flow can follow
_THING_WEIGHT = 1.0  # a person's pixel counts this many times more than the ground's
_DIMMING_WEIGHT = 2.5
_FLOOR = 6e-5


class VideoBatches(FlightBatches):
    size_shares = (0.005, 0.68, 0.2, 0.065, 0.05)

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        super().__init__(config, material, size, process)
        self._clips: dict[int, tuple[int, list[Sample]]] = {}

    def weight(self, task: Task) -> float:
        weight = math.prod(_WEIGHTS.get(factor, 1.0) for factor in task)
        return weight if set(task) & _SPATIAL else 0.02 * weight

    def __getitem__(self, step: int) -> Batch:
        samples = []
        for lane in range(self.size):
            number, index = divmod(step + lane, _FRAMES)  # the flights start in turn
            if self._clips.get(lane, (None,))[0] != number:
                rng = np.random.default_rng([self.config.seed, self.process, lane, number])
                self._clips[lane] = number, self._clip(number * self.size + lane, rng)
            fresh = np.array(index == 0 or step == 0)
            samples.append(self._clips[lane][1][index] | {"fresh": fresh})
        return default_collate(samples)

    def _clip(self, position: int, rng: Generator) -> list[Sample]:
        (task,) = self.draw_tasks(1, rng)
        wide_share, grid = self.config.data.wide_share, 8 if "artifact" in task else 2
        flight = self.flight(position, _SIZE_HW, _FRAMES, rng, grid)
        cut = int(rng.integers(2, _FRAMES)) if rng.random() < _CUT else 0
        if cut:  # one that the runtime misses, so the history is simply wrong
            after = self.flight(position, _SIZE_HW, _FRAMES - cut, rng, grid)
            flight.frames[cut:], flight.flows[cut:], flight.things[cut:] = after
        named, quantiser = _named(task, rng), 0
        if "artifact" in named & set(task) and rng.random() < wide_share:
            task, quantiser = task[:-1], int(rng.integers(33, 44))
        elif "artifact" not in task and named >= set(task) and rng.random() < 0.5 * wide_share:
            quantiser = int(rng.integers(17, 28))  # real weather arrives compressed
        conditions, removed = ClipWeather(task, _SIZE_HW, rng, wide_share), named & _SPATIAL
        # With no history, a flake cannot be told from a person, so it stays.
        pairs = [
            conditions.with_twin(x, index, removed - _FALLING if index in (0, cut) else removed)
            for index, x in enumerate(flight.frames)
        ]
        frames = [to_frame(seen) for seen, _ in pairs]
        frames = h264_clip(frames, quantiser) if quantiser else frames
        shared = {
            "mask": task_mask(named),
            "level": np.array([frames[0].mean() / 255 * np.exp(rng.normal(0, 0.25))], np.float32),
            "noise": _noise_strength(conditions, flight.frames[0], rng),
            "crops": self._blurred_crops(position, conditions, named, rng),
        }
        error_px, error_cells = np.exp(rng.uniform(np.log(0.02), np.log(0.6))), 3
        if not _FALLING & named and rng.random() < _RUSTLING:
            error_px, error_cells = rng.uniform(0.3, 1.0), 14
        return [
            shared
            | {
                "frame": frame,
                "twin": to_planes(to_frame(twin)),
                "flow": flow + _flow_error(flow.shape, error_px, error_cells, rng),
                "things": things,
            }
            for frame, (_, twin), flow, things in zip(
                frames, pairs, flight.flows, flight.things, strict=True
            )
        ]

    def _blurred_crops(
        self, position: int, conditions: ClipWeather, named: set[str], rng: Generator
    ) -> Floats:
        """What the perceiver would measure the blur on: more of the scene than a flight shows."""
        size = self.config.perceiver.crop_size
        if "blur" not in named:
            return np.zeros((6, size, size, 3), np.uint8)
        photo = self.pool.draw(position, rng)
        part = photo[views.random_window(photo.shape, (2 * size, 3 * size), rng, 8)]
        return views.crops(conditions(part, 0), size, 6)


def _named(task: Task, rng: Generator) -> set[str]:
    """The mask. What it leaves out must stay, and what it names wrongly must do no harm."""
    named, spatial = set(task), [factor for factor in task if factor in SPATIAL_FACTORS]
    if spatial and rng.random() < _SWITCHED_OFF:
        named.remove(rng.choice(spatial))
    if not named & _SPATIAL or rng.random() < _FALSE_ALARM:
        taken = set(task) | (_FALLING if _FALLING & set(task) - named else set())
        named.add(
            rng.choice([factor for factor in SPATIAL_FACTORS if factor not in taken] or ["haze"])
        )
    return named


def _noise_strength(conditions: ClipWeather, scene: Floats, rng: Generator) -> Floats:
    """As the perceiver would give it, which takes some fine texture for noise."""
    grey = np.full((32, 32, 3), 0.5, np.float32)
    sigma = conditions.effects["noise"](grey, 0).std() if "noise" in conditions.effects else 0.0
    texture = np.abs(scene - cv2.blur(scene, (3, 3))).mean()
    sigma = np.hypot(sigma, texture * rng.uniform(0, 2.2))
    return np.array([12 * sigma * np.exp(rng.normal(0, 0.12))], np.float32)


def _flow_error(shape: tuple[int, ...], size_px: float, cells: int, rng: Generator) -> Floats:
    size_px = rng.uniform(2, 8) if rng.random() < 0.04 else size_px
    return cv2.merge([smooth_field(shape, rng, cells) * float(size_px) for _ in range(2)])


def _planes(x: Tensor) -> Tensor:
    """`core.planes.to_planes`, for floats."""
    blue, green, red = x.split(1, 1)
    grey = 0.114 * blue + 0.587 * green + 0.299 * red
    chroma = F.avg_pool2d(torch.cat([0.713 * (red - grey), 0.564 * (blue - grey)], 1), 2)
    return torch.cat([F.pixel_unshuffle(grey, 2), chroma + 128 / 255], 1)


def _rounded(x: Tensor) -> Tensor:
    return (x.clamp(0, 1) * 255).round() / 255


class VideoObjective(Objective):
    name, part = "restorer", "video"
    batches = VideoBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.video_stage
        assert model.video
        self.settings, self.video = model.config.video_stage, model.video
        self.frozen = (model.restorer, model.perceiver.spectrum)  # a tuple is not trained
        # Not a buffer, which every process would be made to share.
        self.history = torch.zeros(2, self.settings.batch, 6, *(side // 2 for side in _SIZE_HW))

    def get_extra_state(self) -> Tensor:
        return self.history

    def set_extra_state(self, state: Tensor) -> None:
        self.history = state

    def forward(self, batch: Batch) -> Outcome:
        with torch.no_grad():
            planes = _rounded(_planes(self._sharpened(batch)).float())
            last_output, last_input = self.history.to(planes)
            earlier = moved(last_output, last_input, batch["flow"])
            fresh = batch["fresh"].view(-1, 1, 1, 1)
            output, seen = (
                _rounded(torch.where(fresh, planes[:, : x.shape[1]], x)) for x in earlier
            )
        restored = self.video(planes, output, seen, batch["mask"], batch["level"], batch["noise"])
        self.history = torch.stack([_rounded(restored.detach().float()), planes])

        twin = batch["twin"] / 255
        things = F.pixel_unshuffle(batch["things"][:, None], 2)
        things = torch.cat([things, things.amax(1, keepdim=True).expand(-1, 2, -1, -1)], 1)
        floor = _FLOOR * (batch["level"][:, 0] / 0.35).clamp(0.4, 1) ** 2

        def error_db(x: Tensor, weights: Tensor | float = 1.0) -> Tensor:
            squares = ((x - twin).square() * weights)[..., 1:-1, 1:-1]
            return 10 * (squares.mean((1, 2, 3)) + floor).log10().mean()

        # Losing a thing's contrast counts from the first level, which a square would forgive.
        darker, tinted = (twin - restored).split(LUMA_PLANES, 1)
        lost = torch.cat([darker.clamp(min=0), 2 * tinted.abs()], 1) * things
        dimmed = (lost.sum((1, 2, 3)) / (things[:, :LUMA_PLANES].sum((1, 2, 3)) + 15)).mean()
        loss = error_db(restored, 1 + _THING_WEIGHT * things) / 4 + _DIMMING_WEIGHT * dimmed
        figures = {"gain_db": error_db(planes) - error_db(restored.detach()), "things": dimmed}
        picture = torch.cat(
            [F.pixel_shuffle(x[:, :LUMA_PLANES], 2) for x in (planes, self.history[0], twin)], 3
        )
        return Outcome(loss, figures, picture)

    def _sharpened(self, batch: Batch) -> Tensor:
        frames, blurred = from_frames(batch["frame"]), batch["mask"][:, _BLUR] > 0
        restorer, spectrum = self.frozen
        if spectrum and blurred.any():
            crops = batch["crops"][blurred]
            measured = spectrum(from_frames(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]))
            sharp = restorer.sharpened(frames[blurred], measured, batch["mask"][blurred])
            frames[blurred] = sharp.clamp(0, 1).to(frames)
        return frames
