"""Find black bars around a picture. Left in, they would make a bright scene look like night."""

from typing import NamedTuple

import cv2
import numpy as np

from damenet.mdur.arrays import Frame

_SAMPLES = 64  # pixels looked at along each row or column
_MAX_BLACK = 24  # video black is 16 when its range is misread
_LIT_MARGIN = 3
_MAX_LIT_SHARE = 0.15  # leaves room for text on a bar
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


NO_BARS = Bars()


def find_bars(frame_bgr: Frame, earlier: Bars = NO_BARS) -> Bars:
    """Bars are flat black, come in pairs of one thickness, and end in a straight line.

    A night sky is not all three. `earlier` bars, from a frame of the same size, are kept for as
    long as they stay black, so that a dark scene between them does not make them come and go.
    """
    height, width = frame_bgr.shape[:2]
    top, bottom = _pair(frame_bgr[:, :: max(1, width // _SAMPLES)], earlier[:2])
    rows = frame_bgr[top : height - bottom : max(1, (height - top - bottom) // _SAMPLES)]
    return Bars(top, bottom, *_pair(rows.swapaxes(0, 1), earlier[2:]))


def _pair(lines: Frame, earlier: tuple[int, ...]) -> tuple[int, int]:
    """The bars at both ends of (length, samples, 3)."""
    outermost = np.sort(_grey(lines[[0, -1]]), axis=1)
    black = int(outermost[:, outermost.shape[1] * 3 // 4].max())
    if black > _MAX_BLACK:
        return 0, 0
    lit_share = (_grey(lines) > black + _LIT_MARGIN).mean(axis=1)
    ends = (lit_share, lit_share[::-1])
    first, last = (_bar(end) for end in ends)
    if (
        not (first and last)
        or abs(first - last) > _SLACK_PX
        or len(lines) - first - last < _MIN_PICTURE_PX
    ):
        first = last = 0
    still_black = all(
        size and end[:size].mean() <= _MAX_LIT_SHARE
        for size, end in zip(earlier, ends, strict=True)
    )
    if still_black and first <= earlier[0] + _SLACK_PX:
        return earlier[0], earlier[1]
    return first, last


def _bar(lit_share: Frame) -> int:
    """How many black lines come before a straight edge; 0 if there is no such edge."""
    edge = int(np.argmax(lit_share > 0.6))
    if edge < 2:
        return 0
    before = lit_share[max(0, edge - _SLACK_PX) : edge].min()
    after = lit_share[edge : edge + _SLACK_PX].max()
    return edge if after - before > 0.75 and lit_share[:edge].mean() <= _MAX_LIT_SHARE else 0


def _grey(lines: Frame) -> Frame:
    return cv2.cvtColor(np.ascontiguousarray(lines), cv2.COLOR_BGR2GRAY)
