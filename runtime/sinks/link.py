"""What every network output does: join at a key picture, keep a file's pace, outlive its peer."""

import logging
import time
from abc import ABC, abstractmethod
from contextlib import suppress

import av

from damenet.runtime.sinks.h264 import KeyGate, Muxer
from damenet.runtime.sinks.outlet import Unreachable, reason_for
from damenet.runtime.sources.bitstream import TICKS_PER_S, Picture

logger = logging.getLogger(__name__)


class Link(ABC):
    def __init__(self, name: str, live: bool) -> None:
        self.name = name
        self._live = live
        self._gate = KeyGate()
        self._origin_s: float | None = None
        self._announced = False

    def write(self, picture: Picture) -> bool:
        if not self._gate.admits(picture):
            return False
        try:
            if self._origin_s is None:
                self._connect(picture)
                self._origin_s = time.monotonic() - picture.pts / TICKS_PER_S
            if not self._live:  # a file may be restored faster than it plays
                time.sleep(max(0.0, self._origin_s + picture.pts / TICKS_PER_S - time.monotonic()))
            self._send(picture)
        except (OSError, av.FFmpegError) as error:
            self._drop()
            raise Unreachable(reason_for(error)) from None
        if not self._announced:
            self._announced = True
            logger.info("sending to %s", self.name)
        return True

    def close(self) -> None:
        self._drop()

    def _drop(self) -> None:
        self._origin_s, self._gate = None, KeyGate()
        with suppress(OSError, av.FFmpegError):  # it can only repeat what sending has reported
            self._disconnect()

    @abstractmethod
    def _connect(self, key: Picture) -> None: ...

    @abstractmethod
    def _send(self, picture: Picture) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...


class MuxedLink(Link):
    """A link whose muxer runs in this process, because opening it never waits on the network."""

    def __init__(self, name: str, live: bool) -> None:
        super().__init__(name, live)
        self._muxer: Muxer | None = None

    @abstractmethod
    def _open(self) -> av.container.OutputContainer: ...

    def _connect(self, key: Picture) -> None:
        self._muxer = Muxer(self._open(), key)

    def _send(self, picture: Picture) -> None:
        assert self._muxer
        self._muxer.write(picture)

    def _disconnect(self) -> None:
        muxer, self._muxer = self._muxer, None
        if muxer is not None:
            muxer.close()
