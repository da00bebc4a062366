"""Fog, glare and night as a real camera gives them, each with the picture that a pilot would want.

That picture is not the clear day. Far fog hides what no curve can bring back, and a night that is
lifted to noon shows only grain.
"""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats
from damenet.mdur.camera import jpeg, to_floats, to_frame
from damenet.mdur.fields import smooth_field, tinted, veil

_MOST_CONTRAST = 2.4
_NIGHT_MEDIAN = 0.32


def fog(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """It thickens up to a horizon and may leave the foreground clear. Exposure is automatic."""
    rows = np.linspace(0, 1, len(x), dtype=np.float32)[:, None]
    below = np.maximum(rows - rng.uniform(-0.5, 0.5), 0.0) + rng.uniform(0.02, 0.1)
    distance = rng.uniform(0.25, 0.7) * (1 / below - rng.uniform(0, 1) / below[-1])
    depth = (distance + 0.4 * rng.random() ** 2) * (1 + 0.25 * smooth_field(x.shape, rng))
    if rng.random() < 0.4:  # trees or a roof close by
        shape = smooth_field(x.shape, rng, int(rng.integers(3, 8))) + rows - rng.uniform(0.6, 1.2)
        depth *= 1 - rng.uniform(0.8, 1) * np.clip(8 * shape, 0, 1)
    transmission = np.exp(-depth).astype(np.float32)
    hue = np.exp(rng.normal(0.01, 0.045) * np.array([1, 0.1, -1]) + rng.normal(0, 0.008, 3))
    airlight = np.minimum(rng.uniform(0.58, 0.95) * hue, 1)
    # Under fog the light is flat, and the ground is darker than the sky.
    ground = cv2.transform(x, rng.uniform(0.5, 1) * (0.8 * np.eye(3) + 0.2 / 3))
    seen = veil(ground, 1 - transmission, airlight)
    wanted = veil(ground, 1 - np.minimum(_MOST_CONTRAST * transmission, 1), airlight)
    exposure = min(rng.uniform(0.4, 0.72) / float(seen.mean()), 1.04 / airlight.max())
    seen, wanted = (np.minimum(each * float(exposure), 1) for each in (seen, wanted))
    return seen, _towards_mean(wanted, 0.9 * float(seen.mean()))


def backlit(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """Exposed for the ground or more, under a sky that clips. That sky should stay bright."""
    rows = np.linspace(0, 1, len(x), dtype=np.float32)[:, None]
    slope = rng.normal(0, 0.15) * np.linspace(-1, 1, x.shape[1], dtype=np.float32)
    height = rng.uniform(0.1, 0.45) + slope - rows
    sky = np.clip(height * rng.uniform(8, 60), 0, 1).astype(np.float32)
    ground = x * float(rng.uniform(0.48, 0.68) / (x.mean() + 0.05))
    blue = np.array([1.25, 1.25 - rng.uniform(0, 0.3), 1.25 - rng.uniform(0, 0.45)])
    seen = np.minimum(veil(ground, sky, np.sort(blue)[::-1]), 1)
    luma = cv2.cvtColor(seen, cv2.COLOR_BGR2GRAY)[..., None]
    return seen, seen * np.sqrt(0.08 + 0.92 * luma)


def night(x: Floats, rng: Generator) -> Floats:
    """A day's scene under a black sky and pools of coloured lamplight."""
    pools = np.maximum(
        smooth_field(x.shape, rng, int(rng.integers(4, 10))) - rng.uniform(0, 0.6), 0
    )
    light = rng.uniform(0.03, 0.2) + rng.uniform(0.5, 3) * pools**2
    rows = np.linspace(0, 1, len(x), dtype=np.float32)[:, None]
    light *= np.clip(6 * (rows - rng.uniform(-0.5, 0.4)), 0.1, 1)
    warmth = np.exp(rng.normal(0.15, 0.25) * np.array([-1.5, 0, 0.7]))
    return np.minimum(tinted(x, warmth) * cv2.cvtColor(light, cv2.COLOR_GRAY2BGR), 1)


def darker(x: Floats, rng: Generator) -> Floats:
    """A night from a cheaper camera: less exposed, its shadows a few compressed, tinted levels."""
    gain = float(np.exp(rng.uniform(np.log(0.12), 0.3))) if rng.random() < 0.6 else 1.0
    x = np.clip(x * gain + rng.uniform(0, 0.012, 3).astype(np.float32), 0, 1)
    return to_floats(jpeg(to_frame(x), int(rng.integers(55, 95)))) if rng.random() < 0.4 else x


def lifted(night_bgr: Floats) -> Floats:
    """A night with its shadows opened, its lamps unclipped and its darkest colour left dull."""
    luma = cv2.cvtColor(night_bgr, cv2.COLOR_BGR2GRAY)
    median = float(np.median(luma)) + 0.004
    aim = min(max(_NIGHT_MEDIAN, 1.3 * median), 3.2 * median + 0.035, 0.6)
    gain = min(max(aim * (1 - median) / (median * (1 - aim)), 1), 8)
    ratio = gain / (1 + (gain - 1) * luma)
    colour = np.minimum(ratio**0.7, 1.6 + 25 * luma)
    return (luma * ratio)[..., None] + colour[..., None] * (night_bgr - luma[..., None])


def unveiled(hazy_bgr: Floats) -> Floats:
    """A cautious guess at a real hazy scene with less haze, from its dark channel."""
    luma = cv2.cvtColor(hazy_bgr, cv2.COLOR_BGR2GRAY)
    airlight, reach = float(np.percentile(luma, 92)) + 0.01, max(1, len(luma) // 16)
    darkest = cv2.erode(hazy_bgr.min(2), np.ones((reach, reach), np.uint8))
    transmission = 1 - 0.8 * cv2.GaussianBlur(darkest, (0, 0), reach) / airlight
    gain = 1 / np.clip(transmission, 1 / _MOST_CONTRAST, 1)
    clearer = np.clip(airlight + (luma - airlight) * gain, 0.5 * luma, 0.5 + 0.5 * luma)
    picture = clearer[..., None] + gain[..., None] ** 0.3 * (hazy_bgr - luma[..., None])
    return _towards_mean(np.clip(picture, 0, 1), 0.88 * float(luma.mean()))


def _towards_mean(x: Floats, least: float) -> Floats:
    """Brighter in the middle tones, if its mean is below `least`."""
    for _ in range(2):  # one larger step would no longer be monotone
        room = x * (1 - x)
        x = x + room * min(max(least - float(x.mean()), 0) / (float(room.mean()) + 0.01), 0.6)
    return x
