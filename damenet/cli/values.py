"""Argument types that several commands share."""

import re
from argparse import ArgumentTypeError
from pathlib import Path

from damenet.configs.stream import NAMED_SIZES_HW
from damenet.core.photos import MIN_PHOTO_SIDE
from damenet.errors import DamenetError
from damenet.mdur.tasks import GROUPS, SEEN, UNSEEN, Task, parse_task

_MAX_SIDE = 4096
_TASK_SETS = {"seen": SEEN, "unseen": UNSEEN, "single": GROUPS["seen single"]}


def seed(text: str) -> int:
    return _at_least(0, text)


def count(text: str) -> int:
    return _at_least(1, text)


def tasks(text: str) -> tuple[Task, ...]:
    """Task names, and `seen`, `unseen` or `single`, between commas."""
    names = [name.strip() for name in text.split(",")]
    try:
        found = [task for name in names for task in _TASK_SETS.get(name) or [parse_task(name)]]
    except DamenetError as error:
        raise ArgumentTypeError(str(error)) from error
    return tuple(dict.fromkeys(found))


def output_folder(text: str) -> Path:
    if Path(text).is_file():
        raise ArgumentTypeError(f"{text} is a file: name a folder")
    return Path(text)


def size_hw(text: str) -> tuple[int, int]:
    if text in NAMED_SIZES_HW:
        return NAMED_SIZES_HW[text]
    sides = re.fullmatch(r"(\d+)x(\d+)", text)
    if not sides or not all(MIN_PHOTO_SIDE <= int(side) <= _MAX_SIDE for side in sides.groups()):
        raise ArgumentTypeError(
            f"expected {', '.join(NAMED_SIZES_HW)}, or WIDTHxHEIGHT with sides from "
            f"{MIN_PHOTO_SIDE} to {_MAX_SIDE}, not {text!r}"
        )
    return int(sides[2]), int(sides[1])


def _at_least(lowest: int, text: str) -> int:
    if not text.isdecimal() or int(text) < lowest:
        raise ArgumentTypeError(f"expected a whole number from {lowest} up, not {text!r}")
    return int(text)
