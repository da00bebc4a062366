"""What a decoded frame says of itself: how it is turned, its fields, and what else it carries."""

import re
import struct
from contextlib import suppress
from fractions import Fraction
from itertools import count
from typing import Literal, NamedTuple

import av
import cv2
from av.filter import Graph
from av.sidedata.sidedata import SideDataContainer

from damenet.core.frames import Frame

Field = Literal["top", "bottom"]

_EMBEDDED = {
    "A53_CC": "closed captions",
    "SEI_UNREGISTERED": "data inside the video stream (SEI)",
    "SPHERICAL": "the 360-degree projection",
    "STEREO3D": "the stereo layout",
}
_ENCODERS_NOTE = re.compile(rb"x26[45] |Lavc")


class Turn(NamedTuple):
    """What a display matrix does to a picture, in this order."""

    transpose: bool = False
    mirror: bool = False
    """Left for right."""
    flip: bool = False
    """Top for bottom."""

    def apply(self, frame: Frame) -> Frame:
        if self.transpose:
            frame = cv2.transpose(frame)
        if self.mirror or self.flip:
            frame = cv2.flip(frame, -1 if self.mirror and self.flip else int(self.mirror))
        return frame


def turn_of(frame: av.VideoFrame) -> Turn:
    """An angle between the quarter turns goes to the nearest."""
    for kind, data in _side_data(frame):
        if kind == "DISPLAYMATRIX":
            a, b, _, c, d = struct.unpack_from("=5i", data)  # x' = ax + cy, y' = bx + dy
            return Turn(True, c < 0, b < 0) if abs(b) > abs(a) else Turn(False, a < 0, d < 0)
    quarters = round(frame.rotation / 90) % 4  # anticlockwise
    return Turn(quarters % 2 == 1, quarters >= 2, quarters in (1, 2))


def first_field_of(frame: av.VideoFrame) -> Field:
    """PyAV hides the frame's flag, and an MP4's header may say "top" of either."""
    graph = Graph()
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=Fraction(1))
    top_only = graph.add("select", "eq(interlace_type,TOPFIRST)")
    graph.link_nodes(source, top_only, graph.add("buffersink")).push(frame)
    try:
        graph.pull()
    except BlockingIOError:
        return "bottom"
    return "top"


def embedded_in(frame: av.VideoFrame) -> list[str]:
    """Words for what it carries that is lost when it is encoded again."""
    found = (kind for kind, data in _side_data(frame) if not _ENCODERS_NOTE.search(data))
    return [_EMBEDDED[kind] for kind in dict.fromkeys(found) if kind in _EMBEDDED]


def _side_data(frame: av.VideoFrame) -> list[tuple[str, bytes]]:
    """In PyAV 17, `frame.side_data` makes a cycle that keeps the picture in memory, and one kind
    that it does not know hides all the others."""
    found = []
    with suppress(IndexError, ValueError):
        container = SideDataContainer(frame)  # type: ignore[call-arg]
        for index in count():
            found.append((container[index].type.name, bytes(container[index])))
    return found
