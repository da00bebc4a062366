"""Virtual flights over a photo: clean clips whose motion is known."""

from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.factors import FALLING
from damenet.core.frames import Floats, Frame
from damenet.core.motion import FLOW_STEP
from damenet.mdur.camera import to_floats
from damenet.mdur.decoys import Layer, any_decoys, lamp, lettering, people, poles, unlike_weather
from damenet.mdur.fields import crisped, smooth_field, veil

_MARGIN_PX = 24
_FASTEST_FLAKE_LIKE_PX, _FASTEST_PX = 3.8, 12.0


class Flight(NamedTuple):
    frames: list[Floats]
    flows: list[Floats]
    """For each frame, the ground's motion as `core.motion.follow` gives it. The first is 0."""
    decoys: list[Floats]
    """(H, W): how much of each pixel is a decoy that was added."""


def fly(
    photo: Frame,
    size_hw: tuple[int, int],
    count: int,
    rng: Generator,
    grid: int = 2,
    named: Collection[str] = FALLING,
) -> Flight:
    """`count` frames from a camera that pans, turns and climbs, at 10 to 60 frames a second.

    They show a window of the camera's picture that follows the ground in steps of `grid` pixels.
    So even a small window keeps its ground in view, however fast the flight. The decoys suit the
    factors that will be `named`. Whatever looks like falling weather moves slowly, since a fast one
    is left to `core.tracks`, and a night has many lamps.
    """
    fps = float(rng.choice([10, 15, 24, 30, 30, 30, 60]))
    pace = 30 / fps
    velocity = rng.normal(0, 2.5, 2) * pace * rng.choice([0, 0.15, 1, 1])
    cameras = _path(size_hw, count, velocity, pace, grid, rng)
    canvas_hw = size_hw[0] + 2 * _MARGIN_PX, size_hw[1] + 2 * _MARGIN_PX
    ground = _patch(photo, canvas_hw, rng)
    sway = np.exp(rng.uniform(-1.8, 1.0)) * pace**0.5 if rng.random() < 0.4 else 0.0
    leaf_px = int(rng.choice([3, 8, 8]))
    frames = [_seen(_swayed(ground, sway, leaf_px, rng), camera, size_hw) for camera in cameras]
    if rng.random() < 0.2:
        frames = _behind(frames, _patch(photo, canvas_hw, rng), cameras, pace, rng)

    decoys = [np.zeros(size_hw, np.float32) for _ in cameras]

    def add(layer: Layer, views: list[Floats], first: int = 0, is_distinct: bool = False) -> None:
        method = cv2.INTER_NEAREST if rng.random() < 0.3 else cv2.INTER_LINEAR
        for index, view in enumerate(views[first:], first):
            opacity = _seen(layer.opacity, view, size_hw, method)
            frames[index] = veil(frames[index], opacity, layer.colour_bgr)
            if index > first or not first or is_distinct:  # else it is new, and like a flake
                decoys[index] = np.maximum(decoys[index], opacity)

    for _ in range(rng.choice([0, 0, 1, 1, 1, 2])):
        speeds = [0, rng.uniform(0, 2), rng.uniform(2, _FASTEST_FLAKE_LIKE_PX)]
        drawn = poles if "rain" in named and rng.random() < 0.4 else any_decoys
        layer, velocity_px = drawn(canvas_hw, rng), _heading(rng) * rng.choice(speeds)
        first = int(rng.random() * count / 2) if rng.random() < 0.25 else 0  # from behind a tree
        add(layer, _drifting(cameras, velocity_px), first)
    if rng.random() < (0.12 if "snow" in named else 0.25):
        drawn = unlike_weather if "snow" in named else people if "rain" in named else any_decoys
        layer = drawn(canvas_hw, rng)
        velocity_px = _heading(rng) * rng.uniform(_FASTEST_FLAKE_LIKE_PX, _FASTEST_PX)
        add(layer, _drifting(cameras, velocity_px))
    if rng.random() < 0.1:  # fixed to the camera's picture, under which the ground slides
        add(lettering(canvas_hw, rng, 2), _drifting(cameras, -velocity))

    exposure = np.exp(np.cumsum(rng.normal(0, 0.012, count) * (rng.random() < 0.3)))
    frames = [np.clip(x * float(gain), 0, 1) for x, gain in zip(frames, exposure, strict=True)]
    for _ in range(rng.poisson(2.5 if "low_light" in named else 0.3)):  # each for a frame or two
        first = int(rng.integers(count))
        light = lamp(canvas_hw, rng, "snow" in named)
        add(light, cameras[: first + rng.choice([1, 1, 2])], first, True)
    flows = [_flow(*pair, size_hw) for pair in zip(cameras, cameras[:1] + cameras, strict=False)]
    return Flight(frames, flows, decoys)


