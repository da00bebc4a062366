"""Open a restorer with a config's controls, and change them in flight by the flags' names."""

import logging
from collections.abc import Mapping
from threading import Lock
from typing import Any, TypeVar

from damenet.configs.controls import ControlConfig
from damenet.core.factors import FACTORS
from damenet.core.settings import validated
from damenet.errors import DamenetError, one_line
from damenet.runtime.app.stand_in import AnyRestorer, StandIn
from damenet.runtime.restorer import Restorer

logger = logging.getLogger(__name__)

# Those that a model may refuse come first, so that no frame sees half of a refused change.
_ATTRIBUTES = {
    "tier": "tier",
    "protect": "protected",
    "factor": "factors",
    "strength": "strength",
    "min_fps": "min_fps",
    "bypass": "bypass",
}
_changing = Lock()

R = TypeVar("R", bound=AnyRestorer)


def open_restorer(config: ControlConfig) -> Restorer:
    return _with_controls(config, Restorer(config.model, config.backend))


def open_for_flight(config: ControlConfig) -> AnyRestorer:
    """A stand-in, if the model cannot be opened."""
    restorer: AnyRestorer
    try:
        restorer = Restorer(config.model, config.backend)
    except Exception as error:  # whatever it is, a pilot needs the picture more
        restorer = StandIn(one_line(error))
        logger.error("cannot open the model, so the raw picture goes out: %s", restorer.reason)
    return _with_controls(config, restorer)


def _with_controls(config: ControlConfig, restorer: R) -> R:
    """For a restorer just opened, which is closed again if its model refuses a control."""
    try:
        _assign(restorer, {name: getattr(config, name) for name in _ATTRIBUTES})
    except DamenetError:
        restorer.close()
        raise
    return restorer


def read_controls(restorer: AnyRestorer) -> dict[str, Any]:
    """Fit for JSON, and for `change_controls`."""
    values = {name: getattr(restorer, attribute) for name, attribute in _ATTRIBUTES.items()}
    values["factor"] = {factor: values["factor"].get(factor, "auto") for factor in FACTORS}
    values["protect"] = [list(region) for region in values["protect"]]
    return values


def change_controls(restorer: AnyRestorer, changes: Mapping[str, Any], origin: str) -> None:
    """Make every change, or raise DamenetError and make none. Factors not named stay as they are.

    `origin` says who asked, as in "the preview".
    """
    changes = {name.replace("-", "_"): value for name, value in changes.items()}
    try:
        if unknown := [name for name in changes if name not in _ATTRIBUTES]:
            raise DamenetError(
                f"refused: {unknown[0]!r} is not a control: use {', '.join(_ATTRIBUTES)}"
            )
        config = validated(ControlConfig, changes, "refused")
        values = {name: getattr(config, name) for name in _ATTRIBUTES if name in changes}
        with _changing:
            _assign(restorer, values)
    except DamenetError as error:
        logger.warning("from %s, %s", origin, error)
        raise
    for name, value in values.items():
        logger.info("%s set to %s from %s", name, _in_words(name, value), origin)


def _assign(restorer: AnyRestorer, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name == "factor":
            value = {**restorer.factors, **dict(value)}
        setattr(restorer, _ATTRIBUTES[name], value)


def _in_words(name: str, value: Any) -> str:
    if name == "factor":
        return " ".join(map("=".join, value)) or "what it was"
    if name == "protect":
        return " ".join(",".join(map(str, region)) for region in value) or "nothing"
    if name == "bypass":
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
