"""Argument types that several commands share."""

from argparse import ArgumentTypeError
from pathlib import Path

from damenet.core.photos import MIN_PHOTO_SIDE
from damenet.core.sizes import parse_size_hw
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
    try:
        return parse_size_hw(text, range(MIN_PHOTO_SIDE, _MAX_SIDE + 1))
    except ValueError as error:
        raise ArgumentTypeError(f"{error}, not {text!r}") from error


def _at_least(lowest: int, text: str) -> int:
    if not text.isdecimal() or int(text) < lowest:
        raise ArgumentTypeError(f"expected a whole number from {lowest} up, not {text!r}")
    return int(text)
