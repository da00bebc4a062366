"""The controls as a node's parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from damenet.core.factors import FACTORS
from damenet.errors import DamenetError
from damenet.runtime.app.monitor import Monitor

_FACTOR = "factor."
_DESCRIPTIONS = {
    "bypass": "true sends the picture on as it came",
    "tier": "auto, tone, video or photo",
    "min_fps": "use the tone tier rather than fall below this rate; 0 for never",
    "strength": "from 0, the input, to 1",
    "protect": "regions to leave as they came: X,Y,W,H with spaces between regions",
    **{_FACTOR + factor: "off, auto or on" for factor in FACTORS},
}


def offer_parameters(node: Any, monitor: Monitor) -> None:
    """They start as the flags set them, unless ROS's own arguments say otherwise."""
    controls = monitor.controls
    values = controls | {_FACTOR + name: switch for name, switch in controls["factor"].items()}
    values["protect"] = " ".join(",".join(map(str, region)) for region in controls["protect"])
    overridden = {}
    for name, description in _DESCRIPTIONS.items():
        # ROS reads 1 as an integer, and a bare on or off as true or false.
        descriptor = ParameterDescriptor(description=description, dynamic_typing=True)
        value = node.declare_parameter(name, values[name], descriptor).value
        if value != values[name]:
            overridden[name] = value
    monitor.change(_as_controls(overridden), "ROS")

    def on_set(parameters: Iterable[Any]) -> Any:
        try:
            ours = {each.name: each.value for each in parameters if each.name in _DESCRIPTIONS}
            monitor.change(_as_controls(ours), "ROS")
        except DamenetError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)


def _as_controls(parameters: Mapping[str, Any]) -> dict[str, Any]:
    controls: dict[str, Any] = {}
    for name, value in parameters.items():
        if value is None:
            raise DamenetError(f"refused: {name} needs a value")
        if name.startswith(_FACTOR):
            controls.setdefault("factor", {})[name.removeprefix(_FACTOR)] = value
        elif name == "protect" and isinstance(value, str):
            controls[name] = value.split()
        else:
            controls[name] = (
                list(value) if name == "protect" and hasattr(value, "__iter__") else value
            )
    return controls
