"""What the pilot has asked for."""

from dataclasses import dataclass, replace

import numpy as np

from damenet.configs.controls import Region, Switch, TierChoice
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats

_AUTO: tuple[Switch] = ("auto",)


@dataclass(frozen=True, slots=True)
class Controls:
    """A frame reads these once, so that a change from another thread never splits it."""

    switches: tuple[Switch, ...] = _AUTO * len(FACTORS)
    strength: float = 1.0
    protected: tuple[Region, ...] = ()
    tier: TierChoice = "auto"
    min_fps: float = 20.0
    bypass: bool = False

    def where(self, switch: Switch) -> Floats:
        """(8,) float32: 1 for each factor that is switched so."""
        return np.array([own == switch for own in self.switches], np.float32)

    def overriding(self, mask: Floats) -> Floats:
        """The perceiver's mask, with the pilot's word on top."""
        return mask * self.where("auto") + self.where("on")

    def sparing(self, factors: Floats) -> "Controls":
        """With those of these factors that are on "auto" switched off."""
        pairs = zip(self.switches, factors * self.where("auto"), strict=True)
        return replace(self, switches=tuple("off" if spared else own for own, spared in pairs))


AUTOMATIC = Controls()
