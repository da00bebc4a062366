"""Hold each hop, from PyTorch to the engine, to the FP32 ONNX masters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from damenet.bundle.manifest import Network, Precision, SizeRule
from damenet.bundle.tensors import LAST
from damenet.calibration.clips import degraded, swaying
from damenet.configs.controls import only
from damenet.core.frames import Floats, Frame
from damenet.core.photos import Photo
from damenet.core.picture import Picture
from damenet.core.yuv import BT709, Coding, resized
from damenet.errors import DamenetError
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import MAX_PSNR_DB, psnr
from damenet.mdur.tasks import CLEAN, FACTORS, Task, task_mask, task_name
from damenet.runtime.backends.base import Backend, Chain, State, Tensors
from damenet.runtime.model import Model
from damenet.runtime.restorer import Restorer, Result, Session

_FRAME_HW = (384, 640)
_CLIP_FRAMES = 6
_OWN_STATE = "own state"
_MOST_LOSS_DB = 0.7
_CLIP_TASKS: dict[str, Task] = {
    "blur": ("blur",),
    _OWN_STATE: ("rain", "noise"),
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
_CPU_LIMITS = {
    "tone": Limits(psnr_db=45, shift_levels=1.0, score=0.002),
    "video": Limits(psnr_db=40, shift_levels=1.0, score=0.002),
}
"""OpenCV rounds between its steps, and in the video tier it finds its own motion from that. It adds
whole levels to chroma, and half a level of Cb is 0.9 of blue."""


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

    def __init__(self, backend: Backend, size: SizeRule, on_device: bool = True) -> None:
        self.backend, self.finite = backend, True
        self.name, self.manifest, self.size = backend.name, backend.manifest, size
        self.accelerated = backend.accelerated and on_device
        self.lends_state = False
        """Whether its state comes back as arrays, which any backend can go on from."""

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        return self._noted(self.backend.run(network, inputs))

    def run_chain(self, chain: Chain, inputs: Tensors, state: State) -> tuple[Tensors, State]:
        lent = {name: name.removeprefix(LAST) for name in state} if self.lends_state else {}
        chain = chain._replace(fetch=(*chain.fetch, *lent.values()))
        outputs, state = self.backend.run_chain(chain, inputs, state)
        return self._noted(outputs), {last: outputs[name] for last, name in lent.items()} or state

    def _noted(self, outputs: Tensors) -> Tensors:
        self.finite &= all(np.isfinite(value).all() for value in outputs.values())
        return {name: np.nan_to_num(value) for name, value in outputs.items()}


def compare(
    reference: Backend, hop: str, backend: Backend, precision: Precision, photos: Sequence[Photo]
) -> list[Row]:
    """A row for each factor in the photo tier, and one for each stream."""
    # Padding reaches pooled features, so both sides pad alike.
    size = reference.size if reference.size.fixed_hw else backend.size
    rows, limits, tasks = [], LIMITS[precision], (CLEAN, *((factor,) for factor in FACTORS))
    for task in tqdm(tasks, f"comparing {hop}", leave=False, unit="factor", disable=None):
        pair = _Checked(reference, size), _Checked(backend, size)
        rows.append(_stills(Row(hop, task_name(task)), *pair, task, photos, limits))
    for tier, kind in _streams(reference):
        pair = _Checked(reference, size, backend.accelerated), _Checked(backend, size)
        rows.append(_stream(Row(hop, kind, tier=tier), *pair, photos[0], limits))
    return rows


def compare_cpu(reference: Backend, photos: Sequence[Photo]) -> list[Row]:
    """A CPU does the work of the device graphs in OpenCV. Hold that to the graphs."""
    rows = []
    for tier, kind in _streams(reference):
        if tier == "video" or tier in reference.manifest.device_graphs:
            pair = _Checked(reference, reference.size), _Checked(reference, reference.size, False)
            rows.append(
                _stream(Row("OpenCV", kind, tier=tier), *pair, photos[0], _CPU_LIMITS[tier])
            )
    return rows


def _streams(backend: Backend) -> list[tuple[str, str]]:
    """For each tier a clip as BGR, then one as a codec's planes, and the video tier's own."""
    tiers = Model(backend).tiers
    blurred = [("video", "blur")] if "sharpen" in backend.manifest.graphs else []
    planar = [(tier, "4:2:0 clip") for tier in tiers if tier != "photo"]
    alone = [("video", _OWN_STATE)] if "video" in tiers else []
    return [(tier, "clip") for tier in tiers] + planar + blurred + alone


def _stills(
    row: Row, exact: _Checked, other: _Checked, task: Task, photos: Sequence[Photo], limits: Limits
) -> Row:
    """Each restorer gets the true mask and its own embedding."""
    models = Model(exact), Model(other)
    for photo in photos:
        frame = benchmark_frame(_centre(photo, exact.size), task, photo.name)
        answers = []
        for model in models:
            perception = model.perceive(frame)
            restored = model.restore(frame, perception, task_mask(task), "photo")
            answers.append(_Answer(restored, perception.scores))
        row = _with_frame(row, answers[0], answers[1], models[0].thresholds, limits)
    return _if_finite(row, exact.finite and other.finite)


def _stream(row: Row, exact: _Checked, other: _Checked, photo: Photo, limits: Limits) -> Row:
    """Each frame starts from the reference's state, except in the row that keeps its own.

    On flat, noisy ground one level's change gives another flow that is as good, so two streams that
    run free soon differ in their grain. Those are held to the same quality and colour instead.
    """
    task, runs_free = _CLIP_TASKS.get(row.factor) or _CLIP_TASKS[row.tier], row.factor == _OWN_STATE
    clean = swaying(_centre(photo, exact.size), 2 if row.tier == "photo" else _CLIP_FRAMES)
    pictures = [Picture(frame) for frame in degraded(clean, task)]
    if row.factor == "4:2:0 clip":
        pictures = [Picture(picture.yuv(Coding(BT709))) for picture in pictures]
    if runs_free:
        limits = replace(limits, psnr_db=0)
    exact.lends_state, thresholds, losses_db = not runs_free, Model(exact).thresholds, []
    with _session(exact, row.tier, task) as leader, _session(other, row.tier, task) as follower:
        for picture, scene in zip(pictures, clean, strict=True):
            if not runs_free:
                follower.take_history(leader)
            wanted, got = (_answer(session.step(picture)) for session in (leader, follower))
            row = _with_frame(row, wanted, got, thresholds, limits)
            losses_db.append(psnr(wanted.frame, scene) - psnr(got.frame, scene))
    if runs_free and np.mean(losses_db) > _MOST_LOSS_DB:
        row = replace(row, passed=False)
    return _if_finite(row, exact.finite and other.finite)


@contextmanager
def _session(backend: Backend, tier: str, task: Task) -> Iterator[Session]:
    with Restorer(backend=backend, tier=tier) as restorer:
        restorer.factors = only(task)
        yield restorer.session()


def _answer(result: Result) -> _Answer:
    """The picture is (H, W, 3), in the channels that go out: BGR, or a codec's."""
    if result.fault:
        raise DamenetError(f"a stream fails: {result.fault}")
    picture = result.picture
    samples = np.dstack([resized(array, picture.size_hw) for array in picture.arrays])
    return _Answer(samples, np.array(list(result.scores.values())))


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


def _centre(photo: Photo, size: SizeRule) -> Frame:
    """No more than one tile of a graph that has one size."""
    whole, most_hw = photo.read(), [*map(min, _FRAME_HW, size.fixed_hw or _FRAME_HW)]
    top, left = (max(0, whole.shape[i] - most_hw[i]) // 16 * 8 for i in (0, 1))
    height, width = (max(2, min(whole.shape[i], most_hw[i]) // 2 * 2) for i in (0, 1))
    return whole[top : top + height, left : left + width]
