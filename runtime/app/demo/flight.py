"""A virtual camera that pans over a photo while the weather changes, and a figure walks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from damenet.core.frames import Frame
from damenet.core.photos import Photo
from damenet.core.picture import Picture
from damenet.core.video import check_frame_size
from damenet.errors import DamenetError
from damenet.mdur.clips import ClipWeather
from damenet.mdur.tasks import FACTORS, Task
from damenet.runtime.app.demo.walker import Walker
from damenet.runtime.capture import Capture
from damenet.runtime.live.inputs.base import Source
from damenet.runtime.live.outputs.overlay import side_by_side
from damenet.runtime.restorer import Result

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


class DemoSource(Source):
    live = False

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
        size_hw = self._height, self._width
        self.walker = Walker(self._photo, size_hw)
        self._weather = {
            factor: ClipWeather((factor,), size_hw, np.random.default_rng(seed))
            for factor, seed in _SEEDS.items()
        }
        self._closed = False

    def __iter__(self) -> Iterator[Capture]:
        for index in range(self.frame_count):
            if self._closed:
                return
            time_s = index / self.fps
            scene, into_s = int(time_s // _SCENE_S), time_s % _SCENE_S
            clean = self._view(index)
            frame = self._in_weather(clean, _SCENES[scene], index)
            if scene and into_s < _CHANGE_S:
                share = into_s / _CHANGE_S
                before = self._in_weather(clean, _SCENES[scene - 1], index)
                frame = cv2.addWeighted(frame, share, before, 1 - share, 0)
            yield Capture(Picture(frame), index, time_s)

    def close(self) -> None:
        self._closed = True

    def draw(self, result: Result) -> Picture:
        """Side by side, naming the weather that was really added. In snow, the figure is ringed."""
        factors = _SCENES[int(result.time // _SCENE_S)]
        weather = " + ".join(factors).replace("over_", "over-").replace("_", " ") or "clear"
        if "snow" in factors:
            weather += ", and a figure in white"
            raw, frame = result.raw.copy(), result.frame.copy()
            for picture in (raw, frame):
                self.walker.ring(picture, self.walker_xy(result.index))
            result = replace(result, raw_picture=Picture(raw), picture=Picture(frame))
        return Picture(side_by_side(result, f"Input: {weather}", self._credit))

    def walker_xy(self, index: int) -> tuple[int, int]:
        """Where the figure's middle is in this frame."""
        (x, y), (left, top) = self.walker.on_ground(index / self.frame_count), self._corner(index)
        return x - left, y - top

    def _corner(self, index: int) -> tuple[int, int]:
        """A sweep to each side, in whole pixels: resampling would add a blur of its own."""
        spare_y, spare_x = self._photo.shape[0] - self._height, self._photo.shape[1] - self._width
        angle = 2 * math.pi * index / self.frame_count
        left = round(spare_x * (0.5 - 0.5 * math.sin(angle)))
        return left, round(spare_y * (0.5 + 0.5 * math.cos(2 * angle)))

    def _view(self, index: int) -> Frame:
        left, top = self._corner(index)
        view = self._photo[top : top + self._height, left : left + self._width].copy()
        self.walker.draw(view, self.walker_xy(index))
        return view

    def _in_weather(self, frame: Frame, task: Task, index: int) -> Frame:
        for factor in task:
            frame = self._weather[factor](frame, index)
        return frame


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
