"""Take the 8-bit colour picture out of a photo's pixels, and put a restored one back in."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Frame

Layout = Literal["L", "LA", "RGB", "RGBA", "CMYK"]
_STEP_16 = 257  # one 8-bit level in 16 bits


@dataclass(frozen=True, slots=True)
class Pixels:
    values: NDArray[Any]
    """(H, W, len(layout)) uint8 or uint16."""
    layout: Layout

    @property
    def is_deep(self) -> bool:
        return bool(self.values.dtype == np.uint16)

    def frame(self) -> Frame:
        """(H, W, 3) uint8 BGR."""
        colour = self.values[..., : self._colours]
        if self.layout == "CMYK":
            paper = cv2.merge([255 - self.values[..., 3]] * 3)
            colour = cv2.multiply(255 - colour, paper, scale=1 / 255)
        elif self.is_deep:
            colour = cv2.convertScaleAbs(colour, alpha=1 / _STEP_16)
        return cv2.cvtColor(colour, cv2.COLOR_GRAY2BGR if self._colours == 1 else cv2.COLOR_RGB2BGR)

    def restored(self, raw_bgr: Frame, restored_bgr: Frame) -> "Pixels":
        """These pixels, changed as `frame()` was changed from `raw_bgr` to `restored_bgr`."""
        # A thermal or monochrome camera often stores its grey as three equal colours.
        if all(np.array_equal(raw_bgr[..., 0], raw_bgr[..., other]) for other in (1, 2)):
            colour = cv2.cvtColor(restored_bgr, cv2.COLOR_BGR2GRAY)[..., None]
            colour = np.repeat(colour, self._colours, axis=2)
        else:
            colour = cv2.cvtColor(restored_bgr, cv2.COLOR_BGR2RGB)
        values = self.values.copy()
        if self.layout == "CMYK":
            # The black plate stays as it was, wherever the new colour is dark enough to have it.
            values[..., 3] = np.minimum(values[..., 3], 255 - colour.max(axis=2))
            colour = 255 - cv2.divide(colour, cv2.merge([255 - values[..., 3]] * 3), scale=255)
        for channel in range(self._colours):
            new = colour[..., channel]
            if self.is_deep:  # adding the change keeps the detail that lies below 8 bits
                change = new.astype(np.int32) - raw_bgr[..., 2 - channel]
                new = np.clip(values[..., channel] + change * _STEP_16, 0, 65535)
            values[..., channel] = new
        return Pixels(values, self.layout)

    def turned(self, orientation: int, back: bool = False) -> "Pixels":
        """Upright, for pixels stored with this EXIF orientation; or `back` as they were stored."""
        if back:
            orientation = {6: 8, 8: 6}.get(orientation, orientation)  # the others undo themselves
        values = self.values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else self.values
        if orientation in (2, 3, 6, 7):
            values = values[:, ::-1]
        if orientation in (3, 4, 7, 8):
            values = values[::-1]
        return Pixels(np.ascontiguousarray(values), self.layout)

    @property
    def _colours(self) -> int:
        return 1 if self.layout in ("L", "LA") else 3
