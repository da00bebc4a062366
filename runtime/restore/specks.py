"""Put back the flakes and streaks that the photo tier takes along with another factor.

A network that has learnt them together removes some snow whenever it removes noise. What it takes
from a flake is bright and hangs together, which noise, blur and blocking are not.
"""

import cv2
import numpy as np

from damenet.core.frames import Frame

_SMOOTHING_PX = 1.0
_SPREADS = 2.5  # that a speck stands out from whatever else was taken away
_LEAST_LEVELS = 3
_SAMPLED_STEP = 7
_RIM = np.ones((3, 3), np.uint8)


def put_specks_back(restored: Frame, toned: Frame) -> None:
    """In place. `toned` is the input under the tone curve alone."""
    greys = (cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) for picture in (toned, restored))
    taken = cv2.subtract(next(greys), next(greys), dtype=cv2.CV_16S)
    taken = cv2.GaussianBlur(taken, (0, 0), _SMOOTHING_PX)
    # Specks only add light, so the darker half shows the spread without them.
    low, middle = np.percentile(taken[::_SAMPLED_STEP, ::_SAMPLED_STEP], [16, 50])
    is_speck = taken > middle + max(_SPREADS * (middle - low), _LEAST_LEVELS)
    cv2.copyTo(toned, cv2.dilate(is_speck.view(np.uint8), _RIM), restored)
