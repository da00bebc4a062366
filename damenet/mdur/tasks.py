"""The tasks: mixes of the eight factors."""

import re
from collections.abc import Iterable
from itertools import combinations
from typing import TypeAlias

import numpy as np

from damenet.core.factors import FACTORS as FACTORS
from damenet.core.factors import GLOBAL_FACTORS as GLOBAL_FACTORS
from damenet.core.factors import SPATIAL_FACTORS as SPATIAL_FACTORS
from damenet.core.frames import Floats
from damenet.errors import DamenetError

Task: TypeAlias = tuple[str, ...]
"""The factors present, in the order of `FACTORS`."""
CLEAN: Task = ()

_WORDS = {factor: factor for factor in FACTORS} | {"low": "low_light", "over": "over_exposure"}
_EXCLUSIVE = ({"rain", "snow"}, {"low_light", "over_exposure"})


def parse_task(name: str) -> Task:
    """Read `clean`, `low_light+haze` or CDD-11's `low_haze`."""
    if name.lower() == "clean":
        return CLEAN
    words = re.split(r"\+|_(?!light|exposure)", name.lower())
    for word in words:
        if word not in _WORDS:
            raise DamenetError(f"{word!r} in {name!r} is not a factor: use {', '.join(FACTORS)}")
    present = {_WORDS[word] for word in words}
    return tuple(factor for factor in FACTORS if factor in present)


def task_name(task: Task) -> str:
    return "+".join(task) or "clean"


def task_mask(task: Iterable[str]) -> Floats:
    """(8,) float32: 1 where the factor is present."""
    present = set(task)
    return np.array([factor in present for factor in FACTORS], np.float32)


def task_label(task: Task) -> Floats:
    """(9,) float32: the mask, then the clean bit."""
    return np.append(task_mask(task), np.float32(not task))


def task_prompt(task: Task) -> str:
    if not task:
        return "This image is clean."
    *rest, last = (factor.replace("_", " ") for factor in task)
    return f"This image contains {', '.join(rest) + ' and ' if rest else ''}{last}."


def _tasks(names: str) -> tuple[Task, ...]:
    return tuple(parse_task(name) for name in names.split())


GROUPS: dict[str, tuple[Task, ...]] = {
    "seen single": tuple((factor,) for factor in FACTORS),
    "seen double": _tasks(
        "rain+haze snow+haze low+haze low+rain low+snow low+noise blur+noise noise+artifact "
        "over+blur"
    ),
    "seen triple": _tasks("low+haze+rain low+haze+snow rain+haze+noise blur+noise+artifact"),
    "unseen double": _tasks(
        "low+blur low+artifact haze+blur haze+artifact haze+over rain+blur snow+noise over+noise "
        "rain+artifact"
    ),
    "unseen triple": _tasks("rain+haze+artifact low+blur+noise low+noise+artifact snow+haze+blur"),
    "unseen quad": _tasks(
        "low+blur+noise+artifact rain+haze+low+blur rain+haze+low+artifact snow+haze+low+blur "
        "snow+haze+low+artifact rain+haze+noise+artifact snow+haze+noise+artifact "
        "haze+over+blur+artifact rain+low+blur+noise"
    ),
}
SEEN = GROUPS["seen single"] + GROUPS["seen double"] + GROUPS["seen triple"]
UNSEEN = GROUPS["unseen double"] + GROUPS["unseen triple"] + GROUPS["unseen quad"]
TASKS = (CLEAN, *SEEN, *UNSEEN)
"""The benchmark's 44 tasks."""

MIXES: tuple[Task, ...] = tuple(
    mix
    for count in range(5)
    for mix in combinations(FACTORS, count)
    if not any(pair <= set(mix) for pair in _EXCLUSIVE)
)
"""Clean, and every mix of up to four factors that can occur together."""
