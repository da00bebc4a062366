"""The user's material, and the frames that are cut from it."""

import importlib
from typing import Any

_RELEASED_HERE = {
    **dict.fromkeys(
        ["Batch", "Batches", "PhotoPool", "Sample", "mask_with_errors"], "data.batches"
    ),
    "PerceiverBatches": "stages.perceiver",
    **dict.fromkeys(["RestorerBatches", "is_bordered"], "stages.restorer"),
}


def __getattr__(name: str) -> Any:
    if name not in _RELEASED_HERE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"damenet.train.{_RELEASED_HERE[name]}"), name)
