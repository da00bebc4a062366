"""The decoupled mixture of experts (equations 13 and 14).

All experts are packed into two wide 1x1 convolutions with the routing weights between them, so
the graph never branches: an absent factor's expert is multiplied by zero.
"""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import Ablation
from damenet.core.factors import FACTORS, GLOBAL_FACTORS, SPATIAL_FACTORS
from damenet.train.models.tensors import per_channel, spatial_mean

_BASE_SLOTS = 2  # the base branch B is as wide as two experts
_SLOTS = len(FACTORS) + _BASE_SLOTS


def membership(factors: Collection[str]) -> Tensor:
    return torch.tensor([float(factor in factors) for factor in FACTORS])


def renorm(weights: Tensor) -> Tensor:
    """Scale each row to sum to 1. A row of zeros, an empty group, stays zero."""
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-4)


class Gate(nn.Module):
    """Routing weights (B, 8), normalised within each group over the experts that may run."""

    groups: Tensor

    def __init__(self, inputs: int, groups: list[Collection[str]], masked: bool) -> None:
        super().__init__()
        self.logits = nn.Linear(inputs, len(FACTORS))  # its rows are the groups' independent gates
        self.masked = masked
        members = torch.stack([membership(group) for group in groups])
        self.register_buffer("groups", members, persistent=False)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        # Renorm cancels softmax's denominator. The bound keeps every active weight above its floor.
        weights = (4 * (self.logits(features) / 4).tanh()).exp()
        if self.masked:
            weights = weights * mask
        return renorm(weights[:, None] * self.groups).sum(1)


class SpatialRouter(nn.Module):
    """(B, slots, H, W): a map R_j in [0, 1] for each spatial expert, and 1 for the others."""

    local: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.Conv2d(width, _SLOTS, 1)
        local = F.pad(membership(SPATIAL_FACTORS), (0, _BASE_SLOTS)).view(1, -1, 1, 1)
        self.register_buffer("local", local, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.maps(x).sigmoid() * self.local + (1 - self.local)


class DecoupledMoE(nn.Module):
    def __init__(
        self, width: int, expert_width: int, token_width: int, ablations: Collection[Ablation]
    ) -> None:
        super().__init__()
        shared = "shared_moe" in ablations
        one_gate = shared or "no_decouple_gate" in ablations
        groups: list[Collection[str]] = [FACTORS] if one_gate else [GLOBAL_FACTORS, SPATIAL_FACTORS]
        self.gate = Gate(width + token_width, groups, masked=not shared)
        self.router = None if shared or "no_spatial_router" in ablations else SpatialRouter(width)
        self.expert_width = expert_width
        self.expand = nn.Conv2d(width, _SLOTS * expert_width, 1)
        self.project = nn.Conv2d(_SLOTS * expert_width, width, 1)

    def forward(self, x: Tensor, g: Tensor, mask: Tensor) -> Tensor:
        weights = self.gate(torch.cat([spatial_mean(x), g], 1), mask)
        routing = per_channel(F.pad(weights, (0, _BASE_SLOTS), value=1.0))
        if self.router:
            routing = routing * self.router(x)
        hidden = F.relu(self.expand(x))
        experts = hidden.reshape(len(x), _SLOTS, self.expert_width, -1, x.shape[3])
        return self.project((experts * routing[:, :, None]).reshape_as(hidden))
