"""The stages of a run. Each keeps its batches and its objective together."""

from damenet.train.stages.filter import FilterObjective
from damenet.train.stages.objective import Objective, Outcome
from damenet.train.stages.perceiver import PerceiverObjective
from damenet.train.stages.restorer import RestorerObjective
from damenet.train.stages.tone import ToneObjective

__all__ = [
    "FilterObjective",
    "Objective",
    "Outcome",
    "PerceiverObjective",
    "RestorerObjective",
    "ToneObjective",
]
