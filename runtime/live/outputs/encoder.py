"""Encode a view once, for every recording and receiver that wants it."""

import logging
from collections.abc import Callable, Sequence
from fractions import Fraction

import cv2
import numpy as np

from damenet.core.picture import Picture
from damenet.core.yuv import BT601, BT709
from damenet.runtime.live.outputs.h264 import X264, X265
from damenet.runtime.live.outputs.jetson import HardwareH264, has_hardware_encoder
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.recording.timeline import Shot
from damenet.runtime.live.transport.bitstream import Packet

logger = logging.getLogger(__name__)

Codec = X264 | HardwareH264
LIVE_BITRATE_KBPS = 4000


class Encoder:
    def __init__(
        self,
        name: str,
        view: View,
        targets: Sequence[Callable[[Packet], None]],
        fps: float,
        live: bool,
        bitrate_kbps: int | None,
        codec: str = "h264",
    ) -> None:
        self.name = name
        self._format, self._software = ("hevc", X265) if codec == "h265" else ("h264", X264)
        self._view, self._targets = view, targets
        self._fps, self._live, self._bitrate_kbps = fps, live, bitrate_kbps
        self._size_hw: tuple[int, int] | None = None
        self._codec: Codec | None = None
        self._try_hardware = live
        self._count = 0

    def write(self, shot: Shot) -> None:
        picture = self._view(shot.result)
        if self._live:  # ground stations decode only 4:2:0, which needs even sides
            picture = _padded_to_even(picture)
        self._size_hw = self._size_hw or picture.size_hw
        data, key = self._encode(fitted(picture, self._size_hw), shot)
        place = self._count, shot.pts, shot.duration
        packet = Packet(data, key, *place, self._format, None, shot.tracks, shot.others)
        self._count += 1
        for target in self._targets:
            target(packet)

    def close(self) -> None:
        codec, self._codec = self._codec, None
        if codec is not None:
            codec.close()

    def _encode(self, picture: Picture, shot: Shot) -> tuple[bytes, bool]:
        self._codec = self._codec or self._open_codec(picture, shot.pixel_aspect)
        try:
            return self._codec.encode(picture, shot.pts)
        except OSError as error:
            if not isinstance(self._codec, HardwareH264):
                raise
            logger.warning(
                "the hardware encoder does not answer (%s): using %s", error, self._software.library
            )
            self._try_hardware = False
            self.close()
            return self._encode(picture, shot)

    def _open_codec(self, first: Picture, pixel_aspect: Fraction | None) -> Codec:
        """In the camera's own matrix, so that its planes need no arithmetic."""
        matrix = BT709 if first.coding and first.coding.matrix == BT709 else BT601
        size_hw, kbps = first.size_hw, self._bitrate_kbps
        if self._live:
            kbps = kbps or LIVE_BITRATE_KBPS
            hardware = self._try_hardware and has_hardware_encoder(size_hw)
            codec = "the hardware encoder" if hardware else self._software.library
            logger.info("%s: %s, up to %d kbit/s", self.name, codec, kbps)
            if hardware:
                return HardwareH264(size_hw, self._fps, kbps, self._format, matrix)
        return self._software(size_hw, self._fps, self._live, kbps, pixel_aspect, matrix)


def _padded_to_even(picture: Picture) -> Picture:
    below, right = (side % 2 for side in picture.size_hw)
    if not below and not right:
        return picture
    return Picture(cv2.copyMakeBorder(picture.bgr, 0, below, 0, right, cv2.BORDER_REPLICATE))


def fitted(picture: Picture, size_hw: tuple[int, int]) -> Picture:
    """A stream keeps its first size: frames of another are scaled into it, between black bars."""
    if picture.size_hw == size_hw:
        return picture
    scale = min(size_hw[0] / picture.size_hw[0], size_hw[1] / picture.size_hw[1])
    height, width = (max(1, round(side * scale)) for side in picture.size_hw)
    top, left = (size_hw[0] - height) // 2, (size_hw[1] - width) // 2
    canvas = np.zeros((*size_hw, 3), np.uint8)
    canvas[top : top + height, left : left + width] = picture.scaled((height, width)).bgr
    return Picture(canvas)
