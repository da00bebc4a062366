"""The stage that trains the video restorer, on flights that run side by side.

Each step takes every flight one frame on and feeds back the last output, so the restorer learns on
the history that it will really have. The frame before is run again, and shares the blame. Judged a
frame at a time, the restorer would smooth away detail that later frames could have made out.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator, default_rng
from torch import Tensor
from torch.utils.data import default_collate

from damenet.core import views
from damenet.core.factors import FACTORS, FALLING, SPATIAL_FACTORS
from damenet.core.frames import Floats, Frame
from damenet.core.motion import CELL_PX, FLOW_STEP
from damenet.core.planes import LUMA_PLANES, to_planes
from damenet.mdur import grain
from damenet.mdur.camera import h264_clip, to_floats, to_frame
from damenet.mdur.clips import ClipWeather
from damenet.mdur.fields import crisped, smooth_field
from damenet.mdur.tasks import Task, task_mask
from damenet.train.data.batches import Batch, Sample
from damenet.train.data.flights import FlightBatches, filmed
from damenet.train.data.loading import in_workers
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.motion import moved, refined
from damenet.train.models.tensors import chroma, from_frames, luma
from damenet.train.stages.objective import Objective, Outcome, as_it_starts

_SIZE_HW = (64, 64)
_FRAMES = 12
_CROPS = 6
_SPATIAL = set(SPATIAL_FACTORS)
_BLUR = FACTORS.index("blur")
_WEIGHTS = {
    "rain": 2.6,
    "snow": 3.6,
    "noise": 4.0,
    "blur": 0.45,
    "artifact": 0.7,
    "haze": 0.6,
    "over_exposure": 0.3,
}
_SWITCHED_OFF, _FALSE_ALARM, _CUT = 0.1, 0.08, 0.08
_RUSTLING = 0.25  # leaves in wind and twigs at many depths move finer than the flow can follow
_REAL_SHARE, _COMPRESSED = 0.5, 0.2
_UNGAUGED = 0.05
_WIDER_FALLS = 1.4  # times `data.wide_share`: real rain and snow are little like the benchmark's
_REAL_WEIGHT = 2.5  # its twin's own grain is most of its error, which flattens the logarithm
_DECOY_WEIGHT = 1.0  # a person's pixel counts this many times more than the ground's
_DIMMING_WEIGHT = 3.0
_ANCHORED_DECOY_WEIGHT = 10.0
_FLOOR = 6e-5
_LATER_FRAMES = 2.0  # the next frame's error stands for that of this many


class VideoBatches(FlightBatches):
    size_shares = (0.005, 0.64, 0.26, 0.055, 0.04)

    def weight(self, task: Task) -> float:
        weight = math.prod(_WEIGHTS.get(factor, 1.0) for factor in task)
        weight *= 4 if task == ("low_light", "noise") else 1  # as every real night is
        return weight if set(task) & _SPATIAL else 0.02 * weight

    def loaded(self, steps: range, workers: int = 0, pinned: bool = False) -> Iterator[Batch]:
        """The flights start in turn, and each is made whole by one worker."""
        self.turns.count, lanes = max(1, workers), range(self.size)
        starts = range(steps.start + 1 - _FRAMES, steps.stop)
        order = [(start, lane) for start in starts for lane in lanes[-start % _FRAMES :: _FRAMES]]
        earlier = sum((steps.start + lane) // _FRAMES for lane in lanes)
        flights = in_workers(self._in_lane, list(enumerate(order, earlier)), workers)
        flying: dict[int, list[Sample]] = {}
        for step in starts:
            flying |= {lane: next(flights) for lane in lanes[-step % _FRAMES :: _FRAMES]}
            if step in steps:
                indices = {lane: (step + lane) % _FRAMES for lane in lanes}
                batch = default_collate([flying[lane][index] for lane, index in indices.items()])
                yield batch | {"fresh": torch.tensor([not (i and step) for i in indices.values()])}

    def _in_lane(self, key: tuple[int, tuple[int, int]]) -> list[Sample]:
        turn, (start, lane) = key
        self.turns.current, number = turn % self.turns.count, (start + lane) // _FRAMES
        rng = default_rng([self.config.seed, self.process, lane, number])
        is_real = self.speckled.items and rng.random() < _REAL_SHARE
        return (self._real_clip if is_real else self._clip)(number * self.size + lane, rng)

    def _real_clip(self, position: int, rng: Generator) -> list[Sample]:
        """The user's own grain, rain or snow. The twin is made of frames that are yet to come."""
        reel, perceiver = self.speckled.draw(position, rng), self.config.perceiver
        flight, weather, trusted = filmed(reel, _SIZE_HW, _FRAMES, rng)
        named = {*reel.shot.task, *["artifact"] * (rng.random() < _COMPRESSED)} - {"blur"}
        if FALLING & named:  # with no history, a flake stays
            trusted[0] = np.zeros_like(trusted[0])
        whole = reel.frames[rng.integers(_FRAMES)]
        shared = {
            "mask": task_mask(named),
            "level": np.array([whole.mean() / 255], np.float32),
            "noise": np.full(1, reel.shot.noise_strength, np.float32),
            "own": np.array(True),
            "crops": views.crops(whole, perceiver.crop_size, _CROPS),
        }
        return [
            shared
            | {
                "frame": to_frame(scene + weather[index]),
                "twin": to_planes(to_frame(scene)),
                "flow": flight.flows[index],
                "rustle": np.zeros_like(flight.flows[index]),
                "decoys": flight.decoys[index],
                "trusted": trusted[index],
            }
            for index, scene in enumerate(flight.frames)
        ]

    def _clip(self, position: int, rng: Generator) -> list[Sample]:
        (task,) = self.draw_tasks(1, rng)
        wide_share, grid = self.config.data.wide_share, 8 if "artifact" in task else 2
        named, quantiser = _named(task, rng), 0
        wide_share = min(1.0, wide_share * (_WIDER_FALLS if FALLING & set(task) else 1))
        flight = self.flight(position, _SIZE_HW, _FRAMES, rng, grid, named)
        cut = int(rng.integers(2, _FRAMES)) if rng.random() < _CUT else 0
        if cut:  # one that the runtime misses, so the history is simply wrong
            after = self.flight(position, _SIZE_HW, _FRAMES - cut, rng, grid, named)
            flight.frames[cut:], flight.flows[cut:], flight.decoys[cut:] = after
        if "artifact" in named & set(task) and rng.random() < wide_share:
            task, quantiser = task[:-1], int(rng.integers(33, 44))
        conditions, removed = ClipWeather(task, _SIZE_HW, rng, wide_share), named & _SPATIAL
        compressed = 0.65 if "noise" in conditions.wide else 0.5 * wide_share
        if not quantiser and "artifact" not in task and named >= set(task):
            # Real weather and real grain arrive compressed.
            quantiser = int(rng.integers(15, 29)) * (rng.random() < compressed)
        # With no history, a flake cannot be told from a person, so it stays.
        pairs = [
            conditions.with_twin(x, index, removed - FALLING if index in (0, cut) else removed)
            for index, x in enumerate(flight.frames)
        ]
        if FALLING & removed and "blur" not in task and rng.random() < wide_share / 2:
            seed = rng.integers(2**32)  # a camera's sharpening gives each flake a dark rim
            pairs = [
                (crisped(seen, default_rng(seed)), crisped(twin, default_rng(seed)))
                for seen, twin in pairs
            ]
        frames = [to_frame(seen) for seen, _ in pairs]
        frames = h264_clip(frames, quantiser) if quantiser else frames
        shared = {
            "mask": task_mask(named),
            "level": np.array([frames[0].mean() / 255 * np.exp(rng.normal(0, 0.25))], np.float32),
            "noise": self._noise_strength(conditions, flight.frames[-1], frames[-1], rng),
            "own": np.array(False),
            "crops": self._blurred_crops(position, conditions, named, rng),
            "trusted": np.ones(_SIZE_HW, np.uint8),
        }
        error_px = np.exp(rng.uniform(np.log(0.1), np.log(1.5)))
        rustle_px = rng.uniform(0.3, 1.5) * (not FALLING & named and rng.random() < _RUSTLING)
        return [
            shared
            | {
                "frame": frame,
                "twin": to_planes(to_frame(twin)),
                "flow": flow + _flow_error(flow.shape, error_px, rng),
                "rustle": _flow_error(flow.shape, rustle_px, rng, 14),
                "decoys": decoys,
            }
            for frame, (_, twin), flow, decoys in zip(
                frames, pairs, flight.flows, flight.decoys, strict=True
            )
        ]

    def _noise_strength(
        self, conditions: ClipWeather, scene: Floats, arrived: Frame, rng: Generator
    ) -> Floats:
        """As the perceiver would give it. From one frame, it confuses grain and fine texture."""
        strength = conditions.grain_in(to_floats(arrived), scene, _FRAMES - 1)
        if not self.config.perceiver.has_gauge or rng.random() < _UNGAUGED:
            texture = grain.strength(scene - cv2.blur(scene, (3, 3)))
            strength = np.hypot(strength * rng.uniform(0.5, 1.1), texture * rng.uniform(0, 1))
        return np.array([strength * np.exp(rng.normal(0, 0.15))], np.float32)

    def _blurred_crops(
        self, position: int, conditions: ClipWeather, named: set[str], rng: Generator
    ) -> Floats:
        """What the perceiver would measure the blur on: more of the scene than a flight shows."""
        size = self.config.perceiver.crop_size
        if "blur" not in named:
            return np.zeros((_CROPS, size, size, 3), np.uint8)
        photo = self.pool.draw(position, rng)
        part = photo[views.random_window(photo.shape, (2 * size, 3 * size), rng, 8)]
        return views.crops(conditions(part, 0), size, _CROPS)


