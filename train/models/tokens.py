"""The degradation token encoder: from a mask and an embedding to one vector per stage."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from damenet.configs.training import Ablation
from damenet.core.factors import FACTORS

STAGES = 5
_HEADS = 4
EXCLUDED = -1e4
"""A logit that softmax turns into exactly 0, and that FP16 can hold."""


class Condition(NamedTuple):
    """What the restorer is told about the frame."""

    mask: Tensor
    """(B, 8) of 0 and 1."""
    scores: Tensor
    """(B, 8) probabilities; read only by the `soft_mask` ablation."""
    embedding: Tensor
    """(B, d)."""
    spectrum: Tensor | None = None
    """(B, features); read only by the frame filter, which adds nothing without it."""


class SemanticToken(nn.Module):
    def __init__(self, embedding_width: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(embedding_width, width), nn.LayerNorm(width))

    def forward(self, condition: Condition) -> Tensor:
        return self.layers(condition.embedding)


class GlobalToken(nn.Module):
    def __init__(self, embedding_width: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(len(FACTORS) + embedding_width, width),
            nn.GELU(),
            nn.Linear(width, width),
            nn.LayerNorm(width),
        )

    def forward(self, condition: Condition) -> Tensor:
        return self.layers(torch.cat([condition.mask, condition.embedding], 1))


def _strict(condition: Condition) -> Tensor:
    return (1 - condition.mask) * EXCLUDED


def _soft(condition: Condition) -> Tensor:
    return (condition.scores + 1e-4).log()


def _unmasked(condition: Condition) -> Tensor:
    return condition.mask * 0


class TokenEncoder(nn.Module):
    def __init__(self, embedding_width: int, width: int, ablations: Collection[Ablation]) -> None:
        super().__init__()
        self.factor_tokens = nn.Parameter(torch.randn(len(FACTORS), width))
        query_count = 1 if "no_stagewise_embedding" in ablations else STAGES
        self.queries = nn.Parameter(torch.randn(query_count, width))
        self.extra_tokens = nn.ModuleList()
        if "no_semantic_token" not in ablations:
            self.extra_tokens.append(SemanticToken(embedding_width, width))
        if "no_global_token" not in ablations:
            self.extra_tokens.append(GlobalToken(embedding_width, width))
        self.factor_bias = _strict
        if "soft_mask" in ablations:
            self.factor_bias = _soft
        elif "no_strict_masking" in ablations:
            self.factor_bias = _unmasked
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        nn.init.xavier_normal_(self.key_value.weight)
        nn.init.xavier_normal_(self.output.weight)

    def forward(self, condition: Condition) -> Tensor:
        """(B, 5, e): row s is g_s."""
        batch, width = len(condition.mask), len(self.queries[0])
        extra = [token(condition)[:, None] for token in self.extra_tokens]
        tokens = torch.cat([self.factor_tokens.expand(batch, -1, -1), *extra], 1)
        bias = torch.cat([self.factor_bias(condition), condition.mask[:, : len(extra)] * 0], 1)
        head_width = width // _HEADS
        pairs = self.key_value(tokens).view(batch, -1, 2 * _HEADS, head_width).transpose(1, 2)
        keys, values = pairs[:, :_HEADS], pairs[:, _HEADS:]
        queries = self.queries.view(1, -1, _HEADS, head_width).transpose(1, 2) * head_width**-0.5
        weights = (queries @ keys.transpose(2, 3) + bias[:, None, None]).softmax(3)
        mixed = (weights @ values).transpose(1, 2).reshape(batch, -1, width)
        return self.output(mixed).expand(batch, STAGES, width)
