"""What a pilot may change of a running restorer."""

from damenet.configs.stream import ControlConfig
from damenet.runtime.restorer import Restorer


def apply_controls(config: ControlConfig, restorer: Restorer) -> Restorer:
    restorer.bypass = config.bypass
    restorer.tier = config.tier
    restorer.min_fps = config.min_fps
    restorer.factors = dict(config.factor)
    restorer.strength = config.strength
    restorer.protected = list(config.protect)
    return restorer
