"""Fog, glare and night as a real camera gives them, each with the picture that a pilot would want.

Where the weather is drawn, that is the clean photo, as far as anything of it is left: far fog hides
what no curve can bring back. A night stays a night, since one that is lifted to noon shows only
grain, and its black stays black.
"""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame
from damenet.mdur.camera import jpeg, to_floats, to_frame
from damenet.mdur.fields import smooth_field, tinted, veil

_MOST_CONTRAST, _MOST_GUESSED_CONTRAST = 4.0, 2.6
_NIGHT_HIGH, _MIDDLE = 0.72, 0.42
_NIGHT_TOE = 0.022  # the first few levels hold a codec's blocks, and little of the scene
_DARK_GROUND = 40  # levels, in the brightest channel
_CLEAR_SPREAD, _MOST_DETAIL = 0.12, 2.2
_LAMPS_BGR = ((0.2, 0.1, 1), (0.3, 0.75, 1), (0.85, 0.97, 1), (0.6, 1, 0.2))


def drawn(x: Floats, factor: str, rng: Generator) -> tuple[Floats, Floats]:
    """A clean scene under some kind of a global factor, and the picture wanted."""
    kinds = {
        "haze": (fog, smoke),
        "low_light": (night, underexposed, underexposed, dusk),
        "over_exposure": (backlit,),
    }[factor]
    return kinds[rng.integers(len(kinds))](x, rng)


