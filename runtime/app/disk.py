"""The free space where the recordings go."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

_PERIOD_S = 2.0


class DiskGauge:
    """Reads in its own thread, since a failing disk can take long to answer."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.free_gb: float | None = None
        """On the fullest of the disks. None with nothing to record, or no answer yet."""
        self._paths = paths
        self._closed = Event()
        if paths:
            Thread(target=self._keep_reading, name="disk", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _keep_reading(self) -> None:
        while not self._closed.is_set():
            readings = [gb for path in self._paths if (gb := _free_gb(path)) is not None]
            self.free_gb = min(readings, default=None)
            self._closed.wait(_PERIOD_S)


def _free_gb(path: Path) -> float | None:
    for folder in (path, *path.parents):  # the nearest that exists is where it will be made
        with suppress(OSError):
            return shutil.disk_usage(folder).free / 1e9
    return None
