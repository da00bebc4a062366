"""Decide which convolutions run in INT8: measure each alone, then spare the most fragile."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from tqdm import tqdm

from damenet.calibration.costs import graph_costs
from damenet.calibration.frames import FRAME_HW, CalibrationSet, Sample, probes
from damenet.calibration.qdq import Int8Layer, insert_qdq
from damenet.calibration.ranges import measure_ranges
from damenet.calibration.trial import TrialBackend
from damenet.configs.manifest import Manifest, Network
from damenet.errors import DamenetError
from damenet.mdur.arrays import Frame
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import Task, task_mask
from damenet.runtime.model import Model

log = logging.getLogger(__name__)

WORST_TASK_RATIO = 7 / 3
"""Any one task may lose this many times the mean's budget: 0.7 dB beside 0.3."""
_WANTED_SHARE = 0.8
_LEAST_SHARE = 0.5
_SPARE = 0.5  # of the budget is kept for other scenes, while INT8's share allows
_SCORE_DRIFT = 0.01  # summed over the factors, about the share of frames whose mask may change
_COLOUR_LEVELS = 1.0

Layers = dict[str, Int8Layer]


@dataclass(frozen=True)
class Int8Plan:
    layers: dict[Network, Layers]
    figures: dict[str, float]


def plan_int8(
    manifest: Manifest,
    masters: Mapping[Network, onnx.ModelProto],
    frames: CalibrationSet,
    budget_db: float,
) -> Int8Plan:
    seen = [sample.frame for sample in frames.labelled[::2]] + frames.natural + probes()
    ranges = measure_ranges(manifest, masters, seen)
    search = _Search(manifest, masters, frames.labelled)
    perceiver, perceiver_figures = search.perceiver(ranges["perceiver"])
    restorer, restorer_figures = search.restorer(ranges["restorer"], perceiver, budget_db)
    return Int8Plan(
        {"perceiver": perceiver, "restorer": restorer}, perceiver_figures | restorer_figures
    )


