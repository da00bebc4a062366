"""AdamW, with Muon for the hidden layers' matrices, and the learning-rate schedule."""

from typing import Any

import torch
from torch import Tensor, nn

from damenet.configs.training import StageConfig

_MOMENTUM = 0.95


class MuonAdamW(torch.optim.AdamW):
    """Groups marked `muon` step along their orthogonalised momentum; the rest use AdamW.

    `torch.optim.Muon` takes no convolution kernels and iterates in bfloat16, which most CPUs lack.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group["muon"] else ():
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
                state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalised(weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1))
                # This scale gives the update the RMS of AdamW's, so both share one rate.
                rate = group["lr"] * 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-rate)
                weight.grad = None
        return super().step(closure)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps towards the nearest matrix with unit singular values."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


def make_optimizer(module: nn.Module, stage: StageConfig) -> MuonAdamW:
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
    matrices = [layer.weight for layer in layers if min(layer.weight.flatten(1).shape) >= 12]
    chosen = {id(weight) for weight in matrices}
    rest = [weight for weight in module.parameters() if id(weight) not in chosen]
    groups = [
        {"params": matrices, "muon": stage.optimizer == "muon", "weight_decay": stage.weight_decay},
        {"params": rest, "muon": False, "weight_decay": 0.0},
    ]
    return MuonAdamW(groups, stage.learning_rate, betas=(0.9, 0.99), foreach=True)


def learning_rate(stage: StageConfig, step: int, progress: float) -> float:
    """Warm up, hold, then fall linearly to zero as `progress` reaches 1."""
    warm = min(1.0, (step + 1) / (stage.warmup_steps + 1))
    return stage.learning_rate * warm * min(1.0, (1 - progress) / stage.decay_share)