def has_dark_ground(frame_bgr: Frame) -> bool:
    """A sunset is a fine photo, but a pilot sees nothing in it."""
    return bool(np.median(frame_bgr[len(frame_bgr) // 2 :: 4, ::4].max(2)) < _DARK_GROUND)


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
    dimming = rng.uniform(0.35, 1)
    ground = cv2.transform(x, dimming * (0.8 * np.eye(3) + 0.2 / 3))
    seen = veil(ground, 1 - transmission, airlight)
    exposure = min(rng.uniform(0.33, 0.72) / float(seen.mean()), 1.04 / airlight.max())
    left = np.minimum(transmission * max(_MOST_CONTRAST * float(dimming * exposure), 2), 1)
    grey = np.minimum(exposure * (airlight + airlight.mean()) / 2, 1)
    pair = np.minimum(seen * float(exposure), 1), veil(x, 1 - left, grey)
    return _with_lamps(*pair, rng) if rng.random() < 0.35 else pair


def _with_lamps(seen: Floats, wanted: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """Lamps and their glow, which are as vivid in fog as in clear air."""
    glow = np.maximum(smooth_field(seen.shape, rng, int(rng.integers(8, 24))), 0) ** 3
    glow *= smooth_field(seen.shape, rng, 3) > rng.uniform(0, 0.6)
    glow = np.minimum(cv2.GaussianBlur(glow, (0, 0), len(seen) / 100) * rng.uniform(1, 3), 1)
    colour = np.array(_LAMPS_BGR[rng.integers(len(_LAMPS_BGR))])
    return veil(seen, glow, colour), veil(wanted, glow, colour)


def smoke(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """A thick, near veil with no horizon, which scatters in linear light and hides the blacks.

    It is brighter towards the light, from whichever side that comes.
    """
    x = _exposed(np.maximum(x - float(np.percentile(x[::2, ::2], 0.5)), 0), rng.uniform(0.3, 0.45))
    field = smooth_field(x.shape, rng, int(rng.integers(2, 6)))
    transmission = np.exp(-rng.uniform(0.2, 1.4) * (1 + rng.uniform(0.1, 0.6) * field))
    glow = (1 - transmission) * np.exp(rng.uniform(0, 0.9) * smooth_field(x.shape, rng, 2))
    airlight = rng.uniform(0.15, 0.55) * np.exp(rng.normal(0.08, 0.14) * np.array([1, 0.1, -1]))
    lit = cv2.pow(x, 2.2) * transmission[..., None] + glow[..., None] * airlight
    return np.minimum(cv2.pow((lit * rng.uniform(0.7, 1.3)).astype(np.float32), 1 / 2.2), 1), x


def underexposed(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """Several stops too little, with little that is bright: all of the scene is still there."""
    unevenness = rng.uniform(0, 0.7) * smooth_field(x.shape, rng, int(rng.integers(2, 5)))
    x = _exposed(np.minimum(x * np.exp(unevenness - 0.2)[..., None], 1), rng.uniform(0.4, 0.5))
    # A camera's curve has a toe and a shoulder, and a dark frame lies all in the toe.
    light = cv2.pow(np.maximum(x, 1e-6), rng.uniform(1, 1.5)) / (1 - rng.uniform(0, 0.6) * x**2)
    dark = light * float(np.exp(rng.uniform(np.log(0.02), np.log(0.15))) / (light.mean() + 0.02))
    if rng.random() < 0.3:  # but for a lamp or a glint
        glints = smooth_field(x.shape, rng, 24)
        glints = np.clip(8 * (glints - np.quantile(glints, rng.uniform(0.98, 0.999))), 0, 1)
        dark, x = (veil(each, glints.astype(np.float32), np.ones(3)) for each in (dark, x))
    return darker(dark, rng, 1.0), x


def _exposed(x: Floats, level: float) -> Floats:
    """With its mean most of the way to `level`. Black and white stay where they are."""
    mean = float(np.clip(x.mean(), 0.1, 0.9))
    gain = float(level / (1 - level) * (1 - mean) / mean) ** 0.8
    return gain * x / (1 + (gain - 1) * x)


def dusk(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """Dark ground under a sky that is well exposed, and should stay as it is."""
    rows = np.linspace(0, 1, len(x), dtype=np.float32)[:, None]
    horizon = rng.uniform(0.12, 0.6) + 0.05 * smooth_field(x.shape, rng, int(rng.integers(3, 14)))
    cover = np.clip((horizon - rows) * rng.uniform(12, 80), 0, 1).astype(np.float32)
    glow = rng.uniform(0.5, 0.95) * (1 - rng.uniform(0, 0.7) * (horizon - rows))
    glow = (glow * (1 + 0.08 * smooth_field(x.shape, rng, 7))).astype(np.float32)
    hues = [np.exp(rng.normal(mean, 0.13) * np.array([1, 0, -1])) for mean in (0.15, -0.1, 0.05)]
    high, low = (cv2.merge([glow * float(value) for value in hue / hue.max()]) for hue in hues[:2])
    towards_horizon = np.clip(rows / horizon, 0, 1).astype(np.float32) ** 2
    sky = cv2.blendLinear(low, high, towards_horizon, 1 - towards_horizon)
    level = rng.uniform(0.04, 0.18)
    ground = tinted(x, hues[2] * level / (x.mean() + 0.02))
    gains = 1.0, min(0.27 / level, 3.5)
    seen, wanted = (cv2.blendLinear(sky, ground * float(g), cover, 1 - cover) for g in gains)
    flare = _flare(rng)
    return np.clip(seen + flare, 0, 1), np.clip(wanted + flare.mean(), 0, 1)


def shaded(x: Floats, rng: Generator) -> Floats:
    """A clean, sunny day, much of it in deep shade."""
    field = smooth_field(x.shape, rng, int(rng.integers(2, 7)))
    field += np.linspace(1, -1, len(x), dtype=np.float32)[:, None] * rng.choice([0, 2])  # a wood
    field -= np.float32(np.quantile(field[::4, ::4], rng.uniform(0.3, 0.7)))
    shade = np.clip(field * rng.uniform(6, 40), 0, 1).astype(np.float32)
    bluer, greener = rng.uniform(0, [0.2, 0.3])
    skylight = rng.uniform(0.15, 0.5) * np.exp([bluer - greener, 0, -bluer - greener])
    sunlit = np.minimum(x * float(rng.uniform(0.4, 0.62) / (x.mean() + 0.02)), 1)
    return cv2.blendLinear(tinted(sunlit, skylight), sunlit, shade, 1 - shade)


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


def night(x: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """A day's scene under a black sky and pools of coloured lamplight."""
    pools = np.maximum(
        smooth_field(x.shape, rng, int(rng.integers(4, 10))) - rng.uniform(0, 0.6), 0
    )
    light = rng.uniform(0.03, 0.2) + rng.uniform(0.5, 3) * pools**2
    rows = np.linspace(0, 1, len(x), dtype=np.float32)[:, None]
    light *= np.clip(6 * (rows - rng.uniform(-0.5, 0.4)), 0.1, 1)
    warmth = np.exp(rng.normal(0.15, 0.25) * np.array([-1.5, 0, 0.7]))
    seen = darker(np.minimum(tinted(x, warmth) * cv2.cvtColor(light, cv2.COLOR_GRAY2BGR), 1), rng)
    return seen, lifted(seen)


def darker(x: Floats, rng: Generator, least_gain: float = 0.12) -> Floats:
    """A night from a cheaper camera: less exposed, its shadows a few compressed, tinted levels."""
    gain = float(np.exp(rng.uniform(np.log(least_gain), 0.3))) if rng.random() < 0.6 else 1.0
    lamps = max(1 - gain, 0) * cv2.pow(x, 6) if rng.random() < 0.75 else 0.0  # they clip anyway
    x = np.clip(x * gain + lamps + _flare(rng), 0, 1)
    return to_floats(jpeg(to_frame(x), int(rng.integers(55, 95)))) if rng.random() < 0.4 else x


def _flare(rng: Generator) -> Floats:
    """A camera's black, which is seldom zero and often violet."""
    if rng.random() < 0.65:
        return rng.uniform(0, 0.012, 3).astype(np.float32)
    return (rng.uniform(0, 0.06) * rng.uniform([0.6, 0.2, 0.4], [1.3, 0.9, 1])).astype(np.float32)


def lifted(night_bgr: Floats) -> Floats:
    """A night exposed for all but its lamps, with its darker parts lifted a little more.

    Every step is a gain, so black stays black, and a thing keeps its contrast with its ground.
    """
    seen = cv2.cvtColor(night_bgr, cv2.COLOR_BGR2GRAY)
    black, high, lamps = np.percentile(seen, [1, 96, 99.7]).tolist()
    black = min(black, 0.06, 0.3 * high)
    luma = np.maximum(seen - black, 0) / (1 - black)
    exposure = max(min(_NIGHT_HIGH / (high - black + 0.005), 3 / (lamps + 0.2)), 1.4)
    ratio = _opening(luma, exposure)
    ratio = 1 + (ratio - 1) * luma**2 / (luma**2 + _NIGHT_TOE**2)
    colour = np.minimum(ratio**0.9, 1.8 + 40 * luma)
    chroma = night_bgr - seen[..., None]
    tint = chroma[seen <= np.percentile(seen, 10)].mean(0)  # black's own, which must not grow
    tint = tint * (np.minimum(100 * seen, 1) * (1 - luma))[..., None]
    picture = (luma * ratio)[..., None] + tint + colour[..., None] * (chroma - tint)
    return np.clip(picture, 0, 1)


def unveiled(hazy_bgr: Floats) -> Floats:
    """A cautious guess at a real hazy scene with less haze, from its dark channel."""
    luma = cv2.cvtColor(hazy_bgr, cv2.COLOR_BGR2GRAY)
    airlight, reach = float(np.percentile(luma, 92)) + 0.01, max(1, len(luma) // 16)
    darkest = cv2.erode(hazy_bgr.min(2), np.ones((reach, reach), np.uint8))
    transmission = 1 - 0.8 * cv2.GaussianBlur(darkest, (0, 0), reach) / airlight
    gain = 1 / np.clip(transmission, 1 / _MOST_GUESSED_CONTRAST, 1)
    clearer = np.clip(airlight + (luma - airlight) * gain, 0.5 * luma, 0.5 + 0.5 * luma)
    clearer *= _opening(clearer)
    picture = clearer[..., None] + gain[..., None] ** 0.4 * (hazy_bgr - luma[..., None])
    return _detailed(_towards_mean(np.clip(picture, 0, 1), 0.88 * float(luma.mean())))


def _opening(luma: Floats, exposure: float = 1.0) -> Floats:
    """Each pixel's gain: the exposure, and more in dark parts.

    It rolls off early, so that a lamp's glow does not swallow what stands beside it.
    """
    around = exposure * cv2.GaussianBlur(luma, (0, 0), len(luma) / 12)
    gain = exposure * np.clip(_MIDDLE / (around + 0.02), 1, 5) ** 0.55
    return gain / (1 + (gain - 1) * luma)


def _detailed(x: Floats) -> Floats:
    """With detail raised where it is flatter than a clear day's. Edges gain little."""
    luma = cv2.cvtColor(x, cv2.COLOR_BGR2GRAY)
    around = cv2.GaussianBlur(luma, (0, 0), len(luma) / 14)
    spread = cv2.GaussianBlur(np.abs(luma - around), (0, 0), len(luma) / 8)
    gain = np.clip(_CLEAR_SPREAD / (spread + 0.01), 1, _MOST_DETAIL)
    room = np.clip(0.4 * np.minimum(around, 1 - around), 0.005, 0.12)
    return np.clip(x + ((gain - 1) * room * np.tanh((luma - around) / room))[..., None], 0, 1)


def _towards_mean(x: Floats, least: float) -> Floats:
    """Brighter in the middle tones, if its mean is below `least`."""
    for _ in range(2):  # one larger step would no longer be monotone
        room = x * (1 - x)
        x = x + room * min(max(least - float(x.mean()), 0) / (float(room.mean()) + 0.01), 0.6)
    return x
