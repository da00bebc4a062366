"""Hold each hop, from PyTorch to the engine, to the FP32 ONNX masters."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from damenet.bundle.manifest import Network, Precision, SizeRule
from damenet.calibration.clips import degraded, played, swaying
from damenet.core.frames import Floats, Frame
from damenet.core.photos import Photo
from damenet.core.planes import Planes
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import MAX_PSNR_DB, psnr
from damenet.mdur.tasks import CLEAN, FACTORS, Task, task_mask, task_name
from damenet.runtime.backends.base import Backend, Resident, Tensors
from damenet.runtime.model import Model

_FRAME_HW = (384, 640)
_CLIP_FRAMES = 6
_CLIP_TASKS: dict[str, Task] = {
    "tone": ("haze",),
    "video": ("rain", "haze", "noise"),
    "photo": ("rain", "haze", "noise"),
}


@dataclass(frozen=True)
class Limits:
    psnr_db: float
    shift_levels: float
    score: float
    """A mask may differ only where the reference's score is this near its threshold."""


LIMITS: dict[Precision, Limits] = {
    "fp32": Limits(psnr_db=60, shift_levels=0.1, score=0.002),
    "fp16": Limits(psnr_db=50, shift_levels=0.5, score=0.02),
    "int8": Limits(psnr_db=35, shift_levels=1.5, score=0.2),
}
_TWIN_LIMITS = Limits(psnr_db=45, shift_levels=0.5, score=0.002)
"""OpenCV rounds between its steps, and places a moved pixel only to 1/32 of a pixel."""


@dataclass(frozen=True)
class Row:
    """The worst of one hop's frames of one factor, or of its clip in one tier."""

    hop: str
    factor: str
    frames: int = 0
    psnr_db: float = MAX_PSNR_DB
    largest_error_levels: int = 0
    colour_shift_levels: float = 0.0
    finite: bool = True
    same_masks: int = 0
    passed: bool = True
    tier: str = "photo"


@dataclass(frozen=True)
class Parity:
    rows: list[Row]
    format_version: int = 1


class _Answer(NamedTuple):
    frame: Frame
    scores: Floats


class _Checked(Backend):
    """Notes a non-finite output and hides it, so that the comparison can go on and report it."""

    def __init__(self, backend: Backend, size: SizeRule, every_graph: bool = True) -> None:
        self.backend, self.finite, self.on_gpu = backend, True, every_graph
        self.name, self.manifest, self.size = backend.name, backend.manifest, size
        self.flows: deque[Floats] = deque()
        self.leader = self
        """Whose flows move the history."""

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        return self._noted(self.backend.run(network, inputs))

    def run_resident(
        self, name: Network, inputs: Tensors, keep: Collection[str], fetch: Collection[str]
    ) -> tuple[Tensors, Mapping[str, Resident]]:
        if not self.on_gpu:  # OpenCV moves the history, so it must come back as arrays
            return super().run_resident(name, inputs, keep, fetch)
        outputs, kept = self.backend.run_resident(name, inputs, keep, fetch)
        return self._noted(outputs), kept

    def follow(self, planes: Planes, last_output: Planes) -> Floats:
        if self.leader is not self and self.leader.flows:
            return self.leader.flows.popleft()
        self.flows.append(super().follow(planes, last_output))
        return self.flows[-1]

    def _noted(self, outputs: Tensors) -> Tensors:
        self.finite &= all(np.isfinite(value).all() for value in outputs.values())
        return {name: np.nan_to_num(value) for name, value in outputs.items()}


def compare(
    reference: Backend, hops: Mapping[str, tuple[Backend, Precision]], photos: Sequence[Photo]
) -> list[Row]:
    """For each hop, a row for each factor in the photo tier, and one for a clip in each tier."""
    rows = []
    for hop, (backend, precision) in hops.items():
        # Padding reaches pooled features, so both sides pad alike.
        size, limits = (
            reference.size if reference.size.fixed_hw else backend.size,
            LIMITS[precision],
        )
        for task in (CLEAN, *((factor,) for factor in FACTORS)):
            pair = _Checked(reference, size), _Checked(backend, size)
            rows.append(_stills(Row(hop, task_name(task)), *pair, task, photos, limits))
        for tier in _tiers(reference):
            pair = _Checked(reference, size), _Checked(backend, size)
            rows.append(_clip(Row(hop, "clip", tier=tier), *pair, photos[0], limits))
        if "sharpen" in reference.manifest.graphs:
            pair = _Checked(reference, size), _Checked(backend, size)
            rows.append(_clip(Row(hop, "blur", tier="video"), *pair, photos[0], limits))
    return rows