def _named(task: Task, rng: Generator) -> set[str]:
    """The mask. What it leaves out must stay, and what it names wrongly must do no harm."""
    named, spatial = set(task), [factor for factor in task if factor in SPATIAL_FACTORS]
    if spatial and rng.random() < _SWITCHED_OFF:
        named.remove(rng.choice(spatial))
    if not named & _SPATIAL or rng.random() < _FALSE_ALARM:
        taken = set(task) | (FALLING if FALLING & set(task) - named else set())
        named.add(
            rng.choice([factor for factor in SPATIAL_FACTORS if factor not in taken] or ["haze"])
        )
    return named


def _flow_error(shape: tuple[int, ...], size_px: float, rng: Generator, cells: int = 3) -> Floats:
    size_px = rng.uniform(2, 8) if rng.random() < 0.025 else size_px
    return cv2.merge([smooth_field(shape, rng, cells) * float(size_px) for _ in range(2)])


def _planes(x: Tensor) -> Tensor:
    """`core.planes.to_planes`, for floats."""
    return torch.cat([F.pixel_unshuffle(luma(x), 2), F.avg_pool2d(chroma(x), 2) + 128 / 255], 1)


def _on_planes(x: Tensor) -> Tensor:
    """(B, H, W) to the planes' shape. Colour takes the largest of its four pixels."""
    fine = F.pixel_unshuffle(x[:, None], 2)
    return torch.cat([fine, fine.amax(1, keepdim=True).expand(-1, 2, -1, -1)], 1)


