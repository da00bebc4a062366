"""`core.motion` in tensor operations, with no weights: the form that trains, and flies on a GPU.

Planes are floats in levels, 0 to 255. All of it needs FP32: in FP16 a place is a third of a pixel
off.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.core.motion import (
    CELL_PX,
    COARSE_STEPS,
    DAMPING,
    FINE_STEPS,
    FINE_WINDOW,
    FLOW_STEP,
    OUTLIER_LEVELS,
    SURROUND_PX,
)
from damenet.core.planes import LUMA_PLANES


def follow(planes: Tensor, last_output: Tensor) -> Tensor:
    """From two (B, 6, H/2, W/2), the flow (B, H/4, W/4, 2)."""
    levels = _pyramid(torch.cat([_darkest(planes), _darkest(last_output)], 1))
    cell = max(levels)
    flow = torch.zeros_like(levels[cell])
    for scale, window in COARSE_STEPS:
        flow, cell = _enlarged(flow, cell / max(scale, CELL_PX)), max(scale, CELL_PX)
        now, earlier = levels[scale].split(1, 1)
        seen = sampled(earlier, places(_enlarged(flow / scale, cell / scale)))
        flow = _solved(flow, now - seen, _slopes(0.5 * (now + seen)), scale, window, is_fine=False)
    return refined(flow, planes, last_output)


def refined(flow: Tensor, planes: Tensor, last_output: Tensor) -> Tensor:
    """The last steps of `follow`, from a rough flow of (B, 2, H/8, W/8)."""
    luma = planes[:, :LUMA_PLANES].mean(1, keepdim=True)
    full = F.pad(F.pixel_shuffle(last_output[:, :LUMA_PLANES], 2), (1, 0, 1, 0), "replicate")
    surface = F.avg_pool2d(full, 2, 1)
    for _ in range(FINE_STEPS):
        seen = sampled(surface, places(_enlarged(0.5 * flow + 0.25, CELL_PX / 2)))
        flow = _solved(flow, luma - seen, _slopes(seen), 2, FINE_WINDOW, is_fine=True)
    return _enlarged(flow, CELL_PX / FLOW_STEP).permute(0, 2, 3, 1)


def moved(last_output: Tensor, last_input: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """All six planes of the output, and the four luma planes of the input, where they now are."""
    flow = flow.permute(0, 3, 1, 2)
    output, seen = (F.pixel_shuffle(x[:, :LUMA_PLANES], 2) for x in (last_output, last_input))
    fine = places(_enlarged(flow, FLOW_STEP))
    chroma = sampled(last_output[:, LUMA_PLANES:], places(_enlarged(0.5 * flow, FLOW_STEP / 2)))
    return (
        torch.cat([F.pixel_unshuffle(sampled(output, fine, "bicubic"), 2), chroma], 1),
        F.pixel_unshuffle(sampled(seen, fine), 2),
    )


def places(flow: Tensor) -> Tensor:
    """(B, H, W, 2) from -1 to 1, for a flow (B, 2, H, W) that counts its own pixels."""
    height, width = flow.shape[2:]
    across = flow[:, 0] + torch.arange(width, device=flow.device)
    down = flow[:, 1] + torch.arange(height, device=flow.device)[:, None]
    return torch.stack([(2 * across + 1) / width - 1, (2 * down + 1) / height - 1], 3)


def sampled(x: Tensor, at: Tensor, mode: str = "bilinear") -> Tensor:
    return F.grid_sample(x, at, mode, "border", align_corners=False)


def _darkest(planes: Tensor) -> Tensor:
    return planes[:, :LUMA_PLANES].amin(1, keepdim=True)


def _eroded(x: Tensor) -> Tensor:
    return -F.max_pool2d(-x, 3, 1, 1)


def _enlarged(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=float(factor), mode="bilinear")


def _pyramid(darkest: Tensor) -> dict[int, Tensor]:
    level, levels = _eroded(darkest), {}
    for scale in (4, 8, 16, 32):
        level = F.avg_pool2d(level, 2)
        padded = F.pad(level, (SURROUND_PX // 2,) * 4, "replicate")
        levels[scale] = level - F.avg_pool2d(padded, SURROUND_PX, 1)
    return levels


def _slopes(picture: Tensor) -> Tensor:
    """(B, 2, H, W)."""
    across = picture.new_tensor([[0, 0, 0], [-0.5, 0, 0.5], [0, 0, 0]])
    kernels = torch.stack([across, across.T])[:, None]
    return F.conv2d(F.pad(picture, (1, 1, 1, 1), "replicate"), kernels)


def _solved(
    flow: Tensor, error: Tensor, slopes: Tensor, scale: int, window: int, is_fine: bool
) -> Tensor:
    x, y = slopes.split(1, 1)
    explained = x * x + y * y + OUTLIER_LEVELS**2
    weight = explained / (explained + error * error)
    weight = _eroded(weight) if is_fine else weight
    weight = weight * weight
    weighted_x, weighted_y = weight * x, weight * y
    products = [weighted_x * x, weighted_x * y, weighted_y * y]
    sums = torch.cat([*products, weighted_x * error, weighted_y * error], 1)
    if scale < CELL_PX:
        sums = F.avg_pool2d(sums, CELL_PX // scale)
    xx, xy, yy, xe, ye = sums.split(1, 1)
    damping = DAMPING * max(1, scale / CELL_PX)
    xx, yy, (across, down) = xx + damping, yy + damping, flow.split(1, 1)
    xe, ye = scale * xe + xx * across + xy * down, scale * ye + xy * across + yy * down
    sums = F.pad(torch.cat([xx, xy, yy, xe, ye], 1), (window - 1,) * 4)
    xx, xy, yy, xe, ye = F.avg_pool2d(F.avg_pool2d(sums, window, 1), window, 1).split(1, 1)
    return torch.cat([yy * xe - xy * ye, xx * ye - xy * xe], 1) / (xx * yy - xy * xy)