def _path(
    size_hw: tuple[int, int], count: int, velocity: Floats, pace: float, grid: int, rng: Generator
) -> list[Floats]:
    """For each frame, the (2, 3) map from its pixels to the canvas."""
    moving = float(velocity.any())
    turn, climb = rng.normal(0, [0.2, 0.002]) * pace * moving
    middle = (size_hw[1] - 1) / 2, (size_hw[0] - 1) / 2
    cameras = []
    for index in range(count):
        place = velocity * index + rng.normal(0, 0.15, 2) * moving
        camera = cv2.getRotationMatrix2D(middle, turn * index, np.exp(climb * index))
        camera[:, 2] += _MARGIN_PX + (place + grid / 2) % grid - grid / 2
        cameras.append(camera)
    return cameras


def _patch(photo: Frame, size_hw: tuple[int, int], rng: Generator) -> Floats:
    """Some are enlarged, as video is soft. Some are shrunk and crisp, as twigs and gravel are."""
    zoom = rng.choice([rng.uniform(0.4, 1), 1, rng.uniform(1.5, 3.5)], p=[0.45, 0.3, 0.25])
    height, width = (min(round(zoom * size_hw[i]), photo.shape[i]) for i in (0, 1))
    top, left = rng.integers([photo.shape[0] - height + 1, photo.shape[1] - width + 1])
    part = photo[top : top + height, left : left + width]
    x = to_floats(cv2.resize(part, size_hw[::-1], interpolation=cv2.INTER_CUBIC))
    if zoom > 1:
        x = crisped(x, rng)
    return x


def _seen(
    canvas: Floats, camera: Floats, size_hw: tuple[int, int], method: int = cv2.INTER_CUBIC
) -> Floats:
    flags = method | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(canvas, camera, size_hw[::-1], None, flags, cv2.BORDER_REFLECT)


def _swayed(ground: Floats, reach_px: float, leaf_px: int, rng: Generator) -> Floats:
    """Leaves and water move a little by themselves, and too finely for any flow."""
    if not reach_px:
        return ground
    height, width = ground.shape[:2]
    reach_px = min(reach_px, leaf_px / 3)
    coarse = rng.normal(0, reach_px, (height // leaf_px, width // leaf_px, 2)).astype(np.float32)
    places = cv2.resize(coarse, (width, height))
    across, down = places[..., 0] + _steps(width), places[..., 1] + _steps(height)[:, None]
    return cv2.remap(ground, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _behind(
    frames: list[Floats], near: Floats, cameras: list[Floats], pace: float, rng: Generator
) -> list[Floats]:
    """Parallax, or a large thing that moves by itself: a ragged piece of `near` slides in front."""
    size_hw = frames[0].shape[0], frames[0].shape[1]
    shape = smooth_field(near.shape, rng, int(rng.integers(3, 20))) - rng.uniform(0, 0.5)
    cover = np.clip(shape * 25, 0, 1)
    views = _drifting(cameras, _heading(rng) * np.exp(rng.uniform(-1, 1.8)) * pace**0.5)
    covers = (_seen(cover, view, size_hw, cv2.INTER_LINEAR) for view in views)
    return [
        cv2.blendLinear(_seen(near, view, size_hw), frame, share, 1 - share)
        for frame, view, share in zip(frames, views, covers, strict=True)
    ]


def _drifting(cameras: list[Floats], velocity: Floats) -> list[Floats]:
    shift = np.column_stack([np.zeros((2, 2)), velocity])
    return [camera + shift * (index - len(cameras) // 2) for index, camera in enumerate(cameras)]


def _heading(rng: Generator) -> Floats:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def _flow(camera: Floats, earlier: Floats, size_hw: tuple[int, int]) -> Floats:
    back = cv2.invertAffineTransform(earlier) @ np.vstack([camera, [0, 0, 1]]) - np.eye(2, 3)
    down, across = (_steps(side // FLOW_STEP) * FLOW_STEP + 1.5 for side in size_hw)
    flow = across[:, None] * back[:, 0] + down[:, None, None] * back[:, 1] + back[:, 2]
    return flow.astype(np.float32)


def _steps(count: int) -> Floats:
    return np.arange(count, dtype=np.float32)
