"""A thread and a short queue in front of each output, so that none can hold up another."""

import errno
import logging
import math
import time
from threading import Thread
from typing import Generic, Literal, Protocol, TypeVar

import av

from damenet.core.queues import BoundedQueue
from damenet.errors import DamenetError, one_line

logger = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
State = Literal["starting", "ok", "unreachable", "failed"]
RETRY_S = 5.0
_FAILURE_SHOWN_S = 1.5  # longer than the status takes to be read again
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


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

    def __init__(self, sink: Sink[T], depth: int, live: bool, stuck_s: float) -> None:
        """A live sink that spends longer than `stuck_s` on one item is reported as stuck."""
        self.name = sink.name
        self.failure: str | None = None
        """The first thing that went wrong, even if the sink has since recovered."""
        self.hopeless = False
        """It has never worked, though not for lack of room; or its reader has gone."""
        self._failing = self._has_worked = False
        self.dropped = 0
        self._sink, self._live, self._stuck_s = sink, live, stuck_s
        self._state: tuple[State, str | None] = ("starting", None)
        self._last_failure = "", -math.inf
        self._busy_since_s: float | None = None
        self._items = BoundedQueue[T](depth, live)
        self._thread = Thread(target=self._drain, name=f"output {sink.name}", daemon=True)
        self._thread.start()

    @property
    def state(self) -> tuple[State, str | None]:
        """How the sink stands now, and why if something is wrong."""
        since_s, state = self._busy_since_s, self._state
        stuck = self._live and since_s and time.monotonic() - since_s > self._stuck_s
        if stuck and state[1] is None:
            return "failed", f"stuck for more than {self._stuck_s:g} s"
        reason, failed_s = self._last_failure
        recent = time.monotonic() - failed_s < _FAILURE_SHOWN_S and self._thread.is_alive()
        return ("failed", reason) if recent else state

    def put(self, item: T) -> None:
        if self._items.put(item) and self._state[0] != "unreachable":
            self.dropped += 1

    def finish(self) -> None:
        """Take nothing more; write what is queued, then close the sink."""
        self._items.close()
        if self._state[0] == "unreachable":  # each key picture would wait out a time-out
            self._items.take_all()

    def join(self, timeout_s: float | None) -> bool:
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def wait(self, timeout_s: float | None) -> None:
        if not self.join(timeout_s):
            self.failure = self.failure or f"{self.name} was still busy at the end"

    def _drain(self) -> None:
        retry_at_s = 0.0
        for item in self._items:
            if self._failing and (not self._live or time.monotonic() < retry_at_s):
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

    def _close_sink(self, quietly: bool = False) -> None:
        try:
            self._sink.close()
        except Exception as error:
            if not quietly:  # after a failure, this one would hide the cause
                self._fail(error)

    def _succeed(self) -> None:
        if self._state[1] is not None:
            logger.info("%s works again", self.name)
        self._state, self._failing = ("ok", None), False
        self._has_worked, self.hopeless = True, False

    def _miss(self, error: Unreachable) -> None:
        if not self._live:
            self._fail(error)
        elif self._state != ("unreachable", str(error)):
            self._state = ("unreachable", str(error))
            logger.warning("cannot reach %s (%s); still trying", self.name, error)

    def _fail(self, error: Exception) -> None:
        reason = reason_for(error)
        self.failure = self.failure or f"cannot write {self.name}: {reason}"
        passing = isinstance(error, Setback) or getattr(error, "errno", None) in _DISK_FULL
        self._failing = not (self._live and passing)
        self.hopeless = isinstance(error, BrokenPipeError) or not (passing or self._has_worked)
        if self._live and self._state != ("failed", reason):
            when = f"every {RETRY_S:g} s" if self._failing else "at once"
            logger.warning("cannot write %s: %s; trying again %s", self.name, reason, when)
        self._state, self._last_failure = ("failed", reason), (reason, time.monotonic())


def reason_for(error: Exception) -> str:
    """Without the file's name or URL, which the message around it gives."""
    if isinstance(error, OSError | av.FFmpegError) and error.strerror:
        return error.strerror
    return one_line(error)
