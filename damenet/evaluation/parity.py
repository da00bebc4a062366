"""Hold each hop, from PyTorch to the engine, to the FP32 ONNX masters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from damenet.bundle.manifest import Network, Precision, SizeRule
from damenet.core.frames import Frame
from damenet.core.photos import Photo
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import MAX_PSNR_DB, psnr
from damenet.mdur.tasks import CLEAN, FACTORS, task_mask, task_name
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.model import Model

_FRAME_HW = (384, 640)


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


@dataclass(frozen=True)
class Row:
    """The worst of one hop's frames of one factor."""

    hop: str
    factor: str
    frames: int = 0
    psnr_db: float = MAX_PSNR_DB
    largest_error_levels: int = 0
    colour_shift_levels: float = 0.0
    finite: bool = True
    same_masks: int = 0
    passed: bool = True


@dataclass(frozen=True)
class Parity:
    rows: list[Row]
    format_version: int = 1


class _Checked(Backend):
    """Notes a non-finite output and hides it, so that the comparison can go on and report it."""

    def __init__(self, backend: Backend, size: SizeRule) -> None:
        self.backend, self.finite = backend, True
        self.name, self.manifest, self.size = backend.name, backend.manifest, size

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        outputs = self.backend.run(network, inputs)
        self.finite &= all(np.isfinite(value).all() for value in outputs.values())
        return {name: np.nan_to_num(value) for name, value in outputs.items()}


def compare(
    reference: Backend, hops: Mapping[str, tuple[Backend, Precision]], photos: Sequence[Photo]
) -> list[Row]:
    """A row for each hop and factor. Each restorer gets the true mask and its own embedding."""
    rows: dict[tuple[str, str], Row] = {}
    for factor, frame in _frames(photos):
        mask = task_mask([factor])
        exact = Model(reference)
        expected = exact.perceive(frame)
        for hop, (backend, precision) in hops.items():
            # Padding reaches pooled features, so both sides pad alike.
            size = reference.size if reference.size.fixed_hw else backend.size
            padded_alike, checked = _Checked(reference, size), _Checked(backend, size)
            wanted = Model(padded_alike).restore(frame, expected, mask)
            model = Model(checked)
            perception = model.perceive(frame)
            restored = model.restore(frame, perception, mask)

            error = restored.astype(np.int16) - wanted
            decibels, shift = psnr(restored, wanted), float(np.abs(error.mean((0, 1))).max())
            flipped = exact.mask(perception.scores) != exact.mask(expected.scores)
            limits, finite = LIMITS[precision], checked.finite and padded_alike.finite
            near = np.abs(perception.scores - expected.scores)[flipped] <= limits.score
            passed = (
                finite
                and decibels >= limits.psnr_db
                and shift <= limits.shift_levels
                and near.all()
            )
            row = rows.get((hop, factor), Row(hop, factor))
            rows[hop, factor] = replace(
                row,
                frames=row.frames + 1,
                psnr_db=min(row.psnr_db, decibels),
                largest_error_levels=max(row.largest_error_levels, int(np.abs(error).max())),
                colour_shift_levels=max(row.colour_shift_levels, shift),
                finite=row.finite and finite,
                same_masks=row.same_masks + (not flipped.any()),
                passed=row.passed and bool(passed),
            )
    return sorted(rows.values(), key=lambda row: list(hops).index(row.hop))


def table(rows: Sequence[Row]) -> str:
    lines = [f"{'against FP32 ONNX':<19}{'factor':<15}PSNR dB  largest  shift  finite  masks"]
    lines += [
        f"{row.hop:<19}{row.factor:<15}{row.psnr_db:7.1f}{row.largest_error_levels:9d}"
        f"{row.colour_shift_levels:7.2f}  {'yes' if row.finite else 'NO':<8}"
        f"{f'{row.same_masks}/{row.frames}':<7}{'ok' if row.passed else 'FAILED'}"
        for row in rows
    ]
    return "\n".join(lines)


def _frames(photos: Sequence[Photo]) -> Iterator[tuple[str, Frame]]:
    """The centre of each photo, as it is and under each factor."""
    for photo in photos:
        whole = photo.read()
        top, left = (max(0, whole.shape[i] - _FRAME_HW[i]) // 16 * 8 for i in (0, 1))
        centre = whole[top : top + _FRAME_HW[0], left : left + _FRAME_HW[1]]
        for task in (CLEAN, *((factor,) for factor in FACTORS)):
            yield task_name(task), benchmark_frame(centre, task, photo.name)
