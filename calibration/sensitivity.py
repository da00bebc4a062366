"""Decide which convolutions run in INT8: measure each alone, then spare the most fragile."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass

from tqdm import tqdm

from damenet.bundle.manifest import Network
from damenet.calibration.costs import graph_costs
from damenet.calibration.frames import FRAME_HW, CalibrationSet, probes
from damenet.calibration.harm import Loss, Masters, PerceiverHarm, RestorerHarm
from damenet.calibration.qdq import Layers
from damenet.calibration.ranges import measure_ranges
from damenet.calibration.video_harm import VideoHarm
from damenet.errors import DamenetError

log = logging.getLogger(__name__)

_WANTED_SHARE = 0.8
_LEAST_SHARE = 0.5
_MOST_PASSED_OVER = 4
_NEGLIGIBLE_SHARE = 1e-3
_SPARE = 0.5  # of the budget is kept for other scenes, as far as the wanted share allows
_SCORE_DRIFT = 0.01
_PERCEIVER_SHIFT_LEVELS = 0.25  # of the 1 level allowed; the rest is the restorer's


@dataclass(frozen=True)
class Int8Plan:
    layers: dict[Network, Layers]
    figures: dict[str, float]


def plan_int8(masters: Masters, frames: CalibrationSet, budget_db: float) -> Int8Plan:
    seen = [sample.frame for sample in frames.labelled[::2] + probes()] + frames.natural
    ranges = measure_ranges(masters.manifest, masters.graphs, seen, frames.clips)

    scores = PerceiverHarm(masters, frames.labelled)
    perceiver = _Ranking(masters, "perceiver", ranges["perceiver"], scores.drift)
    seeing = perceiver.most(
        lambda layers: (
            scores.drift(layers) <= _SCORE_DRIFT
            and scores.probe_shift_levels(layers) <= _PERCEIVER_SHIFT_LEVELS
        )
    )

    pictures = RestorerHarm(masters, frames.labelled, seeing)
    restorer = _Ranking(masters, "restorer", ranges["restorer"], pictures.added_error)
    restoring = restorer.within(pictures.loss, budget_db)
    if (share := restorer.share(restoring)) < _LEAST_SHARE:
        raise DamenetError(
            f"INT8 cannot stay within {budget_db:g} dB on these frames with more than "
            f"{share:.0%} of the restorer quantised: use --precision fp16, or raise --loss-budget"
        )
    if share < _WANTED_SHARE:
        log.warning(
            "only %.0f%% of the restorer is in INT8: a larger --loss-budget buys more", 100 * share
        )
    figures = {
        "perceiver_int8_share": perceiver.share(seeing),
        "score_drift": scores.drift(seeing),
        "restorer_int8_share": share,
        **asdict(pictures.loss(restoring)),
    }
    layers = {"perceiver": seeing, "restorer": restoring}
    if frames.clips:
        clips = VideoHarm(masters, frames.clips, seeing)
        video = _Ranking(masters, "video", ranges["video"], clips.added_error)
        layers["video"] = chosen = video.within(clips.loss, budget_db)
        if (share := video.share(chosen)) < _WANTED_SHARE:
            log.warning(
                "only %.0f%% of the video restorer is in INT8, the rest in FP16", 100 * share
            )
        figures["video_int8_share"] = share
        figures |= {f"video_{name}": value for name, value in asdict(clips.loss(chosen)).items()}
    return Int8Plan(layers, figures)


class _Ranking:
    """A network's layers, by the harm that each does alone for each multiply-add that it brings."""

    def __init__(
        self, masters: Masters, network: Network, layers: Layers, harm: Callable[[Layers], float]
    ) -> None:
        size = masters.manifest.size
        costs = graph_costs(masters.graphs[network], size.fixed_hw or size.padded(FRAME_HW))
        self.shares = {name: costs.by_layer[name] / costs.multiply_adds for name in layers}
        worthwhile = [name for name in layers if self.shares[name] >= _NEGLIGIBLE_SHARE]
        progress = tqdm(worthwhile, f"{network} sensitivity", leave=False, disable=None)
        cost = {name: harm({name: layers[name]}) / self.shares[name] for name in progress}
        self.order = [(name, layers[name]) for name in sorted(cost, key=cost.__getitem__)]

    def share(self, layers: Layers) -> float:
        return sum(self.shares[name] for name in layers)

    def within(self, loss: Callable[[Layers], Loss], budget_db: float) -> Layers:
        def acceptable(layers: Layers) -> bool:
            needed = self.share(dict(list(layers.items())[:-1])) < _WANTED_SHARE
            return loss(layers).share_of(budget_db) <= (1 if needed else 1 - _SPARE)

        chosen = self.most(acceptable)
        # A layer that is ranked too sturdy would keep all those after it out of INT8.
        for _ in range(_MOST_PASSED_OVER):
            if self.share(chosen) >= _WANTED_SHARE or len(chosen) == len(self.order):
                break
            del self.order[len(chosen)]
            chosen = self.most(acceptable, len(chosen))
        return chosen

    def most(self, acceptable: Callable[[Layers], bool], good: int = 0) -> Layers:
        """The longest acceptable run of the sturdiest layers, by bisection."""
        bad = len(self.order) + 1
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if acceptable(dict(self.order[:middle])) else (good, middle)
        return dict(self.order[:good])
