"""Read a USB camera or a GStreamer pipeline with OpenCV. Any call may hang: see `worker`."""

import sys
from collections.abc import Iterator

import cv2

from damenet.core.frames import Frame
from damenet.core.video import check_frame_size
from damenet.errors import DamenetError
from damenet.runtime.live.inputs.address import LiveAddress

_USB_SIZE_WH, _USB_FPS = (1280, 720), 30.0
_TO_BGR = {1: cv2.COLOR_GRAY2BGR, 4: cv2.COLOR_BGRA2BGR}


def open_camera(address: LiveAddress) -> cv2.VideoCapture:
    if address.kind == "gstreamer":
        return cv2.VideoCapture(address.target, cv2.CAP_GSTREAMER)
    api = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
    device = address.target
    camera = (
        cv2.VideoCapture(int(device), api) if device.isdecimal() else cv2.VideoCapture(device, api)
    )
    # The format goes first, because it decides which sizes and rates are on offer. Raw video
    # fills USB 2 at about 10 fps.
    width, height = address.size_wh or _USB_SIZE_WH
    camera.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
    camera.set(cv2.CAP_PROP_FRAME_WIDTH, width)
    camera.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
    camera.set(cv2.CAP_PROP_FPS, address.fps or _USB_FPS)
    return camera


def describe_mode(camera: cv2.VideoCapture) -> str:
    """What the source says that it delivers, such as `1280x720 MJPG at 30 fps`."""
    code = (int(camera.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little")
    width, height = _size_wh(camera)
    coding = f" {code.decode()}" if code.isalnum() else ""
    return f"{width}x{height}{coding} at {camera.get(cv2.CAP_PROP_FPS):.4g} fps"


def read_frames(camera: cv2.VideoCapture, name: str) -> Iterator[Frame]:
    check_frame_size(name, *_size_wh(camera))
    while True:
        found, frame = camera.read()
        if not found:
            return
        check_frame_size(name, frame.shape[1], frame.shape[0])
        channels = frame.shape[2] if frame.ndim == 3 else 1
        planar = channels == 1 and frame.shape[0] != _size_wh(camera)[1]
        if frame.dtype != "uint8" or channels == 2 or planar:
            raise DamenetError(
                f"{name} does not deliver BGR frames: "
                "put `videoconvert ! video/x-raw,format=BGR` before its appsink"
            )
        yield frame if channels == 3 else cv2.cvtColor(frame, _TO_BGR[channels])


def _size_wh(camera: cv2.VideoCapture) -> tuple[int, int]:
    return int(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
