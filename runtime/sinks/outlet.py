"""A thread and a short queue in front of each output, so that none can hold up another."""

import logging
import time
from collections import deque
from threading import Condition, Thread
from typing import Generic, Protocol, TypeVar

import av

from damenet.errors import DamenetError

logger = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
RETRY_S = 5.0


class Sink(Protocol[T_contra]):
    name: str

    def write(self, item: T_contra, /) -> None: ...

    def close(self) -> None:
        """Finish what is open. A later `write` starts afresh."""


class Outlet(Generic[T]):
    """When live, a full queue loses its oldest item, and a sink that fails is tried again.

    Otherwise `put` waits for room, and the first failure is final.
    """

    def __init__(self, sink: Sink[T], depth: int, live: bool) -> None:
        self.name = sink.name
        self.failure: str | None = None
        """The first thing that went wrong, even if the sink has since recovered."""
        self.failing = False
        self.dropped = 0
        self._sink, self._depth, self._live = sink, depth, live
        self._items: deque[T] = deque()
        self._changed = Condition()
        self._closing = False
        self._thread = Thread(target=self._drain, name=f"output {sink.name}", daemon=True)
        self._thread.start()

    def put(self, item: T) -> None:
        with self._changed:
            if not self._live:
                self._changed.wait_for(lambda: len(self._items) < self._depth or self._closing)
            if self._closing:
                return
            if len(self._items) >= self._depth:
                self._items.popleft()
                self.dropped += 1
            self._items.append(item)
            self._changed.notify_all()

    def finish(self) -> None:
        """Take nothing more; write what is queued, then close the sink."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def wait(self, timeout_s: float | None) -> None:
        self._thread.join(timeout_s)
        if self._thread.is_alive():
            self.failure = self.failure or f"{self.name} was still busy at the end"

    def _drain(self) -> None:
        retry_at_s = 0.0
        while (item := self._take()) is not None:
            if self.failing and (not self._live or time.monotonic() < retry_at_s):
                continue
            try:
                self._sink.write(item)
                self.failing = False
            except Exception as error:
                self._fail(error)
                self._close_sink()
                retry_at_s = time.monotonic() + RETRY_S
        self._close_sink()

    def _take(self) -> T | None:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closing)
            self._changed.notify_all()
            return self._items.popleft() if self._items else None

    def _close_sink(self) -> None:
        try:
            self._sink.close()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, OSError | av.FFmpegError) and error.strerror:
            reason = error.strerror
        else:
            reason = str(error) if isinstance(error, DamenetError) else repr(error)
        if self.failure is None:
            self.failure = f"cannot write {self.name}: {reason}"
            if self._live:
                logger.warning("%s; trying again every %g s", self.failure, RETRY_S)
        self.failing = True
