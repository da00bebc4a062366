"""Small flights, as a camera would have saved them."""

import av
import cv2
import numpy as np
from skimage import data

GROUND = cv2.GaussianBlur(np.ascontiguousarray(data.coffee()[..., ::-1]), (0, 0), 0.7)


def flight(count=32, size_hw=(128, 160), pace=3):
    return [GROUND[100:, pace * i :][: size_hw[0], : size_hw[1]].copy() for i in range(count)]


def grainy(frames, levels=10):
    rng = np.random.default_rng(0)
    noise = (rng.normal(0, levels, (*frame.shape[:2], 1)) for frame in frames)
    return [np.clip(x + n, 0, 255).round().astype("u1") for x, n in zip(frames, noise, strict=True)]


def banded(frames, levels=10):
    """Slanted interference, which a flow can take for ground that moves."""
    rng, (down, across) = np.random.default_rng(0), np.indices(frames[0].shape[:2])
    waves = (np.sin((5 * across + 3 * down) / rng.uniform(6, 8) + 7 * rng.random()) for _ in frames)
    pairs = zip(frames, waves, strict=True)
    return [np.clip(x + levels * wave[..., None], 0, 255).round().astype("u1") for x, wave in pairs]


def saved(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "8", "preset": "ultrafast"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode(None))
    return path
