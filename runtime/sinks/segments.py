"""Name a recording's files so that none is overwritten, and keep them under a disk cap."""

import logging
import re
from collections import deque
from pathlib import Path

logger = logging.getLogger(__name__)

SEGMENT_MARK = "damenet-segment-v1"
"""In the header of each file that a cap may delete. A matching name is not proof enough."""
_HEADER_BYTES = 4096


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


class DiskCap:
    """Deletes the oldest finished segments of one recording, earlier runs' included."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._finished: deque[tuple[Path, int]] = deque()
        self._total_bytes = 0

    def survey(self) -> None:
        """Call between segments: the user may have moved some away since."""
        files = [file for _, file in sorted(numbered_files(self._path).items())]
        self._finished = deque((file, file.stat().st_size) for file in files if _is_ours(file))
        self._total_bytes = sum(size for _, size in self._finished)

    def make_room(self, open_bytes: int) -> None:
        while self._finished and self._total_bytes + open_bytes > self._max_bytes:
            file, size = self._finished.popleft()
            self._total_bytes -= size
            file.unlink(missing_ok=True)
            logger.info("deleted %s to stay under the disk cap", file)


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return SEGMENT_MARK.encode() in file.read(_HEADER_BYTES)
    except PermissionError:
        return False
