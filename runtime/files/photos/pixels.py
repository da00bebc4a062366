"""Take the 8-bit colour picture out of a photo's pixels, and put a restored one back in."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Frame
from damenet.core.yuv import resized

Layout = Literal["L", "LA", "RGB", "RGBA", "CMYK"]
_STEP_16 = 257  # one 8-bit level in 16 bits
_FILL_PX = 1024


@dataclass(frozen=True, slots=True)
class Pixels:
    values: NDArray[Any]
    """(H, W, len(layout)) uint8 or uint16."""
    layout: Layout
    valid: NDArray[np.bool_] | None = None
    """(H, W): false where there is no data, as in a map's collar. None if every pixel has some."""
    no_data: tuple[int, ...] = ()
    """The value that marks such pixels in each colour, or -1. No other pixel may take it."""

    @property
    def colours(self) -> int:
        return 1 if self.layout in ("L", "LA") else 3

    @property
    def is_deep(self) -> bool:
        return bool(self.values.dtype == np.uint16)

    @property
    def is_empty(self) -> bool:
        return self.valid is not None and not self.valid.any()

    def only(self, valid: NDArray[np.bool_]) -> "Pixels":
        """These pixels, with no data outside `valid` either."""
        if valid.all():
            return self
        return replace(self, valid=valid if self.valid is None else valid & self.valid)

    def without(self, no_data: tuple[int, ...]) -> "Pixels":
        """These pixels, with no data where each colour that has such a value has it."""
        valid = [
            self.values[..., band] != value for band, value in enumerate(no_data) if value >= 0
        ]
        return replace(self.only(reduce(np.logical_or, valid)), no_data=no_data) if valid else self

    def frame(self) -> Frame:
        """(H, W, 3) uint8 BGR. Pixels with no data get the nearest colour."""
        colour = self.values[..., : self.colours]
        if self.layout == "CMYK":
            paper = cv2.merge([255 - self.values[..., 3]] * 3)
            colour = cv2.multiply(255 - colour, paper, scale=1 / 255)
        elif self.is_deep:
            colour = cv2.convertScaleAbs(colour, alpha=1 / _STEP_16)
        frame = cv2.cvtColor(colour, cv2.COLOR_GRAY2BGR if self.colours == 1 else cv2.COLOR_RGB2BGR)
        return frame if self.valid is None else _filled(frame, self.valid)

    def restored(self, raw_bgr: Frame, restored_bgr: Frame) -> "Pixels":
        """These pixels, changed as `frame()` was changed from `raw_bgr` to `restored_bgr`."""
        # A thermal or monochrome camera often stores its grey as three equal colours.
        if all(np.array_equal(raw_bgr[..., 0], raw_bgr[..., other]) for other in (1, 2)):
            colour = cv2.cvtColor(restored_bgr, cv2.COLOR_BGR2GRAY)[..., None]
            colour = np.repeat(colour, self.colours, axis=2)
        else:
            colour = cv2.cvtColor(restored_bgr, cv2.COLOR_BGR2RGB)
        values = self.values.copy()
        if self.layout == "CMYK":
            # The black plate stays as it was, wherever the new colour is dark enough to have it.
            values[..., 3] = np.minimum(values[..., 3], 255 - colour.max(axis=2))
            colour = 255 - cv2.divide(colour, cv2.merge([255 - values[..., 3]] * 3), scale=255)
        for channel in range(self.colours):
            new = colour[..., channel]
            if self.is_deep:  # adding the change keeps the detail that lies below 8 bits
                change = new.astype(np.int32) - raw_bgr[..., 2 - channel]
                new = np.clip(values[..., channel] + change * _STEP_16, 0, 65535)
            values[..., channel] = new
        inks = len(self.layout.removesuffix("A"))
        self.keep_no_data(values[..., :inks])
        return replace(self, values=values)

    def keep_no_data(self, colours: NDArray[Any]) -> None:
        """In place: put back the pixels that have no data, and keep the others off their value."""
        for plane, value in zip(np.moveaxis(colours, 2, 0), self.no_data, strict=False):
            if value >= 0:
                plane[plane == value] = value - 1 if value else 1
        if self.valid is not None:
            np.copyto(colours, self.values[..., : colours.shape[2]], where=~self.valid[..., None])

    def scaled(self, size_hw: tuple[int, int]) -> "Pixels":
        """Of the ways to mark no data, only alpha survives."""
        values = np.atleast_3d(resized(self.values, size_hw))
        pixels = Pixels(values, self.layout)
        return pixels.only(values[..., -1] > 0) if self.layout.endswith("A") else pixels

    def turned(self, orientation: int, back: bool = False) -> "Pixels":
        """Upright, for pixels stored with this EXIF orientation; or `back` as they were stored."""
        if back:
            orientation = {6: 8, 8: 6}.get(orientation, orientation)  # the others undo themselves
        valid = None if self.valid is None else _turned(self.valid, orientation)
        return replace(self, values=_turned(self.values, orientation), valid=valid)


def _turned(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return np.ascontiguousarray(values)


def _filled(frame_bgr: Frame, valid: NDArray[np.bool_]) -> Frame:
    """In place. A network would take the edge of a collar for detail, and draw a halo along it."""
    step = max(valid.shape) // _FILL_PX + 1
    known = valid[::step, ::step]
    if known.any():
        _, nearest = cv2.distanceTransformWithLabels(
            (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        spread = frame_bgr[::step, ::step][known].take(nearest.astype(np.intp) - 1, axis=0)
        np.copyto(frame_bgr, cv2.resize(spread, valid.shape[::-1]), where=~valid[..., None])
    return frame_bgr
