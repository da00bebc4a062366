"""Keep part of a picture, such as an overlay or a no-data collar, out of what is judged."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Frame
from damenet.core.picture import Picture

Hidden = NDArray[Any]
"""(H, W) uint8: 1 where a pixel is not to be judged."""

_MOST_HIDDEN = 0.25  # of a crop that is still worth looking at


def filled(view: Frame, hidden: Hidden) -> Frame:
    """A small view with its hidden pixels replaced by a mirror image of what lies beside them.

    A mirror keeps the grain and the spread of levels, which a flat or a smeared fill would not.
    """
    if not hidden.any():
        return view
    if hidden.all():
        return np.zeros_like(view)
    _, labels = cv2.distanceTransformWithLabels(
        hidden, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    places = np.argwhere(hidden)
    nearest = np.argwhere(hidden == 0)[labels[hidden != 0] - 1]
    mirrored = np.clip(2 * nearest - places, 0, np.subtract(hidden.shape, 1))
    sources = np.where(hidden[tuple(mirrored.T)][:, None], nearest, mirrored)
    whole = view.copy()
    whole[tuple(places.T)] = view[tuple(sources.T)]
    return whole


def blanked(picture: Picture, hidden: Hidden) -> Picture:
    """With no light where it is hidden."""
    return picture.holding([cv2.copyTo(picture.arrays[0], 1 - hidden), *picture.arrays[1:]])


def clear_crops(crops: Frame, hidden: Hidden, most_hidden: float = _MOST_HIDDEN) -> Frame:
    """As many crops, with repeats of clear ones in place of those that are mostly hidden.

    `crops` is (N, S, S, C) and `hidden` is (N, S, S).
    """
    shares = hidden.mean(axis=(1, 2))
    kept = np.flatnonzero(shares <= max(shares.min(), most_hidden))
    clear = np.stack([filled(crops[index], hidden[index]) for index in kept])
    return np.resize(clear, crops.shape)
