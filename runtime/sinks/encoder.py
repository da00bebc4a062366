"""Encode a view once, for every recording and receiver that wants it."""

import logging
from collections.abc import Callable, Sequence
from fractions import Fraction

import cv2
import numpy as np

from damenet.core.frames import Frame
from damenet.runtime.restorer import Result
from damenet.runtime.sinks.h264 import X264, X265, Codec, Picture
from damenet.runtime.sinks.jetson import HardwareH264, has_hardware_encoder
from damenet.runtime.sinks.timeline import Shot

logger = logging.getLogger(__name__)

LIVE_BITRATE_KBPS = 4000


class Encoder:
    def __init__(
        self,
        name: str,
        draw: Callable[[Result], Frame],
        targets: Sequence[Callable[[Picture], None]],
        fps: float,
        live: bool,
        bitrate_kbps: int | None,
        codec: str = "h264",
    ) -> None:
        self.name = name
        self._coding = "hevc" if codec == "h265" else "h264"
        self._software = X265 if codec == "h265" else X264
        self._draw, self._targets = draw, targets
        self._fps, self._live, self._bitrate_kbps = fps, live, bitrate_kbps
        self._size_hw: tuple[int, int] | None = None
        self._codec: Codec | None = None
        self._try_hardware = live
        self._count = 0

    def write(self, shot: Shot) -> None:
        self.write_frame(self._draw(shot.result), shot.pts, shot.duration, shot.pixel_aspect)

    def write_frame(
        self, frame_bgr: Frame, pts: int, duration: int, pixel_aspect: Fraction | None = None
    ) -> None:
        if self._live:  # ground stations decode only 4:2:0, which needs even sides
            frame_bgr = _padded_to_even(frame_bgr)
        self._size_hw = self._size_hw or (frame_bgr.shape[0], frame_bgr.shape[1])
        data, key = self._encode(fitted(frame_bgr, self._size_hw), pts, pixel_aspect)
        picture = Picture(data, key, self._count, pts, duration, self._coding)
        self._count += 1
        for target in self._targets:
            target(picture)

    def close(self) -> None:
        codec, self._codec = self._codec, None
        if codec is not None:
            codec.close()

    def _encode(
        self, frame_bgr: Frame, pts: int, pixel_aspect: Fraction | None
    ) -> tuple[bytes, bool]:
        size_hw = frame_bgr.shape[0], frame_bgr.shape[1]
        self._codec = self._codec or self._open_codec(size_hw, pixel_aspect)
        try:
            return self._codec.encode(frame_bgr, pts)
        except OSError as error:
            if not isinstance(self._codec, HardwareH264):
                raise
            logger.warning(
                "the hardware encoder does not answer (%s): using %s", error, self._software.library
            )
            self._try_hardware = False
            self.close()
            return self._encode(frame_bgr, pts, pixel_aspect)

    def _open_codec(self, size_hw: tuple[int, int], pixel_aspect: Fraction | None) -> Codec:
        if not self._live:
            return self._software(size_hw, self._fps, False, self._bitrate_kbps, pixel_aspect)
        bitrate_kbps = self._bitrate_kbps or LIVE_BITRATE_KBPS
        hardware = self._try_hardware and has_hardware_encoder(size_hw)
        codec = "the hardware encoder" if hardware else self._software.library
        logger.info("%s: %s, up to %d kbit/s", self.name, codec, bitrate_kbps)
        if hardware:
            return HardwareH264(size_hw, self._fps, bitrate_kbps, self._coding)
        return self._software(size_hw, self._fps, True, bitrate_kbps)


def _padded_to_even(frame_bgr: Frame) -> Frame:
    below, right = frame_bgr.shape[0] % 2, frame_bgr.shape[1] % 2
    if not below and not right:
        return frame_bgr
    return cv2.copyMakeBorder(frame_bgr, 0, below, 0, right, cv2.BORDER_REPLICATE)


def fitted(frame_bgr: Frame, size_hw: tuple[int, int]) -> Frame:
    """A stream keeps its first size: frames of another are scaled into it, between black bars."""
    if frame_bgr.shape[:2] == size_hw:
        return frame_bgr
    scale = min(size_hw[0] / frame_bgr.shape[0], size_hw[1] / frame_bgr.shape[1])
    height, width = (max(1, round(side * scale)) for side in frame_bgr.shape[:2])
    top, left = (size_hw[0] - height) // 2, (size_hw[1] - width) // 2
    canvas = np.zeros((*size_hw, 3), np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(
        frame_bgr, (width, height), interpolation=cv2.INTER_AREA
    )
    return canvas
