"""The stages in the order that they run, by the names of their settings."""

from damenet.configs.training import TrainConfig
from damenet.train.stages.filter import FilterObjective
from damenet.train.stages.objective import Objective
from damenet.train.stages.perceiver import PerceiverObjective
from damenet.train.stages.restorer import RestorerObjective
from damenet.train.stages.tone import ToneObjective
from damenet.train.stages.video import VideoObjective
from damenet.train.stages.watcher import WatcherObjective

OBJECTIVES: dict[str, type[Objective]] = {
    "stage1": PerceiverObjective,
    "watcher_stage": WatcherObjective,
    "tone_stage": ToneObjective,
    "filter_stage": FilterObjective,
    "video_stage": VideoObjective,
    "stage2": RestorerObjective,
}


def stage_names(config: TrainConfig) -> list[str]:
    return ["stage1", *config.settled().own_stages, "stage2"]
