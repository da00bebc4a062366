"""What an evaluation compares: a model, perhaps a second one, and textbook filters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from damenet.core.frames import Frame
from damenet.evaluation.quality.filters import TEMPORAL, TREATS, filter_photo
from damenet.evaluation.quality.scores import BESIDE, RESTORED, SCORES_VERSION, ModelFacts
from damenet.runtime.restorer import Restorer


@dataclass(frozen=True)
class Methods:
    restorer: Restorer
    beside: Restorer | None = None
    beside_name: str | None = None
    filters: Sequence[str] = tuple(TREATS)

    @property
    def models(self) -> dict[str, Restorer]:
        return {RESTORED: self.restorer} | ({BESIDE: self.beside} if self.beside else {})

    def filters_for(self, factors: Collection[str] | None, temporal: bool = False) -> list[str]:
        """Those that are meant for any of these factors; all, if the factors are unknown."""
        return [
            name
            for name in self.filters
            if (temporal or name not in TEMPORAL)
            and (factors is None or any(factor in TREATS[name] for factor in factors))
        ]

    def filtered(
        self, frame_bgr: Frame, factors: Collection[str] | None, named: Collection[str]
    ) -> dict[str, Frame]:
        """Each filter's picture. For unknown `factors`, the chain is told those `named`."""
        told = named if factors is None else factors
        return {name: filter_photo(name, frame_bgr, told) for name in self.filters_for(factors)}

    def common_scores(self, source: Path) -> dict[str, Any]:
        """The fields of `Scores`, once the work is done."""
        return {
            "format_version": SCORES_VERSION,
            "model": ModelFacts.of(self.restorer),
            "beside": self.beside_name,
            "beside_model": self.beside and ModelFacts.of(self.beside),
            "input": str(source),
            "faults": sum(model.faults for model in self.models.values()),
        }


def best_filter(scores: Mapping[str, float]) -> str | None:
    """Of the methods that are filters, the one with the highest score."""
    return max((name for name in scores if name in TREATS), key=scores.__getitem__, default=None)


def shown(pictures: Mapping[str, Frame], scores: Mapping[str, float]) -> dict[str, Frame]:
    """Without the filters, but for the best."""
    best = best_filter(scores)
    return {name: each for name, each in pictures.items() if name == best or name not in TREATS}
