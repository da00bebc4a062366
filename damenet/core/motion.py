"""How the picture moved since the last frame, and that frame's planes moved into place.

Motion is pyramid Lucas-Kanade, in operations that a GPU has too: `train.models.edge.motion` is the
form that flies there, and this is its twin for a CPU.
"""

import cv2
import numpy as np

from damenet.core.frames import Floats
from damenet.core.planes import LUMA_PLANES, Planes, pack_luma, unpack_luma
from damenet.core.threads import share_out

FLOW_STEP = 4
"""The flow has one vector for each 4x4 pixels."""
CELL_PX = 8
"""It is solved on cells of this size, or of one of the pyramid's pixels where that is larger."""
COARSE_STEPS = ((32, 7), (32, 5), (16, 5), (8, 5), (4, 5), (4, 3))
"""For each step: the frame's pixels along one of its level's, and its window's side in cells."""
FINE_STEPS, FINE_WINDOW = 2, 3
SURROUND_PX = 7
OUTLIER_LEVELS = 18.0
DAMPING = 0.3
"""Towards the flow so far. It grows with a level's pixels, since a slip there is a long one."""

_STRIP_CELLS = 16
_EROSION = np.ones((3, 3), np.uint8)


def follow(planes: Planes, last_output: Planes) -> Floats:
    """(H/4, W/4, 2): the x and y, in frame pixels, to where each place was in the last output.

    That has no flakes for this frame's to be matched with. Sides are multiples of 32 px.
    """
    height, width = planes.shape[1:]
    now, earlier = _pyramid(planes), _pyramid(last_output)
    flow: Floats = np.zeros((1, 1, 2), np.float32)
    for scale, window in COARSE_STEPS:
        cells_wh = now[max(scale, CELL_PX)].shape[::-1]
        flow = cv2.resize(flow, cells_wh)
        places = _places(flow * np.float32(1 / scale), *now[scale].shape)
        seen = _sampled(earlier[scale], places, cv2.INTER_LINEAR)
        flow = _solved(flow, _sums(now[scale], seen, scale), scale, window)

    luma = np.multiply(planes[:LUMA_PLANES].sum(0, np.uint16), np.float32(0.25), dtype=np.float32)
    # As smooth as `luma`, but at full size, so that it can be read between that one's pixels.
    surface = cv2.boxFilter(
        unpack_luma(last_output), cv2.CV_32F, (2, 2), borderType=cv2.BORDER_REPLICATE
    )
    for _ in range(FINE_STEPS):
        seen = _sampled(surface, _places(flow + 0.5, height, width, 2), cv2.INTER_LINEAR)
        flow = _solved(flow, _fine_sums(luma, seen), 2, FINE_WINDOW)
    return cv2.resize(flow, (2 * width // FLOW_STEP, 2 * height // FLOW_STEP))


def _pyramid(planes: Planes) -> dict[int, Floats]:
    """By scale. Flow locks on to flakes, which are bright, so each place takes its darkest pixel.

    That darkens a noisy frame, so each level is taken against its surround.
    """
    darkest = cv2.min(cv2.min(planes[0], planes[1]), cv2.min(planes[2], planes[3]))
    level: Floats = cv2.erode(darkest, _EROSION).astype(np.float32)
    levels = {}
    for scale in (4, 8, 16, 32):
        level = cv2.resize(level, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        surround = cv2.blur(level, (SURROUND_PX,) * 2, borderType=cv2.BORDER_REPLICATE)
        levels[scale] = level - surround
    return levels


def _sums(now: Floats, seen: Floats, scale: int) -> Floats:
    """(5, h, w): each cell's normal equations, less what differs by more than motion explains."""
    is_fine, error = scale == 2, now - seen
    sloped = seen if is_fine else cv2.addWeighted(now, 0.5, seen, 0.5, 0)
    x, y = (
        cv2.Sobel(sloped, -1, *axis, None, 1, 0.5, 0, cv2.BORDER_REPLICATE)
        for axis in ((1, 0), (0, 1))
    )
    explained = cv2.accumulateSquare(y, x * x) + OUTLIER_LEVELS**2
    weight = explained / cv2.accumulateSquare(error, explained.copy())
    if is_fine:  # a flake has a soft rim
        weight = cv2.erode(weight, _EROSION)
    weight *= weight

    def pooled(product: Floats) -> Floats:
        while len(product) * CELL_PX > len(now) * scale:  # OpenCV halves faster than it quarters
            product = cv2.resize(product, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return product

    across, down = weight * x, weight * y
    pairs = (across, x), (across, y), (down, y), (across, error), (down, error)
    return np.stack([pooled(one * other) for one, other in pairs])


def _fine_sums(now: Floats, seen: Floats) -> Floats:
    """In strips, which share the cores and fit their caches. Each reads a cell past its ends."""
    cell = CELL_PX // 2
    sums = np.empty((5, len(now) // cell, now.shape[1] // cell), np.float32)

    def work(top: int) -> None:
        first = max(top - 1, 0)
        rows = slice(cell * first, cell * (top + _STRIP_CELLS + 1))
        part = _sums(now[rows], seen[rows], 2)
        sums[:, top : top + _STRIP_CELLS] = part[:, top - first :][:, :_STRIP_CELLS]

    share_out(work, range(0, sums.shape[1], _STRIP_CELLS))
    return sums


def _solved(flow: Floats, sums: Floats, scale: int, window: int) -> Floats:
    """It solves for the whole flow, not a correction, so textured cells fill in for flat ones."""
    (xx, xy, yy, xe, ye), (across, down) = sums, cv2.split(flow)
    damping = DAMPING * max(1, scale / CELL_PX)
    xx, yy = xx + damping, yy + damping
    xe, ye = scale * xe + xx * across + xy * down, scale * ye + xy * across + yy * down
    box = np.full(window, 1 / window, np.float32)
    taps = np.convolve(box, box)
    xx, xy, yy, xe, ye = (
        cv2.sepFilter2D(each, -1, taps, taps, borderType=cv2.BORDER_CONSTANT)
        for each in (xx, xy, yy, xe, ye)
    )
    determinant = xx * yy - xy * xy
    return cv2.merge([(yy * xe - xy * ye) / determinant, (xx * ye - xy * xe) / determinant])


def moved(last_output: Planes, last_input: Planes, flow: Floats) -> tuple[Planes, Planes]:
    """All six planes of the output, and the four luma planes of the input, where they now are."""
    height, width = last_output.shape[1:]
    output, seen = np.empty_like(last_output), np.empty_like(last_input[:LUMA_PLANES])
    places = _places(flow, 2 * height, 2 * width)
    # The output is moved again at every frame, and a linear filter would add up to a blur.
    pack_luma(_sampled(unpack_luma(last_output), places, cv2.INTER_CUBIC), output)
    pack_luma(_sampled(unpack_luma(last_input), places, cv2.INTER_LINEAR), seen)
    places = _places(flow * np.float32(0.5), height, width)
    for index in range(LUMA_PLANES, len(output)):
        output[index] = _sampled(last_output[index], places, cv2.INTER_LINEAR)
    return output, seen


def _places(flow: Floats, height: int, width: int, zoom: int = 1) -> tuple[Floats, Floats]:
    """Where each pixel was, in a picture `zoom` times as large, whose pixels the flow counts.

    Places are made at the flow's size, and then enlarged. A rim of one cell keeps them even up to
    the edge, where enlarging would repeat a value.
    """
    step = height // len(flow)
    across, down = cv2.split(cv2.copyMakeBorder(flow, 1, 1, 1, 1, cv2.BORDER_REPLICATE))
    centres = zoom * step * (np.arange(max(across.shape), dtype=np.float32) - 0.5) - 0.5
    across += centres[: across.shape[1]]
    down += centres[: len(down), None]
    size_wh, inside = (width + 2 * step, height + 2 * step), np.s_[step:-step, step:-step]
    return cv2.resize(across, size_wh)[inside], cv2.resize(down, size_wh)[inside]


def _sampled(plane: Planes, places: tuple[Floats, Floats], method: int) -> Planes:
    return cv2.remap(plane, *places, method, borderMode=cv2.BORDER_REPLICATE)
