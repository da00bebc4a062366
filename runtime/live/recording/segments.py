"""Name a recording's files so that none is overwritten, and keep them under a disk cap."""

import logging
import os
import re
import shutil
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from damenet.runtime.live.outputs.outlet import Setback

logger = logging.getLogger(__name__)

SEGMENT_MARK = "damenet-segment-v1"
"""In the header of each file that a cap may delete. A matching name is not proof enough."""
RESERVE_BYTES = 64_000_000
"""What a cap leaves free on the disk, for the system and for closing files."""
_HEADER_BYTES = 4096
_SEGMENTS_IN_CAP = 8


def numbered_files(path: Path, *other_suffixes: str) -> dict[int, Path]:
    """`flight-00001.mp4` and the like, for `flight.mp4`."""
    suffixes = "|".join(map(re.escape, (path.suffix, *other_suffixes)))
    pattern = re.compile(rf"{re.escape(path.stem)}-([0-9]{{5,}})(?:{suffixes})")
    siblings = path.parent.iterdir() if path.parent.is_dir() else ()
    matches = ((pattern.fullmatch(sibling.name), sibling) for sibling in siblings)
    return {int(match[1]): sibling for match, sibling in matches if match}


def claim_file(path: Path, numbered: bool, number: int) -> tuple[Path, int]:
    """Create an empty file that did not exist: `path` itself, or else one numbered past `number`.

    Returns it, and the highest number used.
    """
    while True:
        number += numbered
        candidate = path.with_name(f"{path.stem}-{number:05}{path.suffix}") if numbered else path
        try:
            candidate.touch(exist_ok=False)
        except FileExistsError:
            numbered = True
        else:
            return candidate, number


def check_still_there(path: Path, descriptor: int) -> None:
    """Writing to a file that has been removed succeeds, and keeps nothing."""
    try:
        if os.path.samestat(path.stat(), os.fstat(descriptor)):
            return
    except (FileNotFoundError, NotADirectoryError):
        pass
    raise Setback(f"{path} was removed or moved while it was being written")


def _is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        return SEGMENT_MARK.encode() in file.read(_HEADER_BYTES)


class DiskCap:
    """Deletes the oldest finished segments of one recording, earlier runs' included.

    Past `max_bytes` it deletes at once. On a full disk it deletes only as fast as new data needs
    room, or another program that filled the disk for a moment would cost every earlier flight.
    """

    def __init__(
        self,
        path: Path,
        max_bytes: int,
        is_ours: Callable[[Path], bool] = _is_marked,
        frees_disk: bool = True,
    ) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._is_ours, self._frees_disk = is_ours, frees_disk
        self._finished: deque[tuple[Path, int]] = deque()
        self._total_bytes = 0
        self._freed_bytes = 0
        """Deleted for a full disk, less the new data since."""
        self.making_room = False

    def survey(self, numbered: dict[int, Path]) -> None:
        """Call between segments: the user may have moved some away since."""
        files = [file for _, file in sorted(numbered.items())]
        self._finished = deque((f, f.stat().st_size) for f in files if self._may_delete(f))
        self._total_bytes = sum(size for _, size in self._finished)

    def count(self, new_bytes: int) -> None:
        """Call for all new data, whether or not there is room for it."""
        self._freed_bytes = max(0, self._freed_bytes) - new_bytes

    def is_full(self, open_bytes: int) -> bool:
        """Whether the open segment should end, so that no deletion takes much at once."""
        return open_bytes >= self._limit_bytes(open_bytes) / _SEGMENTS_IN_CAP

    def make_room(self, open_bytes: int) -> None:
        while self._finished and self._total_bytes + open_bytes > self._max_bytes:
            self._delete_oldest(logging.INFO, "the disk cap is reached")
        while self._finished and self._freed_bytes < 0 and self._is_short(open_bytes):
            self._freed_bytes += self._delete_oldest(logging.WARNING, "the disk is full")
            self.making_room = True
        if self._freed_bytes < 0:
            self.making_room = False

    def _delete_oldest(self, level: int, why: str) -> int:
        file, size = self._finished.popleft()
        self._total_bytes -= size
        file.unlink(missing_ok=True)
        logger.log(level, "deleted %s, as %s", file, why)
        return size

    def _is_short(self, open_bytes: int) -> bool:
        return self._total_bytes + open_bytes > self._limit_bytes(open_bytes)

    def _limit_bytes(self, open_bytes: int) -> float:
        """The cap, or what the disk can hold if that is less."""
        with suppress(FileNotFoundError):  # the writer will notice that its folder has gone
            if self._frees_disk:
                room = self._total_bytes + open_bytes + shutil.disk_usage(self._path.parent).free
                return min(self._max_bytes, room - min(RESERVE_BYTES, room / 4))
        return self._max_bytes

    def _may_delete(self, path: Path) -> bool:
        try:
            return not path.is_symlink() and path.is_file() and self._is_ours(path)
        except PermissionError:
            return False
