"""What an accelerator runs where a CPU uses OpenCV. None of it has weights, and all of it is FP32.

A frame comes either as BGR or as a codec's planes. Each graph takes and gives both, so that one
engine serves every source; `is_yuv` says which is real, and only that one is copied in and out.
Pictures are floats in levels, 0 to 255.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.core.motion import FLOW_STEP
from damenet.core.picture import DITHER_LEVELS
from damenet.core.planes import LUMA_PLANES, UNBLUR
from damenet.core.tracks import CELL, FIELDS
from damenet.core.yuv import JPEG, decoding, encoding
from damenet.export.graph import Graph
from damenet.train.models.base import apply_tone
from damenet.train.models.cdmm import CDMM
from damenet.train.models.edge.motion import follow, moved
from damenet.train.models.edge.tracks import keep_tracked
from damenet.train.models.tensors import spatial_mean

_RESTORED = ["restored", "restored_luma", "restored_chroma", "lumas"]


def _raw(size_hw: tuple[int, int]) -> dict[str, Tensor]:
    return {
        "frame": torch.zeros(1, *size_hw, 3, dtype=torch.uint8),
        "luma": torch.zeros(1, 1, *size_hw, dtype=torch.uint8),
        "chroma": planes_of(size_hw, 2),
    }


def _blending(tone: Tensor) -> dict[str, Tensor]:
    return {
        "tone": tone,
        "window": torch.tensor([[0.0, 0.0, 1.0, 1.0]]),
        "from_jpeg": torch.eye(3, 4),
        **{name: torch.ones(1) for name in ("has_curve", "strength", "gain")},
    }


def planes_of(size_hw: tuple[int, int], count: int = 6) -> Tensor:
    return torch.zeros(1, count, size_hw[0] // 2, size_hw[1] // 2, dtype=torch.uint8)


class MotionGraph(Graph):
    """Before the video network: the frame as planes, and the last frame moved into place.

    Given the restorer, it first undoes blur with that one's filter.
    """

    def __init__(
        self, size_hw: tuple[int, int], restorer: CDMM | None = None, **told: Tensor
    ) -> None:
        super().__init__()
        self.restorer = restorer
        last = {"last_planes": planes_of(size_hw), "last_output": planes_of(size_hw)}
        coding = {"is_yuv": torch.ones(1), "to_jpeg": torch.eye(3, 4)}
        self.example = _raw(size_hw) | coding | last | told
        self.outputs = ["planes", "flow", "earlier_output", "earlier_input"]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        luma, chroma = _as_jpeg(given)
        if self.restorer:
            bgr = _as_bgr(given, luma, chroma) / 255
            sharp = self.restorer.sharpened(bgr, given["spectrum"], given["mask"])
            luma = luma + 255 * (sharp - bgr)[:, :1]  # the filter adds grey
        planes = _whole(torch.cat([F.pixel_unshuffle(luma, 2), chroma[:, 1:], chroma[:, :1]], 1))
        last_output = given["last_output"].float()
        flow = follow(planes, last_output)
        earlier = moved(last_output, given["last_planes"].float(), flow)
        return planes.byte(), flow, *(_whole(each).byte() for each in earlier)


class FinishGraph(Graph):
    """After the video network: the tracker, the curve, the blend, and the frame's own form."""

    def __init__(self, size_hw: tuple[int, int], tone: Tensor) -> None:
        super().__init__()
        height, width = size_hw
        pictures = ("planes", "output", "last_planes", "last_shown")
        self.example = {
            **_raw(size_hw),
            **_blending(tone),
            **{name: planes_of(size_hw) for name in pictures},
            "flow": torch.zeros(1, height // FLOW_STEP, width // FLOW_STEP, 2),
            "last_tracks": torch.zeros(1, len(FIELDS), height // (2 * CELL), width // (2 * CELL)),
            "last_stillness": planes_of(size_hw, 2),
            "is_tracking": torch.ones(1),
            "is_repeat": torch.zeros(1),
        }
        self.outputs = [*_RESTORED, "shown", "tracks", "stillness"]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        planes, output, is_tracking = (
            given["planes"].float(),
            given["output"].float(),
            given["is_tracking"],
        )
        last = given["last_tracks"], given["last_stillness"].float()
        shown, tracks, stillness = keep_tracked(planes, output, given["flow"], *last)
        again = given["last_shown"].float() + planes - given["last_planes"].float()
        shown = torch.where(is_tracking > 0, shown, output)
        shown = torch.where(given["is_repeat"] > 0, again.clamp(0, 255), shown)
        luma, cr, cb = shown.split([LUMA_PLANES, 1, 1], 1)
        bgr = _crisp_bgr(F.pixel_shuffle(luma, 2), torch.cat([cb, cr], 1))
        restored = _blended(given, bgr, planes[:, :LUMA_PLANES])
        return *restored, shown.byte(), tracks * is_tracking, (stillness * is_tracking).byte()


class ToneGraph(Graph):
    """The whole of the tone tier."""

    def __init__(self, size_hw: tuple[int, int], tone: Tensor) -> None:
        super().__init__()
        coding = {"is_yuv": torch.ones(1), "to_jpeg": torch.eye(3, 4)}
        self.example, self.outputs = _raw(size_hw) | coding | _blending(tone), _RESTORED

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        luma, chroma = _as_jpeg(given)
        return _blended(given, _as_bgr(given, luma, chroma), luma)


def _blended(given: dict[str, Tensor], bgr: Tensor, raw_luma: Tensor) -> tuple[Tensor, ...]:
    """The outputs that `_RESTORED` names."""
    curved = 255 * apply_tone(bgr / 255, given["tone"], given["window"])
    bgr = torch.where(given["has_curve"] > 0, curved, bgr).clamp(0, 255)
    strength, gain = given["strength"], given["gain"]
    luma, chroma = _encoded(bgr)
    lumas = torch.cat([spatial_mean(each).mean(1) for each in (raw_luma, luma)])
    luma, chroma = _recoded(luma * gain, (chroma - 128) * gain + 128, given["from_jpeg"])
    is_blended = ((strength - 1).abs() + (gain - 1).abs() > 0).float()

    def mixed(restored: Tensor, raw: Tensor) -> Tensor:
        phases = torch.arange(raw.shape[2], device=raw.device) % len(DITHER_LEVELS)
        dither = is_blended * raw.new_tensor(DITHER_LEVELS)[phases][:, None]
        return _whole(raw + strength * (restored - raw) + dither)

    return (
        mixed(bgr * gain, _frame(given)).permute(0, 2, 3, 1).byte(),
        mixed(luma, given["luma"].float()).byte(),
        mixed(chroma, given["chroma"].float()).byte(),
        lumas,
    )


def _frame(given: dict[str, Tensor]) -> Tensor:
    return given["frame"].float().permute(0, 3, 1, 2)  # TensorRT cannot transpose uint8


def _as_jpeg(given: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The frame's luma, and its Cb and Cr at half size, in the JPEG coding."""
    of_yuv = _recoded(given["luma"].float(), given["chroma"].float(), given["to_jpeg"])
    pairs = zip(of_yuv, _encoded(_frame(given)), strict=True)
    luma, chroma = (torch.where(given["is_yuv"] > 0, *pair) for pair in pairs)
    return luma, chroma


def _as_bgr(given: dict[str, Tensor], luma: Tensor, chroma: Tensor) -> Tensor:
    return torch.where(given["is_yuv"] > 0, _crisp_bgr(luma, chroma), _frame(given))


def _encoded(bgr: Tensor) -> tuple[Tensor, Tensor]:
    luma, *chroma = encoding(JPEG).tolist()
    return _weighed([luma], bgr), _weighed(chroma, F.avg_pool2d(bgr, 2))


def _crisp_bgr(luma: Tensor, chroma: Tensor) -> Tensor:
    """`core.planes.crisp_bgr`."""
    taps = luma.new_tensor(UNBLUR.tolist())
    kernels = (taps * taps[:, None]).repeat(2, 1, 1, 1)
    crisp = F.conv2d(F.pad(chroma, (1, 1, 1, 1), "reflect"), kernels, groups=2)
    yuv = torch.cat([luma, F.interpolate(crisp, scale_factor=2.0, mode="bilinear")], 1)
    return _weighed(decoding(JPEG).tolist(), yuv).clamp(0, 255)


def _recoded(luma: Tensor, chroma: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """`core.yuv.recoded`, by a matrix from `core.yuv.recoding`."""
    of_luma, of_cb, of_cr, offset = matrix.T.reshape(4, 1, 3, 1, 1).unbind(0)
    tint, new_chroma = (of_cb * chroma[:, :1] + of_cr * chroma[:, 1:] + offset).split([1, 2], 1)
    tint = F.interpolate(tint, scale_factor=2.0, mode="bilinear")
    return of_luma[:, :1] * luma + tint, new_chroma


def _weighed(rows: list[list[float]], x: Tensor) -> Tensor:
    """Sums of three channels and an offset, in steps that TensorRT fuses with their neighbours."""
    *weights, offset = x.new_tensor(rows).T.reshape(4, 1, -1, 1, 1).unbind(0)
    return sum((w * each for w, each in zip(weights, x.split(1, 1), strict=True)), offset)


def _whole(levels: Tensor) -> Tensor:
    return levels.clamp(0, 255).round()
