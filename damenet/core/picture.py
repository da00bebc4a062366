"""One frame, held as it came: as BGR, or as a codec's planes. BGR is made only when it is read."""

import re
from collections.abc import Callable, Iterable

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange

from damenet.core.frames import Frame
from damenet.core.yuv import (
    BT601,
    BT709,
    RED_BLUE,
    Coding,
    Yuv,
    bgr_to_yuv,
    black,
    decoding,
    recoded,
    resized,
    yuv_to_bgr,
)

EXACT_SCALING = 0x2 | 0x40000 | 0x2000
"""swscale's bilinear, accurate_rnd and full_chroma_int. Its fast path darkens by a level or two."""

DITHER_LEVELS = (-0.375, 0.125, -0.125, 0.375)
"""Added to four rows in turn where two pictures are blended."""

_UNSTATED = 2
_PLANAR = re.compile(r"yuvj?4(?:20|22|44)p(?:(10|12)le)?")


class Picture:
    """`samples` is an (H, W, 3) uint8 BGR array or a `Yuv`. It is neither copied nor written to."""

    __slots__ = ("_bgr", "samples")

    def __init__(self, samples: Frame | Yuv) -> None:
        self.samples = samples
        self._bgr: Frame | None = None

    @classmethod
    def from_av(cls, frame: av.VideoFrame) -> "Picture":
        """With the colours that a player shows. The frame is not turned upright."""
        name, matrix = frame.format.name, frame.colorspace
        guess = None
        if matrix == _UNSTATED:  # players go by the size, but JPEG is BT.601 at any
            is_hd = (frame.width >= 1280 or frame.height > 576) and not name.startswith("yuvj")
            matrix, guess = (BT709, "itu709") if is_hd else (BT601, "itu601")
        planar = _PLANAR.fullmatch(name)
        if not planar or matrix not in RED_BLUE or frame.interlaced_frame:
            converted = frame.reformat(
                format="bgr24", src_colorspace=guess, interpolation=EXACT_SCALING, threads=1
            )
            return cls(converted.to_ndarray().copy())
        full_range = frame.color_range == ColorRange.JPEG or name.startswith("yuvj")
        coding = Coding(int(matrix), full_range, int(planar[1] or 8))
        luma, cb, cr = (_samples(plane, coding) for plane in frame.planes)
        return cls(Yuv(luma, cb, cr, coding))

    def to_av(self, coding: Coding, pixel_format: str = "yuv420p") -> av.VideoFrame:
        """A new frame that states its matrix and range. The format is planar, of `coding.bits`."""
        frame = av.VideoFrame(self.size_hw[1], self.size_hw[0], pixel_format)
        planes = [_samples(plane, coding) for plane in frame.planes]
        for plane, samples in zip(planes, self.yuv(coding, planes[1].shape), strict=False):
            plane[:] = samples
        frame.colorspace = coding.matrix
        frame.color_range = ColorRange.JPEG if coding.full_range else ColorRange.MPEG
        return frame

    @property
    def size_hw(self) -> tuple[int, int]:
        height, width = self.arrays[0].shape[:2]
        return height, width

    @property
    def coding(self) -> Coding | None:
        """None if it is held as BGR."""
        return self.samples.coding if isinstance(self.samples, Yuv) else None

    @property
    def bits(self) -> int:
        return self.coding.bits if self.coding else 8

    @property
    def arrays(self) -> tuple[Frame, ...]:
        """The BGR array, or the three planes."""
        return self.samples[:3] if isinstance(self.samples, Yuv) else (self.samples,)

    @property
    def bgr(self) -> Frame:
        """(H, W, 3) uint8: the same array each time."""
        if not isinstance(self.samples, Yuv):
            return self.samples
        if self._bgr is None:
            self._bgr = yuv_to_bgr(self.samples)
        return self._bgr

    def yuv(self, coding: Coding, chroma_hw: tuple[int, ...] | None = None) -> Yuv:
        """In 4:2:0, unless the chroma's size is given. It may share memory with the picture."""
        chroma_hw = chroma_hw or _half(self.size_hw)
        if isinstance(self.samples, Yuv):
            return recoded(self.samples, coding, chroma_hw)
        return bgr_to_yuv(self.samples, coding, chroma_hw)

    def like(self, other: "Picture") -> "Picture":
        """This picture, held as the other is."""
        if isinstance(other.samples, Yuv):
            return Picture(self.yuv(other.samples.coding, other.samples.cb.shape))
        return Picture(self.bgr)

    def grey(self, rows: slice, columns: slice) -> Frame:
        """uint8 from 0 to 255. Only these pixels are read."""
        part = np.ascontiguousarray(self.arrays[0][rows, columns])
        if self.coding is None:
            return cv2.cvtColor(part, cv2.COLOR_BGR2GRAY)
        gain = decoding(self.coding)[0, 0]
        return cv2.addWeighted(part, gain, part, 0, -gain * self.blacks[0], dtype=cv2.CV_8U)

    @property
    def blacks(self) -> tuple[int, ...]:
        """What black is in each array."""
        return (0,) if self.coding is None else tuple(black(self.coding).tolist())

    @property
    def steps(self) -> list[tuple[int, int]]:
        """For each array, how many pixels down and across share one of its samples."""
        height, width = self.size_hw
        return [(1 + (len(each) < height), 1 + (each.shape[1] < width)) for each in self.arrays]

    def cropped(self, top: int, bottom: int, left: int, right: int) -> "Picture":
        """A view. Chroma that the edge cuts through is included."""
        return self.holding(
            each[top // down : -(-bottom // down), left // across : -(-right // across)]
            for each, (down, across) in zip(self.arrays, self.steps, strict=True)
        )

    def fill(self, other: "Picture") -> None:
        """Only for a picture in the making: copy in another of the same kind and size."""
        for array, samples in zip(self.arrays, other.arrays, strict=True):
            array[:] = samples

    def holding(self, arrays: Iterable[Frame]) -> "Picture":
        """A picture of the same kind, with these arrays."""
        if self.coding is None:
            return Picture(*arrays)
        luma, cb, cr = arrays
        return Picture(Yuv(luma, cb, cr, self.coding))

    def mapped(self, change: Callable[[Frame], Frame]) -> "Picture":
        """A picture of the same kind with each array changed, as by a turn or `np.copy`."""
        return self.holding(map(change, self.arrays))

    def scaled(self, size_hw: tuple[int, int]) -> "Picture":
        """The picture itself, if it has that size. Planes come out in 4:2:0."""
        if size_hw == self.size_hw:
            return self
        first, *chroma = self.arrays
        return self.holding(
            [resized(first, size_hw), *(resized(c, _half(size_hw)) for c in chroma)]
        )


def as_picture(frame: Frame | Picture) -> Picture:
    return frame if isinstance(frame, Picture) else Picture(frame)


def _half(size_hw: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // 2) for side in size_hw)


def _samples(plane: VideoPlane, coding: Coding) -> Frame:
    rows = np.frombuffer(memoryview(plane), coding.dtype).reshape(plane.height, -1)
    return rows[:, : plane.width]
