"""The stages in the order that they run, by the names of their settings."""

from damenet.configs.training import TrainConfig
from damenet.train.stages.cached import CachedObjective
from damenet.train.stages.filter import FilterObjective
from damenet.train.stages.objective import Objective
from damenet.train.stages.perceiver import PerceiverObjective
from damenet.train.stages.restorer import RestorerObjective
from damenet.train.stages.tone import ToneObjective
from damenet.train.stages.video import VideoObjective
from damenet.train.stages.watcher import WatcherObjective

_OBJECTIVES: dict[str, type[Objective]] = {
    "stage1": PerceiverObjective,
    "watcher_stage": WatcherObjective,
    "tone_stage": ToneObjective,
    "filter_stage": FilterObjective,
    "video_stage": VideoObjective,
    "stage2": RestorerObjective,
}


def objective_of(name: str, config: TrainConfig) -> type[Objective]:
    return CachedObjective if name == "stage1" and config.stage1.cached_steps else _OBJECTIVES[name]


def stage_names(config: TrainConfig) -> list[str]:
    return ["stage1", *config.settled().own_stages, "stage2"]
