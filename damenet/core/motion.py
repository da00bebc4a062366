"""How the picture moved since the last frame, and that frame's planes moved into place."""

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame
from damenet.core.planes import LUMA_PLANES, Planes, pack_luma, unpack_luma

FLOW_STEP = 4
"""The flow has one vector for each 4x4 pixels."""
_EROSION = np.ones((3, 3), np.uint8)  # 6 px of the frame
_PATCH = 12
_LEAST_SIDE = 2 * _PATCH  # of a picture that DIS takes
_REFINEMENTS = 3
_WINDOW_CELLS = 2.0
_OUTLIER_LEVELS, _OUTLIER_PX = 16.0, 1.0
_LEAST_SLOPE = 0.5  # levels a pixel; on flatter ground the coarse flow stands


def follow(planes: Planes, last_output: Planes) -> Floats:
    """The flow to move a stream's history by, in the form that `find_flow` gives.

    It is found against the last output, which has no flakes for this frame's to be matched with.
    """
    flow = find_flow(guide(planes), guide(last_output))
    now = cv2.resize(unpack_luma(planes), planes.shape[:0:-1], interpolation=cv2.INTER_AREA)
    # As smooth as `now`, but at full size, so that it can be read between that one's pixels.
    earlier = cv2.blur(unpack_luma(last_output), (2, 2))
    slopes = [cv2.Sobel(earlier, -1, *axis, None, 1, 0.5, 128) for axis in ((1, 0), (0, 1))]
    surface = cv2.merge([earlier, *slopes])
    for _ in range(_REFINEMENTS):
        flow = cv2.medianBlur(flow, 5)
        flow += _correction(now, surface, flow)
    return flow


def _correction(now: Frame, surface: Frame, flow: Floats) -> Floats:
    """One Lucas-Kanade step, without the pixels that differ by more than motion explains."""
    across, down = _places(flow * np.float32(0.5), *now.shape)
    level, *slopes = cv2.split(_sampled(surface, (2 * across + 1, 2 * down + 1), cv2.INTER_LINEAR))
    error = cv2.subtract(now, level, dtype=cv2.CV_32F)
    x, y = (np.subtract(slope, 128, dtype=np.float32) for slope in slopes)
    explained = _OUTLIER_LEVELS**2 + _OUTLIER_PX**2 * (x * x + y * y)
    weight = cv2.erode(explained / (explained + error * error), _EROSION)  # a flake has a soft rim
    x, y, error = x * weight, y * weight, error * weight

    def pooled(product: Floats) -> Floats:
        cells = cv2.resize(product, flow.shape[1::-1], interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(cells, (11, 11), _WINDOW_CELLS)

    xx, yy = (pooled(slope * slope) + _LEAST_SLOPE**2 for slope in (x, y))
    xy, xe, ye = pooled(x * y), pooled(x * error), pooled(y * error)
    determinant = xx * yy - xy * xy
    return cv2.merge([(yy * xe - xy * ye) / determinant, (xx * ye - xy * xe) / determinant])


def guide(planes: Planes) -> Frame:
    """The small grey picture in which motion is first found.

    Flow locks on to flakes and streaks, which are bright, so each place takes its darkest pixel.
    """
    darkest = cv2.min(cv2.min(planes[0], planes[1]), cv2.min(planes[2], planes[3]))
    eroded = cv2.erode(darkest, _EROSION)
    return cv2.resize(eroded, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def find_flow(now: Frame, earlier: Frame) -> Floats:
    """From two guides, (H/4, W/4, 2): the x and y, in frame pixels, to where each place was."""
    if min(now.shape) < _LEAST_SIDE:
        return np.zeros((*now.shape, 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setPatchSize(_PATCH)
    search.setPatchStride(_PATCH // 2)
    flow = search.calc(now, earlier, None)  # type: ignore[call-overload]
    # A median outvotes the patches that still followed a flake.
    coarse = cv2.resize(flow, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.medianBlur(coarse, 5) * np.float32(FLOW_STEP), now.shape[::-1])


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


def _places(flow: Floats, height: int, width: int) -> tuple[Floats, Floats]:
    """Where each pixel was. Places are made at the flow's size, and then enlarged.

    A rim of one cell keeps them even up to the edge, where enlarging would repeat a value.
    """
    step = height // len(flow)
    across, down = cv2.split(cv2.copyMakeBorder(flow, 1, 1, 1, 1, cv2.BORDER_REPLICATE))
    centres = step * (np.arange(max(across.shape), dtype=np.float32) - 0.5) - 0.5
    across += centres[: across.shape[1]]
    down += centres[: len(down), None]
    size_wh, inside = (width + 2 * step, height + 2 * step), np.s_[step:-step, step:-step]
    return cv2.resize(across, size_wh)[inside], cv2.resize(down, size_wh)[inside]


def _sampled(plane: Frame, places: tuple[Floats, Floats], method: int) -> Frame:
    return cv2.remap(plane, *places, method, borderMode=cv2.BORDER_REPLICATE)
