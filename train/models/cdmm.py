"""CDMM, the restorer: a base layer plus a conditioned residual."""

from typing import NamedTuple

from torch import Tensor, nn

from damenet.configs.training import TrainConfig
from damenet.train.models.backbone import Backbone
from damenet.train.models.base import LayerBase, ToneEstimator, apply_tone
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
        self.tone = (
            ToneEstimator(config.perceiver.thumbnail_size, width) if base == "tone" else None
        )
        self.backbone = Backbone(config.restorer, 6 if self.tone else 3, ablations)

    def forward(
        self,
        degraded: Tensor,
        condition: Condition,
        thumbnail: Tensor,
        window: Tensor | None = None,
        history: tuple[Tensor, Tensor] | None = None,
    ) -> Restoration:
        """`thumbnail` shows the whole frame, and `window` says where `degraded` lies in it.

        `history` is an earlier frame's tone, and the share of it to keep.
        """
        embedding = self.embedding_norm(condition.embedding) * self.embedding_gain
        condition = condition._replace(embedding=embedding)
        stage_vectors = self.tokens(condition)
        if self.tone is None:
            base = self.layer(degraded) if self.layer else None
            residual = self.backbone([degraded], stage_vectors, condition.mask)
            return Restoration((degraded if base is None else base) + residual, base, None)
        tone = self.tone(thumbnail, condition)
        if history is not None:
            earlier, keep = history
            tone = tone * (1 - keep) + earlier * keep
        base = apply_tone(degraded, tone, window)
        # The corrected picture has the same range by day and night; the raw one shows what clipped.
        residual = self.backbone([base.clamp(-0.5, 1.5), degraded], stage_vectors, condition.mask)
        return Restoration(base + residual, base, tone)
