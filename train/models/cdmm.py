"""CDMM, the restorer: a base layer plus a conditioned residual."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import TrainConfig
from damenet.train.models.backbone import Backbone
from damenet.train.models.base import LayerBase, ToneEstimator, apply_tone
from damenet.train.models.edge.curve import TableEstimator
from damenet.train.models.edge.local import LocalEstimator
from damenet.train.models.edge.spectrum import (
    RADIUS,
    SPECTRUM_FEATURES,
    FrameFilter,
    inside_border,
    to_grey,
)
from damenet.train.models.legacy.light import LightEstimator
from damenet.train.models.tokens import Condition, TokenEncoder

_MAPPED_CURVES = {"local": LocalEstimator, "table": TableEstimator, "haze_map": LightEstimator}


class Restoration(NamedTuple):
    restored: Tensor
    """(B, 3, H, W), not yet clamped."""
    base: Tensor | None
    """None without the dual branch."""
    tone: Tensor | None
    """None unless the base branch is a tone curve."""


class CDMM(nn.Module):
    """Takes (B, 3, H, W) with sides that are multiples of `config.restorer.size_multiple`."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        ablations, width = config.ablations, config.perceiver.embedding_width
        base = None if "no_dual_branch" in ablations else config.restorer.base
        self.embedding_norm = nn.LayerNorm(width, elementwise_affine=False)
        self.embedding_gain = 0.0 if "no_semantic_embedding" in ablations else 1.0
        self.tokens = TokenEncoder(width, config.restorer.token_width, ablations)
        self.layer = LayerBase() if base == "layer" else None
        self.tone: nn.Module | None = None
        if base == "tone":
            side = config.perceiver.thumbnail_size
            mapped = _MAPPED_CURVES.get(config.restorer.curve)
            self.tone = mapped(side) if mapped else ToneEstimator(side, width)
        self.filter = FrameFilter() if self.tone and config.restorer.frame_filter else None
        inputs = 6 if self.tone else 3
        self.backbone = Backbone(config.restorer, inputs, ablations, self.filter is not None)

    def forward(
        self,
        degraded: Tensor,
        condition: Condition,
        thumbnail: Tensor,
        window: Tensor | None = None,
        bordered: bool = False,
    ) -> Restoration:
        """`thumbnail` shows the whole frame, and `window` says where `degraded` lies in it.

        In training, each frame may bring several crops in a row. A `bordered` crop brings
        `RADIUS` pixels on each side for the frame filter to read, which the result leaves out.
        """
        embedding = self.embedding_norm(condition.embedding) * self.embedding_gain
        condition = condition._replace(embedding=embedding)
        mask = _for_each_crop(condition.mask, degraded)
        stage_vectors = _for_each_crop(self.tokens(condition), degraded)
        if self.tone is None:
            base = self.layer(degraded) if self.layer else None
            residual = self.backbone([degraded], stage_vectors, mask)
            return Restoration((degraded if base is None else base) + residual, base, None)
        tone = self.tone(thumbnail, condition)
        base = apply_tone(degraded, _for_each_crop(tone, degraded), window)
        detail = self._detail(base, condition.spectrum, mask, bordered)
        if bordered:
            base, degraded = inside_border(base), inside_border(degraded)
        # The corrected picture has the same range by day and night; the raw one shows what clipped.
        residual = self.backbone([base.clamp(-0.5, 1.5), degraded], stage_vectors, mask, detail)
        return Restoration(base + residual, base, tone)

    def sharpened(self, frame: Tensor, spectrum: Tensor, mask: Tensor) -> Tensor:
        """The frame under its filter alone: what the video restorer is given in blur."""
        detail = self._detail(frame, spectrum, mask, bordered=False)
        return frame if detail is None else frame + detail

    def _detail(
        self, base: Tensor, spectrum: Tensor | None, mask: Tensor, bordered: bool
    ) -> Tensor | None:
        if self.filter is None:
            return None
        grey = to_grey(base).clamp(-0.5, 1.5)
        padded = grey if bordered else F.pad(grey, [RADIUS] * 4, "reflect")
        spectrum = mask.new_zeros(1, SPECTRUM_FEATURES) if spectrum is None else spectrum
        return self.filter(padded, _for_each_crop(spectrum, base), mask)


def _for_each_crop(of_frames: Tensor, crops: Tensor) -> Tensor:
    count = len(crops) // len(of_frames)
    return of_frames.repeat_interleave(count, 0) if count > 1 else of_frames
