"""Cut a stream of bytes into MAVLink messages, so that a broken one costs no other.

pymavlink's own parser takes a broken message's length on trust, and swallows what follows.
"""

import re
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

_V1, _V2 = mavlink.PROTOCOL_MARKER_V1, mavlink.PROTOCOL_MARKER_V2
_MARKER = re.compile(b"[%c%c]" % (_V1, _V2))
_CHECKSUM_BYTES = 2


class Framer:
    def __init__(self) -> None:
        self._decoder = mavlink.MAVLink(None)
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Any]:
        """A message may span several reads, as from a serial port or a bridge to one. But if a
        read opens with a whole message, the rest of the last one is never coming."""
        if self._unfinished and not self._decode(data, 0):
            data = self._unfinished + data
        messages, start, self._unfinished = [], 0, b""
        while marker := _MARKER.search(data, start):
            start = marker.start()
            end = _end(data, start)
            if end > len(data):
                self._unfinished = data[start:]
                break
            if message := self._decode(data, start):
                messages.append(message)
            start = end if message else start + 1
        return messages

    def _decode(self, data: bytes, start: int) -> Any:
        end = _end(data, start)
        if end > len(data) or data[start] not in (_V1, _V2):
            return None
        try:
            message = self._decoder.decode(bytearray(data[start:end]))
        except mavlink.MAVError:
            return None
        # Another dialect's message has no checksum that we can test, only a believable end.
        unchecked = isinstance(message, mavlink.MAVLink_unknown)
        return None if unchecked and end < len(data) and data[end] not in (_V1, _V2) else message


def _end(data: bytes, start: int) -> int:
    if len(data) - start < 3:
        return len(data) + 1
    marker, payload_bytes, flags = data[start : start + 3]
    if marker == _V1:
        return int(start + mavlink.HEADER_LEN_V1 + payload_bytes + _CHECKSUM_BYTES)
    signature = mavlink.MAVLINK_SIGNATURE_BLOCK_LEN if flags & mavlink.MAVLINK_IFLAG_SIGNED else 0
    return int(start + mavlink.HEADER_LEN_V2 + payload_bytes + _CHECKSUM_BYTES + signature)
