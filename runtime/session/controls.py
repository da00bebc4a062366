"""What the pilot has asked for. Each check raises `DamenetError` on a bad value of any type."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, NamedTuple, cast, get_args

import numpy as np

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats
from damenet.errors import DamenetError
from damenet.runtime.model import TierChoice

Switch = Literal["off", "auto", "on"]
MAX_REGIONS = 64
_AUTO: tuple[Switch] = ("auto",)
_MAX_SHOWN = 60


class Region(NamedTuple):
    """In pixels, from the frame's top left corner. It may pass the right and bottom edges."""

    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)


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


AUTOMATIC = Controls()


def checked_factors(factors: object) -> tuple[Switch, ...]:
    if not isinstance(factors, Mapping):
        raise DamenetError(f'factors must be like {{"snow": "off"}}, not {_shown(factors)}')
    for factor, switch in factors.items():
        if factor not in FACTORS:
            raise DamenetError(f"{_shown(factor)} is not a factor: use {', '.join(FACTORS)}")
        if not isinstance(switch, str) or switch not in get_args(Switch):
            raise DamenetError(f'{factor} must be "off", "auto" or "on", not {_shown(switch)}')
    return tuple(factors.get(factor, "auto") for factor in FACTORS)


def checked_strength(strength: object) -> float:
    return _number(strength, 1, "strength must be a number from 0 to 1")


def checked_min_fps(min_fps: object) -> float:
    return _number(min_fps, 1000, "min_fps must be a number from 0, which is off, to 1000")


def checked_bypass(bypass: object) -> bool:
    if isinstance(bypass, str):  # "off" would count as true
        raise DamenetError(f"bypass must be True or False, not {_shown(bypass)}")
    return bool(bypass)


def checked_tier(tier: object, tiers: Iterable[str]) -> TierChoice:
    choices = ("auto", *tiers)
    if not isinstance(tier, str) or tier not in choices:
        raise DamenetError(f"this model has no tier {_shown(tier)}: use {', '.join(choices)}")
    return cast(TierChoice, tier)


def checked_regions(regions: object) -> tuple[Region, ...]:
    if not isinstance(regions, list | tuple | np.ndarray) or getattr(regions, "ndim", 1) == 0:
        raise DamenetError(
            f"protected must be a list of (x, y, width, height), not {_shown(regions)}"
        )
    if len(regions) > MAX_REGIONS:
        raise DamenetError(f"{len(regions)} protected regions are past the limit of {MAX_REGIONS}")
    return tuple(_region(region) for region in regions)


def _region(values: object) -> Region:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if (
        isinstance(values, list | tuple)
        and len(values) == len(Region._fields)
        and all(isinstance(value, Integral) for value in values)
    ):
        region = Region(*map(int, values))
        if min(region.x, region.y) >= 0 and min(region.width, region.height) >= 1:
            return region
    raise DamenetError(
        "a protected region is (x, y, width, height) in whole pixels, with x and y from 0 and "
        f"sides from 1, not {_shown(values)}"
    )


def _number(value: object, most: float, expected: str) -> float:
    number = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not 0 <= cast(float, number) <= most:
        raise DamenetError(f"{expected}, not {_shown(value)}")
    return float(number)


def _shown(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
