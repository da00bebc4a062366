"""A MAVLink 2 link over UDP or a serial port, reopened whenever it breaks."""

import logging
import re
import time
from collections import deque
from typing import Any

from pymavlink import mavutil
from pymavlink.dialects.v20 import common as mavlink

from damenet.errors import DamenetError
from damenet.runtime.app.mavlink.framing import Framer

logger = logging.getLogger(__name__)

_UDP = re.compile(r"(udpin|udpout|udp):([\w.-]+:([0-9]{1,5}))")
_SERIAL = re.compile(r"(/dev/[^,]+|COM[0-9]+)(?:[,:]([0-9]+))?")
_BAUD = 115200
_READ_BYTES = 4096
_REOPEN_S = 1.0
_ECHOES = 256


class Link:
    """`mav` sends. pymavlink's own connections choose their protocol version through the process's
    environment, so here they only carry the bytes."""

    def __init__(self, address: str, system: int, component: int) -> None:
        self._udp, self._serial = _UDP.fullmatch(address), _SERIAL.fullmatch(address)
        if not self._serial and not (self._udp and 0 < int(self._udp[3]) < 65536):
            raise DamenetError(
                f"--mavlink takes udpout:HOST:PORT, udpin:HOST:PORT or /dev/PORT,BAUD, "
                f"not {address}"
            )
        self._address = address
        self.mav = mavlink.MAVLink(self, system, component)
        self.problem: str | None = None
        """Why the link is not open."""
        self._framer = Framer()
        self._sent: deque[bytes] = deque(maxlen=_ECHOES)
        self._port: Any = None
        self._reopen_at_s = 0.0
        self._open()

    def write(self, data: bytes) -> None:
        if self._port is not None:
            self._sent.append(bytes(data))
            self._port.write(data)

    def receive(self, timeout_s: float) -> list[Any]:
        if self._port is None:
            time.sleep(timeout_s)
            if time.monotonic() >= self._reopen_at_s:
                self._open()
            return []
        try:
            data = self._port.recv(_READ_BYTES) if self._port.select(timeout_s) else b""
        except OSError as error:
            self._fail(error)
            return []
        messages = self._framer.feed(data) if data else []
        # A router may hand our own messages back.
        return [message for message in messages if bytes(message.get_msgbuf()) not in self._sent]

    def close(self) -> None:
        port, self._port = self._port, None
        if port is not None:
            port.close()

    def _open(self) -> None:
        try:
            if self._udp:
                self._port = mavutil.mavudp(self._udp[2], input=self._udp[1] != "udpout")
            elif self._serial:
                self._port = mavutil.mavserial(self._serial[1], int(self._serial[2] or _BAUD))
        except OSError as error:
            self._fail(error)
        else:
            self.problem = None
            ids = self.mav.srcSystem, self.mav.srcComponent
            logger.info("MAVLink camera on %s, system %d, component %d", self._address, *ids)

    def _fail(self, error: OSError) -> None:
        if not self.problem:
            logger.warning("cannot use MAVLink on %s (%s); still trying", self._address, error)
        self.problem, self._reopen_at_s = f"{self._address}: {error}", time.monotonic() + _REOPEN_S
        self.close()
