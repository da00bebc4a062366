"""What quantising a set of layers costs, measured on the calibration frames."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from damenet.bundle.manifest import Manifest, Network
from damenet.calibration.frames import Sample, probes
from damenet.calibration.trial import TrialBackend
from damenet.core.frames import Floats, Frame
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import FACTORS, Task, task_mask
from damenet.runtime.model import Model

_WORST_TASK_RATIO = 5 / 3  # one task may lose 0.5 dB where the mean may lose 0.3
_PROBE_LEVELS = 1.0
_GLARE_WEIGHT = 0.3  # in the ranking, for each level of tint


@dataclass(frozen=True)
class Masters:
    manifest: Manifest
    graphs: Mapping[Network, onnx.ModelProto]

    @cached_property
    def backend(self) -> TrialBackend:
        return TrialBackend(self.manifest, self.graphs)

    def exact(self) -> Model:
        return Model(self.backend)

    def replacing(self, network: Network, graph: onnx.ModelProto) -> Model:
        return Model(self.backend.replacing({network: graph}))


class PerceiverHarm:
    def __init__(self, masters: Masters, samples: list[Sample]) -> None:
        self.masters, self.samples = masters, samples
        self.exact = self._scores(masters.graphs["perceiver"])
        self.unquantised = masters.exact()
        self.exact_colours = self._probe_colours(self.unquantised)

    def drift(self, graph: onnx.ModelProto) -> float:
        """How far a frame's eight scores move in all: about the share of masks that may change."""
        return float(np.abs(self._scores(graph) - self.exact).sum(1).mean())

    def probe_shift_levels(self, graph: onnx.ModelProto) -> float:
        """The colour shift on the probes that the embedding's error alone causes."""
        colours = self._probe_colours(self.masters.replacing("perceiver", graph))
        return float(np.abs(colours - self.exact_colours).max())

    def _probe_colours(self, perceiver: Model) -> Floats:
        restore = self.unquantised.restore
        frames = (
            restore(p.frame, perceiver.perceive(p.frame), task_mask(p.task), "photo")
            for p in probes()
        )
        return np.array([frame.mean((0, 1)) for frame in frames])

    def _scores(self, graph: onnx.ModelProto) -> Floats:
        model = self.masters.replacing("perceiver", graph)
        return np.array([model.perceive(sample.frame).scores for sample in self.samples])


@dataclass(frozen=True)
class Loss:
    mean_loss_db: float
    worst_task_loss_db: float
    probe_shift_levels: float
    probe_banding_levels: float
    """How much higher the tallest step along a ramp has become."""

    def share_of(self, budget_db: float) -> float:
        """How much of the tightest limit this uses."""
        loss_db = max(self.mean_loss_db, self.worst_task_loss_db / _WORST_TASK_RATIO)
        levels = max(self.probe_shift_levels, self.probe_banding_levels)
        return max(loss_db / budget_db, levels / _PROBE_LEVELS)


class RestorerHarm:
    """Measured behind the perceiver as it was quantised, whose embedding has its own error."""

    def __init__(self, masters: Masters, samples: list[Sample], perceiver: onnx.ModelProto) -> None:
        self.masters = masters
        self.degraded = [sample for sample in samples if sample.task]
        self.samples = self.degraded + probes()
        exact, quantised = masters.exact(), masters.replacing("perceiver", perceiver)
        self.exact = [
            exact.restore(s.frame, exact.perceive(s.frame), task_mask(s.task), "photo")
            for s in self.samples
        ]
        self.exact_db = [
            psnr(frame, s.clean) for frame, s in zip(self.exact, self.samples, strict=True)
        ]
        self.perceptions = [quantised.perceive(sample.frame) for sample in self.samples]
        # The single factors come first. They give the best pictures, where rounding shows most.
        self.quick = [*range(min(len(FACTORS), len(self.degraded))), -1]
        self.unrounded = self._restored(masters.graphs["restorer"], self.quick)

    def added_error(self, graph: onnx.ModelProto) -> float:
        """A quick figure for ranking: rounding's squared error, relative to the model's own."""
        *frames, glare = self._restored(graph, self.quick)
        pairs = zip(frames, self.unrounded, strict=False)
        error = sum(10 ** ((self.exact_db[i] - psnr(*pair)) / 10) for i, pair in enumerate(pairs))
        # Over a clipped sky every pixel rounds the same way, so the error adds up to a tint.
        shift = np.abs(glare.mean((0, 1)) - self.unrounded[-1].mean((0, 1))).max()
        return error + _GLARE_WEIGHT * float(shift)

    def loss(self, graph: onnx.ModelProto) -> Loss:
        return self._measure(self._restored(graph, range(len(self.samples))))

    def _measure(self, frames: list[Frame]) -> Loss:
        losses: dict[Task, list[float]] = defaultdict(list)
        for index, sample in enumerate(self.degraded):
            losses[sample.task].append(self.exact_db[index] - psnr(frames[index], sample.clean))
        by_task = [float(np.mean(values)) for values in losses.values()]
        probed = range(len(self.degraded), len(frames))
        shifts = [frames[i].mean((0, 1)) - self.exact[i].mean((0, 1)) for i in probed]
        banding = max(tallest_step(frames[i]) - tallest_step(self.exact[i]) for i in probed)
        return Loss(float(np.mean(by_task)), max(by_task), float(np.abs(shifts).max()), banding)

    def _restored(self, graph: onnx.ModelProto, which: Sequence[int]) -> list[Frame]:
        model = self.masters.replacing("restorer", graph)
        return [
            model.restore(
                self.samples[i].frame, self.perceptions[i], task_mask(self.samples[i].task), "photo"
            )
            for i in which
        ]


def tallest_step(ramp_bgr: Frame) -> float:
    return float(np.abs(np.diff(ramp_bgr.mean((0, 2))[8:-8])).max())  # the edges have their own