class _Search:
    def __init__(
        self, manifest: Manifest, masters: Mapping[Network, onnx.ModelProto], samples: list[Sample]
    ) -> None:
        self.manifest, self.masters, self.samples = manifest, masters, samples
        self.exact = Model(TrialBackend(manifest, masters))
        size_hw = manifest.size.fixed_hw or manifest.size.padded(FRAME_HW)
        self.shares: dict[Network, dict[str, float]] = {}
        for network, master in masters.items():
            costs = graph_costs(master, size_hw)
            self.shares[network] = {k: v / costs.multiply_adds for k, v in costs.by_layer.items()}

    def perceiver(self, layers: Layers) -> tuple[Layers, dict[str, float]]:
        exact = np.array([self.exact.perceive(sample.frame).scores for sample in self.samples])

        def drift(chosen: Layers) -> float:
            model = self._model("perceiver", chosen)
            scores = np.array([model.perceive(sample.frame).scores for sample in self.samples])
            return float(np.abs(scores - exact).sum(1).mean())

        order = self._sturdiest_first("perceiver", layers, drift)
        chosen = _longest_prefix(order, lambda prefix: drift(prefix) <= _SCORE_DRIFT)
        return chosen, {
            "perceiver_int8_share": self._share("perceiver", chosen),
            "score_drift": drift(chosen),
        }

    def restorer(
        self, layers: Layers, perceiver: Layers, budget_db: float
    ) -> tuple[Layers, dict[str, float]]:
        degraded = [sample for sample in self.samples if sample.task]
        tests = degraded + [
            Sample(p, p, t) for p, t in zip(probes(), (("noise",), ("low_light",)), strict=True)
        ]
        masks = [task_mask(sample.task) for sample in tests]
        exact = [
            self.exact.restore(s.frame, self.exact.perceive(s.frame), m)
            for s, m in zip(tests, masks, strict=True)
        ]
        exact_db = [psnr(frame, sample.clean) for frame, sample in zip(exact, tests, strict=True)]
        quantised = self._model("perceiver", perceiver)
        perceptions = [quantised.perceive(sample.frame) for sample in tests]

        def outputs(chosen: Layers, indices: range) -> list[Frame]:
            model = self._model("restorer", chosen)
            return [model.restore(tests[i].frame, perceptions[i], masks[i]) for i in indices]

        singles = range(min(8, len(degraded)))  # the best pictures, where rounding shows most
        unrounded = outputs({}, singles)

        def added_error(chosen: Layers) -> float:
            pairs = enumerate(zip(outputs(chosen, singles), unrounded, strict=True))
            return sum(10 ** ((exact_db[i] - psnr(*pair)) / 10) for i, pair in pairs)

        measured: dict[int, dict[str, float]] = {}

        def figures(chosen: Layers) -> dict[str, float]:
            if len(chosen) not in measured:
                frames = outputs(chosen, range(len(tests)))
                losses: dict[Task, list[float]] = defaultdict(list)
                for sample, frame, decibels in zip(degraded, frames, exact_db, strict=False):
                    losses[sample.task].append(decibels - psnr(frame, sample.clean))
                by_task = [float(np.mean(values)) for values in losses.values()]
                shifts = [frames[i].mean((0, 1)) - exact[i].mean((0, 1)) for i in (-2, -1)]
                measured[len(chosen)] = {
                    "restorer_int8_share": self._share("restorer", chosen),
                    "mean_loss_db": float(np.mean(by_task)),
                    "worst_task_loss_db": max(by_task),
                    "probe_shift_levels": float(np.abs(shifts).max()),
                }
                log.info("%d layers in INT8: %s", len(chosen), _described(measured[len(chosen)]))
            return measured[len(chosen)]

        def budget_used(chosen: Layers) -> float:
            found = figures(chosen)
            loss_db = max(found["mean_loss_db"], found["worst_task_loss_db"] / WORST_TASK_RATIO)
            return max(loss_db / budget_db, found["probe_shift_levels"] / _COLOUR_LEVELS)

        def acceptable(chosen: Layers) -> bool:
            one_fewer = dict(list(chosen.items())[:-1])
            needed = self._share("restorer", one_fewer) < _WANTED_SHARE
            return budget_used(chosen) <= (1 if needed else 1 - _SPARE)

        chosen = _longest_prefix(self._sturdiest_first("restorer", layers, added_error), acceptable)
        if (share := self._share("restorer", chosen)) < _LEAST_SHARE:
            raise DamenetError(
                f"INT8 cannot stay within {budget_db:g} dB on these frames with more than "
                f"{share:.0%} of the restorer quantised: use --precision fp16, or raise --loss-budget"
            )
        return chosen, figures(chosen)

    def _model(self, network: Network, layers: Layers) -> Model:
        return Model(
            TrialBackend(self.manifest, {network: insert_qdq(self.masters[network], layers)})
        )

    def _share(self, network: Network, layers: Layers) -> float:
        return sum(self.shares[network][name] for name in layers)

    def _sturdiest_first(
        self, network: Network, layers: Layers, harm: Callable[[Layers], float]
    ) -> Layers:
        """Ordered by the harm that a layer does alone, for each multiply-add that it brings."""
        shares = self.shares[network]
        worthwhile = [name for name in layers if shares[name] >= 1e-3]
        progress = tqdm(worthwhile, f"{network} sensitivity", leave=False, disable=None)
        cost = {name: harm({name: layers[name]}) / shares[name] for name in progress}
        return {name: layers[name] for name in sorted(cost, key=cost.__getitem__)}


def _longest_prefix(order: Layers, acceptable: Callable[[Layers], bool]) -> Layers:
    """By bisection: harm grows with the prefix. The result was itself tested, unless it is empty."""
    items = list(order.items())
    good, bad = 0, len(items) + 1
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if acceptable(dict(items[:middle])) else (good, middle)
    return dict(items[:good])


def _described(figures: dict[str, float]) -> str:
    return (
        "{restorer_int8_share:.0%} of the restorer, losing {mean_loss_db:.2f} dB on average and "
        "{worst_task_loss_db:.2f} dB at worst, with a colour shift of {probe_shift_levels:.2f} levels"
    ).format(**figures)
