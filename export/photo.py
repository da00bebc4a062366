"""The photo tier of a model like the shipped one, with its full-size passes pared down.

It computes what `CDMM.forward` does, and parity holds it to that. The picture stays in levels from
0 to 255, and each scale and offset is folded into the first or the last convolution.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import TrainConfig
from damenet.export.table import gathered
from damenet.train.models.cdmm import CDMM
from damenet.train.models.edge.spectrum import RADIUS
from damenet.train.models.tensors import MID_GREY
from damenet.train.models.tokens import Condition

_MIDDLE = 255 * MID_GREY
_RESIDUALS = 12  # three colours for each pixel of a 2x2 cell


def suits(restorer: CDMM, config: TrainConfig) -> bool:
    return bool(config.restorer.has_table and restorer.filter and restorer.backbone.stride == 2)


class ParedRestorer(nn.Module):
    @torch.no_grad()
    def __init__(self, restorer: CDMM) -> None:
        super().__init__()
        assert restorer.filter is not None
        self.tokens, self.filter = restorer.tokens, restorer.filter
        self.backbone = backbone = copy.deepcopy(restorer.backbone)
        backbone.stem.plain.weight /= 255
        # The detail's gate rides in a spare channel of the last convolution.
        output, gate = backbone.output.state_dict(), restorer.backbone.detail_gate
        assert isinstance(gate, nn.Conv2d) and gate.bias is not None
        backbone.output = nn.Conv2d(gate.in_channels, _RESIDUALS + 1, 3, padding=1)
        weights = [25.5 * output["weight"], 0.25 * F.pad(gate.weight, [1] * 4)]
        biases = [25.5 * output["bias"] + _MIDDLE + 0.5, 0.25 * gate.bias]
        backbone.output.load_state_dict({"weight": torch.cat(weights), "bias": torch.cat(biases)})

    def forward(self, levels: Tensor, tone: Tensor, window: Tensor, condition: Condition) -> Tensor:
        """Restored levels, with half a level added so that a cast rounds them."""
        vectors, backbone = self.tokens(condition), self.backbone
        base = gathered(levels, tone, window, added=-_MIDDLE)
        blue, green, red = base.split(1, 1)  # ONNX Runtime is slow to reduce so short an axis
        grey = F.pad((blue + green + red) / (3 * 255) + MID_GREY, [RADIUS] * 4, "reflect")
        detail = 255 * self.filter(grey, condition.spectrum, condition.mask)
        x = backbone.stem(torch.cat([base, levels - _MIDDLE, detail], 1), vectors[:, 0])
        features = backbone.body(x, vectors, condition.mask)
        residual, gate = backbone.output(features).split([_RESIDUALS, 1], 1)
        share = F.interpolate(2 * gate.sigmoid(), scale_factor=2.0)
        return base + F.pixel_shuffle(residual, 2) + detail * share
