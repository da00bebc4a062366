"""Files' names, and writing so that a crash leaves the old file or the new, never half of one."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NAME_BYTES = 255
# Control characters, line breaks, and those that turn the direction of writing.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write; it takes `path`'s place once it is whole and on disk."""
    partial = partial_path(path)
    try:
        partial.unlink(missing_ok=True)  # one that a crash left may be a link to something else
        yield partial
        put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """The same on every run, so that the next one clears up after a crash."""
    return path.with_name(fitting_name(f".partial-{path.stem}", path.suffix))


def put_in_place(partial: Path, path: Path) -> None:
    with partial.open("rb+") as written:
        os.fsync(written.fileno())
    partial.replace(path)


def real_path(path: Path) -> Path:
    """Where `path` will lead once its folders are made: `new/../a.jpg` is `a.jpg`."""
    return Path(os.path.realpath(path))


def printable(text: str) -> str:
    """With what a terminal would obey written out as text, as a file's name may hold anything."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def same_file(first: Path, second: Path) -> bool:
    """By identity, which sees through links and a disk that is blind to case."""
    try:
        return first.samefile(second)
    except OSError:
        return False


def fitting_name(stem: str, ending: str) -> str:
    """`stem + ending`, or if a file system would refuse that, a shorter name that is as unique."""
    whole = os.fsencode(stem + ending)
    if len(whole) <= _NAME_BYTES:
        return stem + ending
    if len(os.fsencode(ending)) > _NAME_BYTES // 2:
        stem, ending = stem + ending, ""
    ending = f"~{hashlib.sha256(whole).hexdigest()[:8]}{ending}"
    while len(os.fsencode(stem + ending)) > _NAME_BYTES:
        stem = stem[:-1]
    return stem + ending
