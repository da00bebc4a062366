"""Read H.264 and H.265 out of bare RTP, as RFC 6184 and RFC 7798 pack them.

FFmpeg's reader takes the packets of a sender that has restarted for late ones, and drops them.
"""

import base64
import ipaddress
import os
import re
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from damenet.errors import DamenetError
from damenet.runtime.live.transport.assembly import Piece

_START_CODE = b"\0\0\0\1"
_HEADER = struct.Struct("!BBHII")
_MOST_SDP_BYTES = 16384  # what FFmpeg reads
_MOST_LATE, _MOST_MISSING = 100, 3000  # packets; past these, RFC 3550 takes a jump for a restart
_REORDER_S = 0.1


class Description(NamedTuple):
    """What an SDP file says of its video."""

    host: str
    """A multicast group, or else every address of this machine."""
    port: int
    payload_type: int
    codec: str | None
    """None for what is left to FFmpeg: another codec, or encryption."""
    parameter_sets: bytes


def read_sdp(path: str) -> Description:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
        raise DamenetError(f"{path} does not exist")
    try:
        with Path(path).open(errors="replace") as file:
            text = file.read(_MOST_SDP_BYTES)
    except OSError as error:
        raise DamenetError(f"cannot read {path}: {error.strerror}") from error
    video = re.search(
        r"^m=video ([1-9]\d{0,4})\S* +(\S+) +(\d{1,3})(.*?)(?=^m=|\Z)", text, re.M | re.S
    )
    hosts = re.findall(r"^c=IN IP([46]) +([^/\s]+)", text[: video.end()], re.M) if video else []
    if not video or not hosts or int(video[1]) > 65535:
        raise DamenetError(
            f"{path} describes no RTP video: it needs lines such as "
            "`c=IN IP4 0.0.0.0` and `m=video 5600 RTP/AVP 96`"
        )
    (version, named), lines = hosts[-1], video[4]
    host = "0.0.0.0" if version == "4" else "::"
    with suppress(ValueError):
        host = named if ipaddress.ip_address(named).is_multicast else host
    mapped = re.search(rf"a=rtpmap:{video[3]} +H26([45])/", lines, re.I)
    codec = {"4": "h264", "5": "hevc"}[mapped[1]] if mapped and "SAVP" not in video[2] else None
    coded = ",".join(re.findall(r"sprop-(?:parameter-sets|[vsp]ps)=([^;\s]+)", lines)).split(",")
    try:
        sets = b"".join(_START_CODE + base64.b64decode(f"{each}==") for each in coded if each)
    except ValueError:
        raise DamenetError(f"{path} has parameter sets that are not base64") from None
    return Description(host, int(video[1]), int(video[3]), codec, sets)


def read_rtp(datagrams: Iterable[bytes], codec: str, payload_type: int) -> Iterator[Piece]:
    """One piece for each packet, in Annex B form."""
    ours = (
        data
        for data in datagrams
        if len(data) > _HEADER.size and (data[0] >> 6, data[1] & 127) == (2, payload_type)
    )
    for data in _in_order(ours):
        flags, _, _, pts, _ = _HEADER.unpack_from(data)
        start = _HEADER.size + 4 * (flags & 15)
        if flags & 16:  # an extension
            start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4], "big")
        payload = data[start : len(data) - (data[-1] if flags & 32 else 0)]
        if len(payload) > 2:
            yield Piece(_annex_b(codec, payload), pts, time.monotonic())


def _in_order(packets: Iterable[bytes]) -> Iterator[bytes]:
    """A packet that is missing is waited for a moment. A sender that restarts is followed."""
    sender, expected, waiting_since_s = None, 0, 0.0
    held: dict[int, bytes] = {}
    for data in packets:
        _, _, sequence, _, source = _HEADER.unpack_from(data)
        ahead = (sequence - expected + 2**15) % 2**16 - 2**15
        if source != sender or not -_MOST_LATE <= ahead <= _MOST_MISSING:
            sender, expected, ahead, held = source, sequence, 0, {}
        if not held:
            waiting_since_s = time.monotonic()
        if ahead >= 0:
            held[expected + ahead] = data
        while held and (expected in held or time.monotonic() - waiting_since_s > _REORDER_S):
            expected = min(held) + 1
            yield held.pop(expected - 1)


def _annex_b(codec: str, payload: bytes) -> bytes:
    """A payload is one unit, several with their lengths, or a fragment of one."""
    first, is_hevc = payload[0], codec == "hevc"
    kind, header_bytes = (first >> 1 & 63, 2) if is_hevc else (first & 31, 1)
    rest = payload[header_bytes:]
    if kind == (49 if is_hevc else 28):
        own = first & 0x81 | (rest[0] & 63) << 1 if is_hevc else first & 0xE0 | rest[0] & 31
        opening = _START_CODE + bytes([own]) + payload[1:header_bytes]
        return (opening if rest[0] >= 0x80 else b"") + rest[1:]
    if kind != (48 if is_hevc else 24):
        return _START_CODE + payload
    joined = b""
    while rest:
        end = 2 + int.from_bytes(rest[:2], "big")
        joined, rest = joined + _START_CODE + rest[2:end], rest[end:]
    return joined
