"""What every network output does: join at a key picture, keep a file's pace, outlive its peer."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress

import av

from damenet.runtime.live.outputs.muxer import KeyGate
from damenet.runtime.live.outputs.outlet import Unreachable, reason_for
from damenet.runtime.live.transport.bitstream import TICKS_PER_S, Packet

logger = logging.getLogger(__name__)

Send = Callable[[Packet], object]


class Link(ABC):
    def __init__(self, name: str, live: bool, muxer_format: str) -> None:
        self.name, self.format = name, muxer_format
        self._live = live
        self._gate = KeyGate()
        self._send: Send | None = None
        self._opened = ExitStack()
        self._origin_s = 0.0
        self._announced = False

    def write(self, packet: Packet) -> bool:
        if not self._gate.admits(packet):
            return False
        try:
            if self._send is None:
                self._send = self._connect(packet)
                self._origin_s = time.monotonic() - packet.pts / TICKS_PER_S
            if not self._live:  # a file may be restored faster than it plays
                time.sleep(max(0.0, self._origin_s + packet.pts / TICKS_PER_S - time.monotonic()))
            self._send(packet)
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
        self._send, self._gate = None, KeyGate()
        with suppress(OSError, av.FFmpegError):  # it can only repeat what sending has reported
            self._opened.close()

    @abstractmethod
    def _connect(self, key: Packet) -> Send:
        """Whatever must be closed at a hang-up goes on `_opened`."""
