"""A thread and a short queue in front of each output, so that none can hold up another."""

import logging
import time
from collections import deque
from threading import Condition, Thread
from typing import Generic, Literal, Protocol, TypeVar

import av

from damenet.errors import DamenetError

logger = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
State = Literal["starting", "ok", "unreachable", "failed"]
RETRY_S = 5.0


class Setback(DamenetError):
    """Something was lost, but the sink can start afresh at once."""


class Unreachable(DamenetError):
    """In flight a link comes and goes. That is no failure, and the next key picture tries again."""


class Sink(Protocol[T_contra]):
    name: str

    def write(self, item: T_contra, /) -> bool | None:
        """False if the item was passed over, which says nothing of the sink's health."""

    def close(self) -> None:
        """Finish what is open. A later `write` starts afresh."""


class Outlet(Generic[T]):
    """When live, a full queue loses its oldest item, and a sink that fails is tried again.

    Otherwise `put` waits for room, and the first failure is final.
    """

    def __init__(self, sink: Sink[T], depth: int, live: bool, patience_s: float = 5.0) -> None:
        """A live sink that spends longer than `patience_s` on one item is reported as stuck."""
        self.name = sink.name
        self.failure: str | None = None
        """The first thing that went wrong, even if the sink has since recovered."""
        self.failing = False
        self.dropped = 0
        self._sink, self._depth, self._live, self._patience_s = sink, depth, live, patience_s
        self._state: tuple[State, str | None] = ("starting", None)
        self._busy_since_s: float | None = None
        self._items: deque[T] = deque()
        self._changed = Condition()
        self._closing = False
        self._thread = Thread(target=self._drain, name=f"output {sink.name}", daemon=True)
        self._thread.start()

    @property
    def state(self) -> tuple[State, str | None]:
        """How the sink stands now, and why if something is wrong."""
        since_s, state = self._busy_since_s, self._state
        stuck = self._live and since_s and time.monotonic() - since_s > self._patience_s
        if stuck and state[1] is None:
            return "failed", f"stuck for more than {self._patience_s:g} s"
        return state

    def put(self, item: T) -> None:
        with self._changed:
            if not self._live:
                self._changed.wait_for(lambda: len(self._items) < self._depth or self._closing)
            if self._closing:
                return
            if len(self._items) >= self._depth:
                self._items.popleft()
                self.dropped += self._state[0] != "unreachable"
            self._items.append(item)
            self._changed.notify_all()

    def finish(self) -> None:
        """Take nothing more; write what is queued, then close the sink."""
        with self._changed:
            self._closing = True
            if self._state[0] == "unreachable":  # each key picture would wait out a time-out
                self._items.clear()
            self._changed.notify_all()

    def join(self, timeout_s: float | None) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def wait(self, timeout_s: float | None) -> None:
        if not self.join(timeout_s):
            self.failure = self.failure or f"{self.name} was still busy at the end"

    def _drain(self) -> None:
        retry_at_s = 0.0
        while (item := self._take()) is not None:
            if self.failing and (not self._live or time.monotonic() < retry_at_s):
                continue
            self._busy_since_s = time.monotonic()
            try:
                if self._sink.write(item) is not False:
                    self._succeed()
            except Unreachable as error:
                self._miss(error)
            except Exception as error:
                self._fail(error)
                self._close_sink(quietly=True)
                retry_at_s = time.monotonic() + RETRY_S
            self._busy_since_s = None
        self._close_sink()

    def _take(self) -> T | None:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closing)
            self._changed.notify_all()
            return self._items.popleft() if self._items else None

    def _close_sink(self, quietly: bool = False) -> None:
        try:
            self._sink.close()
        except Exception as error:
            if not quietly:  # after a failure, this one would hide the cause
                self._fail(error)

    def _succeed(self) -> None:
        if self._state[1] is not None:
            logger.info("%s works again", self.name)
        self._state, self.failing = ("ok", None), False

    def _miss(self, error: Unreachable) -> None:
        if not self._live:
            self._fail(error)
        elif self._state != ("unreachable", str(error)):
            self._state = ("unreachable", str(error))
            logger.warning("cannot reach %s (%s); still trying", self.name, error)

    def _fail(self, error: Exception) -> None:
        reason = reason_for(error)
        self.failure = self.failure or f"cannot write {self.name}: {reason}"
        self.failing = not (self._live and isinstance(error, Setback))
        if self._live and self._state != ("failed", reason):
            when = f"every {RETRY_S:g} s" if self.failing else "at once"
            logger.warning("cannot write %s: %s; trying again %s", self.name, reason, when)
        self._state = ("failed", reason)


def reason_for(error: Exception) -> str:
    """Without the file's name or URL, which FFmpeg's errors quote with its password."""
    if isinstance(error, OSError | av.FFmpegError) and error.strerror:
        return error.strerror
    return str(error) if isinstance(error, DamenetError) else repr(error)
