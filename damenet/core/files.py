"""Writing a file so that a crash leaves the old one or the new one, never half of either."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NAME_BYTES = 255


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
