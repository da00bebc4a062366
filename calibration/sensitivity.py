"""Decide which convolutions run in INT8: measure each alone, then spare the most fragile."""

import logging
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial

import onnx
from tqdm import tqdm

from damenet.bundle.manifest import Network
from damenet.calibration.costs import graph_costs
from damenet.calibration.frames import FRAME_HW, CalibrationSet
from damenet.calibration.harm import Loss, Masters, PerceiverHarm, RestorerHarm
from damenet.calibration.integer import integer_graph
from damenet.calibration.ranges import Ranges, measure_ranges
from damenet.calibration.video_harm import VideoHarm
from damenet.errors import DamenetError

log = logging.getLogger(__name__)

_WANTED_SHARE = 0.8
_LEAST_SHARE = 0.5
_LEAST_CPU_SHARE = 0.3  # with less, turning floats into integers and back would eat the gain
_MOST_PASSED_OVER = 4
_NEGLIGIBLE_SHARE = 1e-3
_SMALL_SHARE = 0.01
_SPARE = 0.5  # of the budget is kept for other scenes, as far as the wanted share allows
_SCORE_DRIFT = 0.01
_PERCEIVER_SHIFT_LEVELS = 0.25  # of the 1 level allowed; the rest is the restorer's

Harm = RestorerHarm | VideoHarm


@dataclass
class Int8Plan:
    masters: Masters
    frames: CalibrationSet
    budget_db: float
    figures: dict[str, float] = field(default_factory=dict)
    """What has been measured so far."""

    @cached_property
    def ranges(self) -> dict[Network, Ranges]:
        return measure_ranges(self.masters, self.frames)

    def for_tensorrt(self) -> dict[Network, list[str]]:
        """The layers to give to each network's `Ranges.for_tensorrt`."""
        scores, ranges = PerceiverHarm(self.masters, self.frames.labelled), self.ranges["perceiver"]
        perceiver = self._ranking(
            "perceiver", ranges.convolutions, ranges.for_tensorrt, scores.drift
        )

        def sees_alike(layers: list[str]) -> bool:
            graph = perceiver.write(layers)
            return (
                scores.drift(graph) <= _SCORE_DRIFT
                and scores.probe_shift_levels(graph) <= _PERCEIVER_SHIFT_LEVELS
            )

        chosen = {"perceiver": perceiver.most(sees_alike)}
        seeing = perceiver.write(chosen["perceiver"])
        self._note("perceiver", "", perceiver, chosen["perceiver"])
        self.figures["score_drift"] = round(scores.drift(seeing), 4)
        for network, harm in self._harms(seeing).items():
            ranges = self.ranges[network]
            # The video network first magnifies its pixels up to four times, by a gain that differs
            # from one stream to the next. No one step would suit them all.
            layers = ranges.inner_layers if network == "video" else list(ranges.convolutions)
            ranking = self._ranking(network, layers, ranges.for_tensorrt, harm.added_error)
            chosen[network] = ranking.within(harm, self.budget_db, _WANTED_SHARE)
            share = self._note(network, "", ranking, chosen[network])
            if network == "restorer" and share < _LEAST_SHARE:
                raise DamenetError(
                    f"INT8 cannot stay within {self.budget_db:g} dB on these frames with more than "
                    f"{share:.0%} of the restorer quantised: use --precision fp16, or raise "
                    "--loss-budget"
                )
            if share < _WANTED_SHARE and len(chosen[network]) < len(layers):
                message = "only %.0f%% of the %s graph is in INT8, and the rest in FP16"
                log.warning(message, 100 * share, network)
        return chosen

    def for_cpus(self) -> dict[Network, onnx.ModelProto]:
        """Each graph in integers, where enough of it can be within the budget."""
        graphs = {}
        for network, harm in self._harms(self.masters.graphs["perceiver"]).items():
            ranges = self.ranges[network]
            write = partial(integer_graph, ranges)
            ranking = self._ranking(network, ranges.inner_layers, write, harm.added_error)
            chosen = ranking.within(harm, self.budget_db, _WANTED_SHARE)
            if ranking.share(chosen) >= _LEAST_CPU_SHARE:
                self._note(network, "cpu_", ranking, chosen)
                graphs[network] = write(chosen)
        return graphs

    def _harms(self, perceiver: onnx.ModelProto) -> dict[Network, Harm]:
        masters, frames = self.masters, self.frames
        video = {"video": VideoHarm(masters, frames.clips, perceiver)} if frames.clips else {}
        return {"restorer": RestorerHarm(masters, frames.labelled, perceiver), **video}

    def _ranking(
        self,
        network: Network,
        layers: Collection[str],
        write: Callable[[Collection[str]], onnx.ModelProto],
        harm: Callable[[onnx.ModelProto], float],
    ) -> "_Ranking":
        size = self.masters.manifest.size
        costs = graph_costs(self.masters.graphs[network], size.fixed_hw or size.padded(FRAME_HW))
        shares = {name: costs.by_layer[name] / costs.multiply_adds for name in layers}
        return _Ranking(network, shares, write, harm)

    def _note(self, network: Network, prefix: str, ranking: "_Ranking", layers: list[str]) -> float:
        share = self.figures[f"{prefix}{network}_int8_share"] = round(ranking.share(layers), 4)
        prefix += "video_" if network == "video" else ""
        if loss := ranking.losses.get(frozenset(layers)):
            self.figures |= {prefix + name: round(value, 4) for name, value in asdict(loss).items()}
        return share


