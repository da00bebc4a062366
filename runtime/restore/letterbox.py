"""Find black bars around a picture. Left in, they would make a bright scene look like night."""

from typing import NamedTuple

import numpy as np

from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture, as_picture

_SAMPLES = 32  # pixels looked at along each row or column
MAX_BLACK = 24  # video black is 16 when its range is misread
LIT_MARGIN = 3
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

    def inside(self, picture: Picture) -> Picture:
        """A view of what lies between the bars."""
        if not any(self):
            return picture
        height, width = picture.size_hw
        return picture.cropped(self.top, height - self.bottom, self.left, width - self.right)

    def around(self, picture: Picture, whole: Picture) -> Picture:
        """`picture`, between a copy of the bars of `whole`."""
        if not any(self):
            return picture
        framed = whole.mapped(np.copy)
        self.inside(framed).fill(picture)
        return framed


NO_BARS = Bars()


def find_bars(frame: Frame | Picture, earlier: Bars = NO_BARS) -> Bars:
    """Bars are flat black, come in pairs of one thickness, and end in a straight line.

    A night sky is not all three. `earlier` bars, from a frame of the same size, are kept for as
    long as they stay black, so that a dark scene between them does not make them come and go.
    """
    picture = as_picture(frame)
    top, bottom = _pair(picture, 0, earlier[:2])
    return Bars(top, bottom, *_pair(Bars(top, bottom).inside(picture), 1, earlier[2:]))


def _pair(picture: Picture, axis: int, earlier: tuple[int, ...]) -> tuple[int, int]:
    """The bars at both ends of an axis."""
    length = picture.size_hw[axis]
    greys = np.sort(_lines(picture, axis, max(1, length - 1)), axis=1)
    black = int(greys[:, greys.shape[1] * 3 // 4].max())
    if black > MAX_BLACK:
        return 0, 0
    lit_share = (_lines(picture, axis, 1) > black + LIT_MARGIN).mean(axis=1)
    lit_share /= max(lit_share.max(), _MIN_LIT_SHARE)  # the other axis may have bars too
    ends = (lit_share, lit_share[::-1])
    first, last = (_bar(end) for end in ends)
    if (
        not (first and last)
        or abs(first - last) > _SLACK_PX
        or length - first - last < _MIN_PICTURE_PX
        or not (_is_sharp(ends[0], first) or _is_sharp(ends[1], last))
    ):
        first = last = 0
    still_black = all(
        size and end[:size].mean() <= _MAX_LIT_SHARE
        for size, end in zip(earlier, ends, strict=True)
    )
    if still_black and first <= earlier[0] + _SLACK_PX:
        return earlier[0], earlier[1]
    step = picture.steps[-1][axis]  # a bar cannot end inside a sample of chroma
    return first + -first % step, last + -last % step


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


def _lines(picture: Picture, axis: int, step: int) -> Frame:
    """Grey samples along every `step`th row (axis 0) or column (axis 1), a line to a row."""
    lines = slice(None, None, step)
    samples = slice(None, None, max(1, picture.size_hw[1 - axis] // _SAMPLES))
    return picture.grey(lines, samples) if axis == 0 else picture.grey(samples, lines).T
