"""A virtual camera that pans over a photo while the weather changes."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from damenet.runtime.capture import Capture
from damenet.runtime.restorer import Result
from damenet.runtime.sinks.overlay import side_by_side
from damenet.runtime.sources.base import Source, check_frame_size

from damenet.core.frames import Frame
from damenet.core.photos import Photo
from damenet.errors import DamenetError
from damenet.mdur.degrade import degrade
from damenet.mdur.tasks import FACTORS, Task

SHIPPED_PHOTO = Path(__file__).with_name("palace.jpg")
_CREDIT = "Photo: danielbuechele, CC BY 2.0"
_SIZE_WH, _FPS = (512, 384), 20.0
_ROOM_TO_PAN = 1.25
_SCENE_S, _CHANGE_S = 2.0, 0.3
_SCENES: tuple[Task, ...] = (  # each in the order in which light meets its factors
    (),
    ("haze",),
    ("haze", "rain"),
    ("snow",),
    ("low_light",),
    ("haze", "rain", "low_light"),
    ("over_exposure",),
    ("blur", "noise", "artifact"),
)
# Each seed draws a strength near the middle of its range, and holds it for the whole flight.
_SEEDS = dict(zip(FACTORS, (6, 3, 2, 5, 5, 6, 5, 5), strict=True))
_SNOW_PX_PER_S = (70, -22)


class DemoSource(Source):
    live = False
    takes_size = True

    def __init__(
        self, photo: Path, size_wh: tuple[int, int] | None = None, fps: float | None = None
    ) -> None:
        if not photo.is_file():
            raise DamenetError(f"{photo} is not a photo: give one, or --demo alone")
        self.name = str(photo)
        self.fps = fps or _FPS
        self.frame_count: int = math.ceil(len(_SCENES) * _SCENE_S * self.fps)
        self._width, self._height = size_wh or _SIZE_WH
        check_frame_size("--size", self._width, self._height)
        self._photo = _ground(Photo(photo, photo.name).read(), self._width, self._height)
        self._credit = _CREDIT if photo == SHIPPED_PHOTO else ""
        self._closed = False

    def __iter__(self) -> Iterator[Capture]:
        rng = np.random.default_rng(0)
        for index in range(self.frame_count):
            if self._closed:
                return
            time_s = index / self.fps
            scene, into_s = int(time_s // _SCENE_S), time_s % _SCENE_S
            clean = self._view(index / self.frame_count)
            frame = _in_weather(clean, _SCENES[scene], time_s, rng)
            if scene and into_s < _CHANGE_S:
                share = into_s / _CHANGE_S
                before = _in_weather(clean, _SCENES[scene - 1], time_s, rng)
                frame = cv2.addWeighted(frame, share, before, 1 - share, 0)
            yield Capture(frame, index, time_s)

    def close(self) -> None:
        self._closed = True

    def draw(self, result: Result) -> Frame:
        """Side by side, naming the weather that was really added."""
        factors = _SCENES[int(result.time // _SCENE_S)]
        weather = " + ".join(factors).replace("over_", "over-").replace("_", " ") or "clear"
        return side_by_side(result, f"Input: {weather}", self._credit)

    def _view(self, progress: float) -> Frame:
        """A sweep to each side, in whole pixels: resampling would add a blur of its own."""
        spare_y, spare_x = self._photo.shape[0] - self._height, self._photo.shape[1] - self._width
        angle = 2 * math.pi * progress
        left = round(spare_x * (0.5 - 0.5 * math.sin(angle)))
        top = round(spare_y * (0.5 + 0.5 * math.cos(2 * angle)))
        return self._photo[top : top + self._height, left : left + self._width].copy()


def _ground(photo_bgr: Frame, width: int, height: int) -> Frame:
    """The photo's middle, at the scale that leaves the camera room to move."""
    photo_bgr = photo_bgr[_middle(photo_bgr.shape[0], 1.5 * photo_bgr.shape[1] * height / width)]
    photo_bgr = photo_bgr[:, _middle(photo_bgr.shape[1], 1.5 * photo_bgr.shape[0] * width / height)]
    scale = _ROOM_TO_PAN * max(width / photo_bgr.shape[1], height / photo_bgr.shape[0])
    kind = cv2.INTER_AREA if scale <= 1 else cv2.INTER_CUBIC
    return cv2.resize(photo_bgr, None, fx=scale, fy=scale, interpolation=kind)


def _middle(length: int, most: float) -> slice:
    margin = max(0, int(length - max(most, 2)) // 2)
    return slice(margin, length - margin)


def _in_weather(frame: Frame, task: Task, time_s: float, rng: np.random.Generator) -> Frame:
    """A fixed seed draws the same streaks, flakes and grain every time. To make them move, the
    picture is slid under them and back."""
    for factor in task:
        shift = np.zeros(2, int)
        if factor == "snow":
            shift = np.round(np.multiply(_SNOW_PX_PER_S, time_s)).astype(int)
        elif factor in ("rain", "noise"):
            shift = rng.integers(frame.shape[:2])
        slid = np.roll(frame, -shift, (0, 1))
        degraded = degrade(slid, (factor,), np.random.default_rng(_SEEDS[factor])).frame
        frame = np.roll(degraded, shift, (0, 1))
    return frame
