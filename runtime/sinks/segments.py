"""Name a recording's files so that none is overwritten, and keep them under a disk cap."""

import logging
import os
import re
import shutil
from collections import deque
from collections.abc import Callable
from pathlib import Path

from damenet.runtime.sinks.outlet import Setback

logger = logging.getLogger(__name__)

SEGMENT_MARK = "damenet-segment-v1"
"""In the header of each file that a cap may delete. A matching name is not proof enough."""
RESERVE_BYTES = 64_000_000
"""What a cap leaves free on the disk, for the system and for closing files."""
_HEADER_BYTES = 4096
_SEGMENTS_IN_CAP = 8


def numbered_files(path: Path) -> dict[int, Path]:
    """`flight-00001.mp4` and the like, for `flight.mp4`."""
    pattern = re.compile(rf"{re.escape(path.stem)}-([0-9]{{5,}}){re.escape(path.suffix)}")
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

    The limit is `max_bytes`, or what the disk can hold if that is less.
    """

    def __init__(
        self,
        path: Path,
        max_bytes: int,
        is_ours: Callable[[Path], bool] = _is_marked,
        reserve_share: float = 1.0,
    ) -> None:
        """Of two caps on a full disk, the one with the larger `reserve_share` makes the room."""
        self._path, self._max_bytes = path, max_bytes
        self._is_ours, self._reserve_share = is_ours, reserve_share
        self._finished: deque[tuple[Path, int]] = deque()
        self._total_bytes = 0

    def survey(self) -> None:
        """Call between segments: the user may have moved some away since."""
        files = [file for _, file in sorted(numbered_files(self._path).items())]
        self._finished = deque((f, f.stat().st_size) for f in files if self._may_delete(f))
        self._total_bytes = sum(size for _, size in self._finished)

    def is_full(self, open_bytes: int) -> bool:
        """Whether the open segment should end, so that no deletion takes much at once."""
        return open_bytes >= self._limit_bytes(open_bytes) / _SEGMENTS_IN_CAP

    def make_room(self, open_bytes: int) -> None:
        while self._finished and self._total_bytes + open_bytes > self._limit_bytes(open_bytes):
            why = "the disk is full"
            if self._total_bytes + open_bytes > self._max_bytes:
                why = "the disk cap is reached"
            file, size = self._finished.popleft()
            self._total_bytes -= size
            file.unlink(missing_ok=True)
            logger.info("deleted %s, as %s", file, why)

    def _limit_bytes(self, open_bytes: int) -> float:
        try:
            free_bytes = shutil.disk_usage(self._path.parent).free
        except FileNotFoundError:  # the writer will notice that its folder has gone
            return self._max_bytes
        room_bytes = self._total_bytes + open_bytes + free_bytes
        reserve_bytes = min(RESERVE_BYTES, room_bytes / 4) * self._reserve_share
        return min(self._max_bytes, room_bytes - reserve_bytes)

    def _may_delete(self, path: Path) -> bool:
        try:
            return not path.is_symlink() and path.is_file() and self._is_ours(path)
        except PermissionError:
            return False
