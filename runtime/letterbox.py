"""Find black bars around a picture. Left in, they would make a bright scene look like night."""

from typing import NamedTuple

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame

_SAMPLES = 32  # pixels looked at along each row or column
_MAX_BLACK = 24  # video black is 16 when its range is misread
_LIT_MARGIN = 3
_MAX_LIT_SHARE = 0.15  # leaves room for text on a bar
_MIN_LIT_SHARE = 0.5
_SLACK_PX = 8  # compression smears an edge over one block
_MIN_PICTURE_PX = 32


class Bars(NamedTuple):
    """Thickness in pixels."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    def inside(self, frame: Frame) -> Frame:
        """A view of the picture between the bars."""
        height, width = frame.shape[:2]
        return frame[self.top : height - self.bottom, self.left : width - self.right]

    def around(self, picture: Frame, frame: Frame) -> Frame:
        """A new frame: `picture`, between the bars of `frame`."""
        whole = np.empty(frame.shape, frame.dtype)
        height, width = frame.shape[:2]
        for rows in (slice(self.top), slice(height - self.bottom, None)):
            whole[rows] = frame[rows]
        for columns in (slice(self.left), slice(width - self.right, None)):
            whole[:, columns] = frame[:, columns]
        self.inside(whole)[:] = picture
        return whole


NO_BARS = Bars()


def find_bars(frame_bgr: Frame, earlier: Bars = NO_BARS) -> Bars:
    """Bars are flat black, come in pairs of one thickness, and end in a straight line.

    A night sky is not all three. `earlier` bars, from a frame of the same size, are kept for as
    long as they stay black, so that a dark scene between them does not make them come and go.
    """
    top, bottom = _pair(frame_bgr, 0, earlier[:2])
    return Bars(top, bottom, *_pair(Bars(top, bottom).inside(frame_bgr), 1, earlier[2:]))


def _pair(frame_bgr: Frame, axis: int, earlier: tuple[int, ...]) -> tuple[int, int]:
    """The bars at both ends of an axis."""
    lines = frame_bgr.swapaxes(0, axis)
    outermost = lines[:: max(1, len(lines) - 1), :: max(1, lines.shape[1] // _SAMPLES)]
    greys = np.sort(cv2.cvtColor(np.ascontiguousarray(outermost), cv2.COLOR_BGR2GRAY), axis=1)
    black = int(greys[:, greys.shape[1] * 3 // 4].max())
    if black > _MAX_BLACK:
        return 0, 0
    lit_share = _lit_share(frame_bgr, axis, black + _LIT_MARGIN)
    lit_share /= max(lit_share.max(), _MIN_LIT_SHARE)  # the other axis may have bars too
    ends = (lit_share, lit_share[::-1])
    first, last = (_bar(end) for end in ends)
    if (
        not (first and last)
        or abs(first - last) > _SLACK_PX
        or len(lines) - first - last < _MIN_PICTURE_PX
        or not (_is_sharp(ends[0], first) or _is_sharp(ends[1], last))
    ):
        first = last = 0
    still_black = all(
        size and end[:size].mean() <= _MAX_LIT_SHARE
        for size, end in zip(earlier, ends, strict=True)
    )
    if still_black and first <= earlier[0] + _SLACK_PX:
        return earlier[0], earlier[1]
    return first, last


def _bar(lit_share: Floats) -> int:
    """How many black lines come before a straight edge; 0 if there is no such edge."""
    edge = int(np.argmax(lit_share > 0.6))
    if edge < 2:
        return 0
    is_straight = np.ptp(_near(lit_share, edge)) > 0.75
    return edge if is_straight and lit_share[:edge].mean() <= _MAX_LIT_SHARE else 0


def _is_sharp(lit_share: Floats, edge: int) -> bool:
    """The rim of a lamp or moon gets as bright as a straight edge, but not within two lines."""
    near = _near(lit_share, edge)
    return bool((near[2:] - near[:-2]).max() > 0.55)


def _near(lit_share: Floats, edge: int) -> Floats:
    return lit_share[max(0, edge - _SLACK_PX) : edge + _SLACK_PX]


def _lit_share(frame_bgr: Frame, axis: int, level: int) -> Floats:
    """For each row (axis 0) or column (axis 1), the share of it that is brighter than `level`."""
    height = len(frame_bgr)
    if axis == 0:
        samples = cv2.resize(frame_bgr, (_SAMPLES, height), interpolation=cv2.INTER_NEAREST)
    else:
        samples = frame_bgr[:: max(1, height // _SAMPLES)]
    _, lit = cv2.threshold(cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY), level, 1, cv2.THRESH_BINARY)
    return cv2.reduce(lit, 1 - axis, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel()