class _Ranking:
    """A network's layers, by the harm that each does alone for each multiply-add that it brings.

    The many small layers are tried as one.
    """

    def __init__(
        self,
        network: Network,
        shares: dict[str, float],
        write: Callable[[Collection[str]], onnx.ModelProto],
        harm: Callable[[onnx.ModelProto], float],
    ) -> None:
        self.network, self.shares, self.write = network, shares, write
        self.losses: dict[frozenset[str], Loss] = {}
        small = [name for name in shares if _NEGLIGIBLE_SHARE <= shares[name] < _SMALL_SHARE]
        sets = [[name] for name in shares if shares[name] >= _SMALL_SHARE] + [small] * bool(small)
        progress = tqdm(sets, f"{network} sensitivity", leave=False, disable=None)
        self.order = sorted(progress, key=lambda layers: harm(write(layers)) / self.share(layers))

    def share(self, layers: Collection[str]) -> float:
        return sum(self.shares[name] for name in layers)

    def within(self, harm: Harm, budget_db: float, wanted_share: float) -> list[str]:
        def acceptable(layers: list[str]) -> bool:
            last = next(each for each in self.order if layers[-1] in each)
            needed = self.share(layers) - self.share(last) < wanted_share - 1e-9
            return self._loss(harm, layers).share_of(budget_db) <= (1 if needed else 1 - _SPARE)

        chosen = self.most(acceptable)
        # A layer that is ranked too sturdy would keep all those after it out of INT8.
        for _ in range(_MOST_PASSED_OVER):
            good = sum(each[0] in chosen for each in self.order)
            if self.share(chosen) >= wanted_share or good == len(self.order):
                break
            del self.order[good]
            chosen = self.most(acceptable, good)
        return chosen

    def most(self, acceptable: Callable[[list[str]], bool], good: int = 0) -> list[str]:
        """The longest acceptable run of the sturdiest layers. Seldom does more than one fail."""
        bad = len(self.order) + 1
        while bad - good > 1:
            count = bad - 1 if bad >= len(self.order) else (good + bad) // 2
            good, bad = (count, bad) if acceptable(self._first(count)) else (good, count)
        return self._first(good)

    def _first(self, count: int) -> list[str]:
        return [name for layers in self.order[:count] for name in layers]

    def _loss(self, harm: Harm, layers: list[str]) -> Loss:
        key = frozenset(layers)
        if key not in self.losses:
            loss = self.losses[key] = harm.loss(self.write(layers))
            log.info(
                "%.0f%% of the %s graph in INT8 loses %.2f dB on average and %.2f dB on the worst "
                "task, and shifts colour by %.2f levels",
                *(100 * self.share(layers), self.network, loss.mean_loss_db),
                *(loss.worst_task_loss_db, loss.probe_shift_levels),
            )
        return self.losses[key]
