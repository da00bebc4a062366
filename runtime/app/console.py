"""Standard output and error that never block or fail, and an error stream that shows no secret."""

import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import Thread
from typing import Any, TextIO, cast

from damenet.core.queues import BoundedQueue
from damenet.errors import hide_secrets

_MAX_WAITING_BYTES = 256 * 1024
_LAST_WORDS_S = 2.0


@contextmanager
def unblocked_console() -> Iterator[None]:
    """Replaces the streams themselves, so that warnings and the progress bar are covered too."""
    _fill_closed_descriptors()
    sys.excepthook = _print_traceback  # which is called once the real streams are back
    pumps: list[_Pump] = []
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            stream = stream or stack.enter_context(open(os.devnull, "w"))  # noqa: PTH123
            try:
                descriptor = stream.fileno()
            except io.UnsupportedOperation:  # held in memory, so it cannot block
                continue
            # One queue for one terminal keeps the lines of the two streams in order.
            pump = next((p for p in pumps if os.path.sameopenfile(p.descriptor, descriptor)), None)
            if pump is None:
                pumps.append(pump := _Pump(descriptor))
                stack.callback(pump.close)
            queued = _Stream(stream, pump, hide_secrets if redirect is redirect_stderr else str)
            stack.enter_context(redirect(cast(TextIO, queued)))
        yield


def _print_traceback(*exception: Any) -> None:
    sys.stderr.writelines(map(hide_secrets, traceback.format_exception(*exception)))


def _fill_closed_descriptors() -> None:
    """Else a recording could be opened as descriptor 2, and take in a library's messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class _Pump:
    """Writes from its own thread. When too much is waiting, the oldest text is given up."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._waiting = BoundedQueue[bytes](_MAX_WAITING_BYTES, live=True, size=len)
        self._lost_lines = 0
        self._thread = Thread(target=self._drain, name="console", daemon=True)
        self._thread.start()

    def put(self, data: bytes) -> None:
        for lost in self._waiting.put(data):
            self._lost_lines += lost.count(b"\n")

    def close(self) -> None:
        self._waiting.close()
        self._thread.join(_LAST_WORDS_S)

    def _drain(self) -> None:
        told_lines = 0
        while data := b"".join(self._waiting.take_all()):
            if lost_lines := self._lost_lines - told_lines:
                data = b"(%d lines were lost unread)\n" % lost_lines + data
                told_lines += lost_lines
            # Not through the stream's buffer, whose lock Python must be able to take as it exits.
            with suppress(OSError):
                while data:
                    data = data[os.write(self.descriptor, data) :]


class _Stream(io.TextIOBase):
    def __init__(self, real: TextIO, pump: _Pump, shown: Callable[[str], str]) -> None:
        self._real, self._pump, self._shown = real, pump, shown

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._real.encoding

    def fileno(self) -> int:
        return self._real.fileno()

    def isatty(self) -> bool:
        return self._real.isatty()

    def write(self, text: str) -> int:
        if text:
            self._pump.put(self._shown(text).encode(self.encoding, "backslashreplace"))
        return len(text)
