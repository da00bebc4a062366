"""Round a convolution's weights so that their errors cancel on the inputs that it really gets.

Each weight's error is made up for by those not yet rounded, as in GPTQ (Frantar et al., 2022).
Neighbouring pixels are much alike, so this keeps a picture's level out of the error.
"""

from typing import NamedTuple

import numpy as np

from damenet.core.frames import Floats

_DAMPING = 1e-3
SMALLEST_SCALE = float(np.finfo(np.float16).tiny)


class Patches:
    """The mean and the covariance of what a kernel meets."""

    def __init__(self, size: int) -> None:
        self.count, self.sums, self.products = 0, np.zeros(size), np.zeros((size, size))

    def add(self, patches: Floats) -> None:
        flat = patches.reshape(len(patches), -1)
        self.count += len(flat)
        self.sums += flat.sum(0)
        self.products += flat.T @ flat


class Rounded(NamedTuple):
    kernel: Floats
    """Whole numbers."""
    steps: Floats
    """For each output channel."""
    bias: Floats
    """What the layer's bias needs added."""


def rounded(kernel: Floats, patches: Patches, levels: int) -> Rounded:
    exact = kernel.reshape(len(kernel), -1).astype(np.float64)
    steps = np.maximum(np.abs(exact).max(1) / levels, SMALLEST_SCALE)
    steps = steps.astype(np.float16).astype(np.float64)  # as an FP16 graph holds them
    means = patches.sums / patches.count
    covariance = patches.products / patches.count - np.outer(means, means)
    spread = covariance.diagonal().copy()
    covariance += np.eye(len(spread)) * (_DAMPING * spread.mean() + 1e-12)
    order = np.argsort(-spread, kind="stable")
    shares = np.linalg.cholesky(np.linalg.inv(covariance[order][:, order])).T
    left, whole = exact[:, order] / steps[:, None], np.empty_like(exact)
    for index, column in enumerate(order):
        whole[:, column] = left[:, index].round().clip(-levels, levels)
        error = (left[:, index] - whole[:, column]) / shares[index, index]
        left[:, index:] -= np.outer(error, shares[index, index:])
    correction = (exact - whole * steps[:, None]) @ means
    return Rounded(
        *(x.astype(np.float32) for x in (whole.reshape(kernel.shape), steps, correction))
    )
