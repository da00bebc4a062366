"""CDMM, the restorer: a base layer plus a conditioned residual."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import TrainConfig
from damenet.train.models.backbone import Backbone
from damenet.train.models.base import LayerBase, ToneEstimator, apply_tone
from damenet.train.models.light import LightEstimator
from damenet.train.models.spectrum import RADIUS, FrameFilter, inside_border
from damenet.train.models.tensors import luma
from damenet.train.models.tokens import Condition, TokenEncoder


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
            mapped = config.restorer.haze_map
            self.tone = LightEstimator(side) if mapped else ToneEstimator(side, width)
        self.filter = FrameFilter() if self.tone and config.restorer.frame_filter else None
        inputs = 6 if self.tone else 3
        self.backbone = Backbone(config.restorer, inputs, ablations, self.filter is not None)

    def forward(
        self,
        degraded: Tensor,
        condition: Condition,
        thumbnail: Tensor,
        window: Tensor | None = None,
        history: tuple[Tensor, Tensor] | None = None,
        bordered: bool = False,
    ) -> Restoration:
        """`thumbnail` shows the whole frame, and `window` says where `degraded` lies in it.

        In training, each frame may bring several crops in a row.
        `history` is an earlier frame's tone, and the share of it to keep. A `bordered` crop brings
        `RADIUS` pixels on each side for the frame filter to read, which the result leaves out.
        """

        def each(values: Tensor) -> Tensor:
            crops = len(degraded) // len(values)
            return values.repeat_interleave(crops, 0) if crops > 1 else values

        embedding = self.embedding_norm(condition.embedding) * self.embedding_gain
        condition = condition._replace(embedding=embedding)
        mask, stage_vectors = each(condition.mask), each(self.tokens(condition))
        if self.tone is None:
            base = self.layer(degraded) if self.layer else None
            residual = self.backbone([degraded], stage_vectors, mask)
            return Restoration((degraded if base is None else base) + residual, base, None)
        tone = self.tone(thumbnail, condition)
        if history is not None:
            earlier, keep = history
            tone = tone * (1 - keep) + earlier * keep
        base = apply_tone(degraded, each(tone), window)
        detail = None
        if self.filter:
            assert condition.spectrum is not None
            grey = luma(base.clamp(-0.5, 1.5))
            if bordered:
                base, degraded = inside_border(base), inside_border(degraded)
            else:
                grey = F.pad(grey, [RADIUS] * 4, "reflect")
            detail = self.filter(grey, each(condition.spectrum), mask)
        # The corrected picture has the same range by day and night; the raw one shows what clipped.
        residual = self.backbone([base.clamp(-0.5, 1.5), degraded], stage_vectors, mask, detail)
        return Restoration(base + residual, base, tone)
