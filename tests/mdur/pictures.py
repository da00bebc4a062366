"""Small seeded pictures."""

import cv2
import numpy as np
from PIL import Image


def scene(seed=0, size_hw=(64, 96)):
    """Soft patches of colour with a few hard edges, as (H, W, 3) uint8."""
    rng = np.random.default_rng(seed)
    height, width = size_hw
    frame = cv2.resize(rng.integers(20, 220, (6, 6, 3), np.uint8), (width, height))
    for _ in range(8):
        top, left = rng.integers(height), rng.integers(width)
        frame[top : top + 12, left : left + 12] = rng.integers(0, 230, 3)
    return frame


def save(path, frame_bgr=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame_bgr = scene() if frame_bgr is None else frame_bgr
    Image.fromarray(frame_bgr[..., ::-1]).save(path, **options)
    return path