def _rounded(x: Tensor, gradient: float = 1.0) -> Tensor:
    """To whole levels. A gradient passes through, times this."""
    return (x.detach().clamp(0, 1) * 255).round() / 255 + gradient * (x - x.detach())


class VideoObjective(Objective):
    name, part = "restorer", "video"
    batches = VideoBatches

    def __init__(self, model: DameNet) -> None:
        super().__init__()
        assert model.config.video_stage
        assert model.video
        self.settings, self.video = model.config.video_stage, model.video
        self.frozen = (model.eval(),)  # a tuple is not trained
        is_trained = any(weight.any() for weight in self.video.head.parameters())
        self.anchor = model.config.anchor * is_trained
        self.start = as_it_starts(self.video) if self.anchor else None
        # Not a buffer, which every process would be made to share.
        self.history = torch.zeros(3, self.settings.batch, 6, *(side // 2 for side in _SIZE_HW))
        """What the last step was given: the earlier output, the planes and the earlier input."""

    def get_extra_state(self) -> Tensor:
        return self.history

    def set_extra_state(self, state: Tensor) -> None:
        self.history = state[[0, 1, -1]]  # format 3 held an output and its planes

    def forward(self, batch: Batch) -> Outcome:
        told = batch["mask"], batch["level"], batch["noise"]
        with torch.no_grad():
            planes = _rounded(_planes(self._sharpened(batch)).float())
        output, seen = self._earlier(planes, batch, told)
        given = planes, output, seen, *told
        restored = self.video(*given)
        self.history = torch.stack([output.detach(), planes, F.pad(seen, (0, 0, 0, 0, 0, 2))])

        twin, is_real = batch["twin"] / 255, batch["own"]
        trusted = 1 - _on_planes(1.0 - batch["trusted"])
        decoys = _on_planes(batch["decoys"]) * trusted
        floor = _FLOOR * (batch["level"][:, 0] / 0.35).clamp(0.4, 1) ** 2

        def error_db(x: Tensor, weights: Tensor | float = 1.0) -> Tensor:
            squares = ((x - twin).square() * weights * trusted)[..., 1:-1, 1:-1]
            return 10 * (squares.mean((1, 2, 3)) + floor).log10()

        # Losing a thing's contrast counts from the first level, which a square would forgive.
        darker, tinted = (twin - restored).split(LUMA_PLANES, 1)
        lost = torch.cat([darker.clamp(min=0), 2 * tinted.abs()], 1) * decoys
        dimmed = (lost.sum((1, 2, 3)) / (decoys[:, :LUMA_PLANES].sum((1, 2, 3)) + 15)).mean()
        errors_db = error_db(restored, 1 + _DECOY_WEIGHT * decoys)
        loss = (errors_db * torch.where(is_real, _REAL_WEIGHT, 1)).mean() / 4
        loss = loss + _DIMMING_WEIGHT * dimmed
        if self.start and (drawn := ~is_real).any():
            drift = (restored[drawn] - self.start(*(x[drawn] for x in given))).square()
            drift = (drift * (1 + _ANCHORED_DECOY_WEIGHT * decoys[drawn])).mean((1, 2, 3))
            loss = loss + self.anchor * (drift / floor[drawn]).log1p().sum() / len(drawn)
        gain_db = (error_db(planes) - error_db(restored.detach())).mean()
        figures = {"gain_db": gain_db, "decoys": dimmed}
        shown = planes, restored.detach().float().clamp(0, 1), twin
        picture = torch.cat([F.pixel_shuffle(x[:, :LUMA_PLANES], 2) for x in shown], 3)
        return Outcome(loss, figures, picture)

    def _earlier(self, planes: Tensor, batch: Batch, told: tuple[Tensor, ...]) -> list[Tensor]:
        """The last frame's output and input, moved into place. The output has a gradient."""
        before, last_input, seen = self.history.to(planes)
        last_output = self.video(last_input, before, seen[:, :LUMA_PLANES], *told).float()
        last_output = _rounded(last_output, _LATER_FRAMES)
        # The crops are too small for the pyramid, so a spoilt true flow stands in for it.
        rough = F.avg_pool2d(batch["flow"].permute(0, 3, 1, 2), CELL_PX // FLOW_STEP)
        with torch.no_grad(), torch.autocast(planes.device.type, enabled=False):
            flow = refined(rough, 255 * planes, 255 * last_output) + batch["rustle"]
        fresh = batch["fresh"].view(-1, 1, 1, 1)
        earlier = moved(last_output, last_input, flow)
        return [_rounded(torch.where(fresh, planes[:, : x.shape[1]], x)) for x in earlier]

    def _sharpened(self, batch: Batch) -> Tensor:
        frames, blurred = from_frames(batch["frame"]), batch["mask"][:, _BLUR] > 0
        restorer, spectrum = self.frozen[0].restorer, self.frozen[0].perceiver.spectrum
        if spectrum and blurred.any():
            crops = batch["crops"][blurred]
            measured = spectrum(from_frames(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]))
            sharp = restorer.sharpened(frames[blurred], measured, batch["mask"][blurred])
            frames[blurred] = sharp.clamp(0, 1).to(frames)
        return frames
