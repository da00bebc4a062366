"""A person in white, seen from the air: no larger than a snowflake, and as bright."""

import cv2
import numpy as np

from damenet.core.frames import Frame

_SHAPE = np.array(
    [
        [character == "#" for character in row]
        for row in (".##.", ".##.", "####", "####", "####", "####", "####", "#..#", "#..#", "#..#")
    ]
)
_WHITE = 245
_WALK_PX = 24
_RING_PX, _RING_BGR = 18, (60, 190, 250)


class Walker:
    def __init__(self, ground_bgr: Frame, view_hw: tuple[int, int]) -> None:
        """It walks on the darkest ground in the lower part of what the camera always sees."""
        grey = cv2.blur(cv2.cvtColor(ground_bgr, cv2.COLOR_BGR2GRAY), (2 * _WALK_PX, _WALK_PX))
        height, width = grey.shape
        top, left = height // 2, width * 3 // 10
        patch = grey[top : max(top + 1, view_hw[0] * 7 // 8), left : width - left]
        x, y = cv2.minMaxLoc(patch)[2]
        self._middle_xy = left + x, top + y

    def on_ground(self, progress: float) -> tuple[int, int]:
        return self._middle_xy[0] + round(_WALK_PX * (progress - 0.5)), self._middle_xy[1]

    def draw(self, frame_bgr: Frame, middle_xy: tuple[int, int]) -> None:
        rows, columns = np.nonzero(_SHAPE)
        rows = rows + middle_xy[1] - _SHAPE.shape[0] // 2
        columns = columns + middle_xy[0] - _SHAPE.shape[1] // 2
        height, width = frame_bgr.shape[:2]
        seen = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        frame_bgr[rows[seen], columns[seen]] = _WHITE

    def ring(self, frame_bgr: Frame, middle_xy: tuple[int, int]) -> None:
        cv2.circle(frame_bgr, middle_xy, _RING_PX, _RING_BGR, 1, cv2.LINE_AA)
