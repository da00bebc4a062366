"""Standard output and error that never block or fail, whether or not anyone reads them."""

import io
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import Condition, Thread
from typing import TextIO, cast

_MAX_WAITING_BYTES = 256 * 1024
_LAST_WORDS_S = 2.0


@contextmanager
def unblocked_console() -> Iterator[None]:
    """Replaces the streams themselves, so that warnings and the progress bar are covered too."""
    _fill_closed_descriptors()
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
            stack.enter_context(redirect(cast(TextIO, _Stream(stream, pump))))
        yield


def _fill_closed_descriptors() -> None:
    """Else a recording could be opened as descriptor 2, and take in a library's messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class _Pump:
    """Writes from its own thread. When too much is waiting, the oldest text is given up."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._lost_lines = 0
        self._closing = False
        self._changed = Condition()
        self._thread = Thread(target=self._drain, name="console", daemon=True)
        self._thread.start()

    def put(self, data: bytes) -> None:
        with self._changed:
            self._waiting.append(data)
            self._waiting_bytes += len(data)
            while self._waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 1:
                lost = self._waiting.popleft()
                self._waiting_bytes -= len(lost)
                self._lost_lines += lost.count(b"\n")
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(_LAST_WORDS_S)

    def _drain(self) -> None:
        while data := self._take():
            # Not through the stream's buffer, whose lock Python must be able to take as it exits.
            with suppress(OSError):
                while data:
                    data = data[os.write(self.descriptor, data) :]

    def _take(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            if self._lost_lines:
                self._waiting.appendleft(b"(%d lines were lost unread)\n" % self._lost_lines)
            data = b"".join(self._waiting)
            self._waiting.clear()
            self._waiting_bytes = self._lost_lines = 0
            return data


class _Stream(io.TextIOBase):
    def __init__(self, real: TextIO, pump: _Pump) -> None:
        self._real, self._pump = real, pump

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._real.encoding

    def fileno(self) -> int:
        return self._real.fileno()

    def isatty(self) -> bool:
        return self._real.isatty()

    def write(self, text: str) -> int:
        if text:
            self._pump.put(text.encode(self.encoding, "backslashreplace"))
        return len(text)
