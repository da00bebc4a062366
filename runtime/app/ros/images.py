"""Turn the pixels of a sensor_msgs/Image into a BGR frame and back. cv_bridge would tie us to the
NumPy and OpenCV that it was built with."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from damenet.core.frames import Frame
from damenet.core.video import check_frame_size
from damenet.errors import DamenetError


class _Layout(NamedTuple):
    channels: int
    to_bgr: int | None = None
    from_bgr: int | None = None


_LAYOUTS = {
    "bgr8": _Layout(3),
    "rgb8": _Layout(3, cv2.COLOR_RGB2BGR, cv2.COLOR_BGR2RGB),
    "bgra8": _Layout(4, cv2.COLOR_BGRA2BGR, cv2.COLOR_BGR2BGRA),
    "rgba8": _Layout(4, cv2.COLOR_RGBA2BGR, cv2.COLOR_BGR2RGBA),
    "mono8": _Layout(1, cv2.COLOR_GRAY2BGR, cv2.COLOR_BGR2GRAY),
    **dict.fromkeys(["yuv422", "uyvy"], _Layout(2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], _Layout(2, cv2.COLOR_YUV2BGR_YUY2)),
}


def read_frame(image: Any) -> Frame:
    """(H, W, 3) uint8 BGR."""
    pixels, code = _pixels(image), _LAYOUTS[image.encoding].to_bgr
    return np.ascontiguousarray(pixels) if code is None else cv2.cvtColor(pixels, code)


def encode_like(image: Any, frame_bgr: Frame) -> tuple[str, Frame]:
    """The encoding and pixels to answer `image` with: its own and its alpha, but BGR for YUV."""
    layout = _LAYOUTS[image.encoding]
    if layout.from_bgr is None:
        return "bgr8", frame_bgr
    pixels = cv2.cvtColor(frame_bgr, layout.from_bgr)
    if layout.channels == 4:
        pixels[..., 3] = _pixels(image)[..., 3]
    return image.encoding, pixels


def _pixels(image: Any) -> Frame:
    if image.encoding not in _LAYOUTS:
        raise DamenetError(f"the encoding {image.encoding!r} is not one of {', '.join(_LAYOUTS)}")
    height, width, channels = image.height, image.width, _LAYOUTS[image.encoding].channels
    check_frame_size("the image", width, height)
    data = np.frombuffer(image.data, np.uint8)
    whole = height * width and image.step >= width * channels and data.size >= height * image.step
    if not whole or (channels == 2 and width % 2):
        raise DamenetError(
            f"{data.size} bytes in rows of {image.step} are no {width}x{height} {image.encoding}"
        )
    rows = data[: height * image.step].reshape(height, image.step)
    return rows[:, : width * channels].reshape(height, width, channels)
