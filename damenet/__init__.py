"""Restore drone video on board. `Restorer`, `open_source` and `open_stream` are the whole API."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from damenet.errors import DamenetError
from damenet.layout import Finder

if TYPE_CHECKING:
    from damenet.runtime.app.stream import open_stream
    from damenet.runtime.live.inputs import open_source
    from damenet.runtime.restorer import Restorer, Result, Session

__version__ = "0.2.0"
__all__ = ["DamenetError", "Restorer", "Result", "Session", "open_source", "open_stream"]

sys.meta_path.insert(0, Finder())

_HOMES = {
    "Restorer": "restorer",
    "Result": "restorer",
    "Session": "restorer",
    "open_source": "live.inputs",
    "open_stream": "app.stream",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'damenet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"damenet.runtime.{_HOMES[name]}"), name)
