"""All that a stream remembers.

It is immutable. A frame that fails makes no new `Memory`, so a fault cannot poison later frames.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from damenet.configs.controls import Region
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats
from damenet.runtime.model import IS_GLOBAL, Condition, Perception, Tier
from damenet.runtime.restore.margins import Margin
from damenet.runtime.restore.order import History
from damenet.runtime.restore.recent import Recent

NOTHING = np.zeros(len(FACTORS), np.float32)


@dataclass(frozen=True, slots=True)
class Correction:
    """What is being done to the picture."""

    mask: Floats
    tone: Floats | None
    strength: float
    """The restored picture's share of the output; the rest is the raw one."""
    lift: float
    """The levels of mean luma that the restored picture adds to the raw one."""
    luma: float = 0.0
    """The restored picture's mean, before any gain."""
    carry: float = 0.0
    """The step in mean luma that the last change of mask or tier would have made, negated."""
    settling_s: float = 0.0
    """What is left of the fade after that change."""
    leaving: Floats = field(default_factory=lambda: NOTHING)
    """Global factors that are out of the mask, but still in the tone curve during that fade."""
    wanted_tier: Tier = "photo"
    condition: Condition | None = None
    history: History | None = None

    @property
    def tier(self) -> Tier:
        return self.condition.tier if self.condition else self.wanted_tier

    @property
    def removed(self) -> Floats:
        """(8,): 1 for each factor that is really being removed."""
        return np.maximum(self.mask * IS_GLOBAL if self.tier == "tone" else self.mask, self.leaving)


@dataclass(frozen=True, slots=True)
class Memory:
    time: float
    form: object
    """The frames' sizes and coding."""
    grid: Floats
    settled_grid: Floats
    """The light that the smoothed values belong to."""
    perception: Perception
    """From the last look, with smoothed scores and embedding."""
    mask: Floats
    """What the scores ask for, before the pilot's switches."""
    correction: Correction | None
    seen_grid: Floats | None = None
    """The light at the last look."""
    unseen_s: float = 0.0
    """How long ago that was."""
    hidden: tuple[Region, ...] = ()
    """The regions that the grids leave out."""
    margin: Margin | None = None
    """This frame's, since a stabiliser moves it."""
    recent: Recent | None = None
    """Kept only for a model that uses earlier frames."""
    has_moved: bool = False
    """Whether the perceiver has had two frames to tell rain and snow from."""
    raw_shares: Mapping[Region, float] = field(default_factory=dict)
    """The raw picture's share in each region that is protected, or was until a moment ago."""
