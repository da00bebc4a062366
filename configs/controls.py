"""What a pilot may ask for. Flags, configs, Python, the preview, MAVLink and ROS all meet here.

Each `checked_` function takes a Python value of any type, and raises `DamenetError` on a bad one.
`ControlConfig` first reads the spellings of a command line, YAML and JSON into such values.
"""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, cast, get_args

import numpy as np
from pydantic import AfterValidator, ValidationInfo, field_validator

from damenet.core.factors import FACTORS
from damenet.core.settings import Settings
from damenet.errors import DamenetError

BackendName = Literal["auto", "tensorrt", "openvino", "onnxruntime", "reference"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)
TierChoice = Literal["auto", "tone", "video", "photo"]
Switch = Literal["off", "auto", "on"]
# Not Path's own expanduser, which raises on a name such as ~draft.mp4.
HomePath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111
MAX_REGIONS = 64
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


class ControlConfig(Settings):
    """The model and what a pilot may change of it: all that `damenet ros` shares with a stream."""

    model: HomePath | None = None
    backend: BackendName = "auto"
    bypass: bool = False
    tier: TierChoice = "auto"
    min_fps: float = 20
    factor: tuple[tuple[str, Switch], ...] = ()
    """Pairs of a factor and its switch. Those left out are "auto"."""
    strength: float = 1
    protect: tuple[Region, ...] = ()

    @field_validator("min_fps", "factor", "strength", "protect", mode="before")
    @classmethod
    def _checked(cls, value: Any, info: ValidationInfo) -> Any:
        try:
            if info.field_name == "factor":
                factors = dict(map(_spelt_switch, _spelt_list(value)))
                checked_factors(factors)
                return tuple(factors.items())
            if info.field_name == "protect":
                return checked_regions(_spelt_regions(value))
            check = checked_strength if info.field_name == "strength" else checked_min_fps
            return check(_spelt_number(value, float))
        except DamenetError as error:
            raise ValueError(error) from None


def only(factors: Collection[str]) -> dict[str, Switch]:
    """Switches that remove these factors and no others, whatever is seen."""
    return {factor: "on" if factor in factors else "off" for factor in FACTORS}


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


def _spelt_list(value: Any) -> list[Any]:
    if value is None or value is False:
        return []
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if isinstance(value, list | tuple) else [value]


def _spelt_number(value: Any, kind: type[float]) -> Any:
    with suppress(ValueError):
        return kind(value) if isinstance(value, str) else value
    return value


def _spelt_switch(item: Any) -> tuple[str, Any]:
    if isinstance(item, Mapping) and len(item) == 1:
        (item,) = item.items()
    parts = item.split("=") if isinstance(item, str) else _spelt_list(item)
    if len(parts) != 2:
        raise DamenetError("expected NAME=off, NAME=auto or NAME=on, such as snow=off")
    name, switch = parts
    if isinstance(switch, bool):  # YAML reads a bare on or off as true or false
        switch = "on" if switch else "off"
    return str(name).strip().replace("-", "_"), switch


def _spelt_regions(value: Any) -> list[Any]:
    items = _spelt_list(value)
    if items and all(isinstance(item, int | str) and "," not in str(item) for item in items):
        items = [items]  # YAML's [0, 0, 320, 40]
    regions = (item.split(",") if isinstance(item, str) else _spelt_list(item) for item in items)
    return [[_spelt_number(number, int) for number in region] for region in regions]
