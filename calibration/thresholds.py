"""Fit the perceiver's threshold for each factor."""

import numpy as np

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats

_CANDIDATES = np.linspace(0.2, 0.8, 13).round(2)


def fit_thresholds(scores: Floats, masks: Floats, current: dict[str, float]) -> dict[str, float]:
    """From scores and true masks, both (N, 8).

    A calibration set is small, so a threshold moves only when a sign test says that the frames it
    puts right outnumber the ones it puts wrong by more than chance.
    """
    fitted = dict(current)
    for factor, score, present in zip(FACTORS, scores.T, masks.T > 0.5, strict=True):
        right_now = (score >= current[factor]) == present
        best = 0
        for threshold in sorted(_CANDIDATES, key=lambda value: abs(value - current[factor])):
            right = (score >= threshold) == present
            mended, broken = int(np.sum(right & ~right_now)), int(np.sum(~right & right_now))
            if mended - broken > max(best, 2.5 * np.sqrt(mended + broken)):
                best, fitted[factor] = mended - broken, float(threshold)
    return fitted
