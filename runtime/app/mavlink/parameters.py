"""The controls as MAVLink parameters: floats, as PX4 and ArduPilot pack integers differently."""

from collections.abc import Sequence
from typing import Any, get_args

from damenet.configs.controls import Switch, TierChoice
from damenet.core.factors import FACTORS
from damenet.errors import DamenetError
from damenet.runtime.app.monitor import Monitor

_TIERS, _SWITCHES = get_args(TierChoice), get_args(Switch)
_FACTORS = {f"DAME_{factor.upper()[:10]}": factor for factor in FACTORS}
_NUMBERS = {"DAME_STRENGTH": "strength", "DAME_MIN_FPS": "min_fps"}
_SLOTS = 4
_MAX_PIXELS = 65535
_SIDES = {
    f"DAME_PROT{slot + 1}_{side}": (slot, place)
    for slot in range(_SLOTS)
    for place, side in enumerate("XYWH")
}
NAMES = ("DAME_BYPASS", "DAME_TIER", *_NUMBERS, *_FACTORS, *_SIDES)
"""In the order of their indices, which QGroundControl's actions rely on."""


class Parameters:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._slots: list[list[int]] = []
        """The regions, and empty ones: a station sets the four numbers of one in turn."""

    def read(self) -> dict[str, float]:
        controls = self._monitor.controls
        slots = self._synced(controls["protect"])
        values = {"DAME_BYPASS": controls["bypass"], "DAME_TIER": _TIERS.index(controls["tier"])}
        values |= {name: controls[control] for name, control in _NUMBERS.items()}
        values |= {name: _SWITCHES.index(controls["factor"][f]) for name, f in _FACTORS.items()}
        values |= {name: slots[slot][place] for name, (slot, place) in _SIDES.items()}
        return {name: float(values[name]) for name in NAMES}

    def write(self, name: str, value: float) -> None:
        """Raises DamenetError, and changes nothing, if the value is refused."""
        change: dict[str, Any]
        slots = [list(slot) for slot in self._synced(self._monitor.controls["protect"])]
        if name == "DAME_BYPASS":
            change = {"bypass": _chosen(name, value, (False, True))}
        elif name == "DAME_TIER":
            change = {"tier": _chosen(name, value, _TIERS)}
        elif name in _FACTORS:
            change = {"factor": {_FACTORS[name]: _chosen(name, value, _SWITCHES)}}
        elif name in _NUMBERS:
            change = {_NUMBERS[name]: round(value, 6)}  # 0.3 comes as 0.30000001
        else:
            slot, place = _SIDES[name]
            slots[slot][place] = _chosen(name, value, range(_MAX_PIXELS + 1))
            change = {"protect": _filled(slots)}
        self._monitor.change(change, "MAVLink")
        self._slots = slots

    def _synced(self, regions: list[list[int]]) -> list[list[int]]:
        if not self._slots or _filled(self._slots) != regions:  # changed by someone else
            self._slots = regions + [[0] * 4 for _ in range(_SLOTS - len(regions))]
        return self._slots


def _filled(slots: list[list[int]]) -> list[list[int]]:
    return [slot for slot in slots if slot[2] and slot[3]]


def _chosen(name: str, value: float, choices: Sequence[Any]) -> Any:
    if not (0 <= value < len(choices) and value == int(value)):
        raise DamenetError(f"refused: {name} takes a whole number from 0 to {len(choices) - 1}")
    return choices[int(value)]
