"""Small layers that the restorer's parts share."""

from torch import Tensor, nn


def zeroed(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    """The layer, starting as a no-op on its residual path."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def rectified(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


def normalised(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Resample(nn.Module):
    """Moves features between two stages' widths and scales."""

    def __init__(self, inputs: int, outputs: int, ratio: float) -> None:
        super().__init__()
        stride = 2 if ratio > 1 else 1
        changes = inputs != outputs or ratio != 1
        self.layer = nn.Conv2d(inputs, outputs, stride, stride) if changes else nn.Identity()
        self.enlarge = nn.Upsample(scale_factor=2.0) if ratio < 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.enlarge(self.layer(x))