def compare_twins(reference: Backend, photos: Sequence[Photo]) -> list[Row]:
    """A CPU does the work of the `tone` and `warp` graphs in OpenCV. Hold that to the graphs."""
    rows = []
    for tier in _tiers(reference)[:-1]:
        pair = _Checked(reference, reference.size), _Checked(reference, reference.size, False)
        rows.append(_clip(Row("OpenCV", "clip", tier=tier), *pair, photos[0], _TWIN_LIMITS))
    return rows


def _tiers(backend: Backend) -> list[str]:
    return [tier for tier in _CLIP_TASKS if tier == "photo" or tier in backend.manifest.graphs]


def _stills(
    row: Row, exact: _Checked, other: _Checked, task: Task, photos: Sequence[Photo], limits: Limits
) -> Row:
    """Each restorer gets the true mask and its own embedding."""
    models = Model(exact), Model(other)
    for photo in photos:
        frame = benchmark_frame(_centre(photo), task, photo.name)
        answers = []
        for model in models:
            perception = model.perceive(frame)
            restored = model.restore(frame, perception, task_mask(task), "photo")
            answers.append(_Answer(restored, perception.scores))
        row = _with_frame(row, answers[0], answers[1], models[0].thresholds, limits)
    return _if_finite(row, exact.finite and other.finite)


def _clip(row: Row, exact: _Checked, other: _Checked, photo: Photo, limits: Limits) -> Row:
    """Each side keeps its own history, so an error that builds up shows.

    Both move it by the reference's flow. No graph finds that, and one level's change in a picture
    can give another flow that is as good.
    """
    other.leader = exact
    task = ("blur",) if row.factor == "blur" else _CLIP_TASKS[row.tier]
    tier, count = row.tier, 2 if row.tier == "photo" else _CLIP_FRAMES
    clip = degraded(swaying(_centre(photo), count), task)
    thresholds = Model(exact).thresholds
    for results in zip(*(played(each, tier, clip, task) for each in (exact, other)), strict=True):
        wanted, got = (_Answer(r.frame, np.array(list(r.scores.values()))) for r in results)
        row = _with_frame(row, wanted, got, thresholds, limits)
    return _if_finite(row, exact.finite and other.finite)


def _with_frame(row: Row, wanted: _Answer, got: _Answer, thresholds: Floats, limits: Limits) -> Row:
    error = got.frame.astype(np.int16) - wanted.frame
    decibels, shift = psnr(got.frame, wanted.frame), float(np.abs(error.mean((0, 1))).max())
    flipped = (got.scores >= thresholds) != (wanted.scores >= thresholds)
    near = np.abs(got.scores - wanted.scores)[flipped] <= limits.score
    passed = decibels >= limits.psnr_db and shift <= limits.shift_levels and near.all()
    return replace(
        row,
        frames=row.frames + 1,
        psnr_db=min(row.psnr_db, decibels),
        largest_error_levels=max(row.largest_error_levels, int(np.abs(error).max())),
        colour_shift_levels=max(row.colour_shift_levels, shift),
        same_masks=row.same_masks + (not flipped.any()),
        passed=row.passed and bool(passed),
    )


def _if_finite(row: Row, finite: bool) -> Row:
    return replace(row, finite=finite, passed=row.passed and finite)


def table(rows: Sequence[Row]) -> str:
    lines = [f"{'against FP32':<14}{'tier':<7}{'factor':<15}PSNR dB  largest  shift  finite  masks"]
    lines += [
        f"{row.hop:<14}{row.tier:<7}{row.factor:<15}{row.psnr_db:7.1f}{row.largest_error_levels:9d}"
        f"{row.colour_shift_levels:7.2f}  {'yes' if row.finite else 'NO':<8}"
        f"{f'{row.same_masks}/{row.frames}':<7}{'ok' if row.passed else 'FAILED'}"
        for row in rows
    ]
    return "\n".join(lines)


def _centre(photo: Photo) -> Frame:
    whole = photo.read()
    top, left = (max(0, whole.shape[i] - _FRAME_HW[i]) // 16 * 8 for i in (0, 1))
    return whole[top : top + _FRAME_HW[0], left : left + _FRAME_HW[1]]
