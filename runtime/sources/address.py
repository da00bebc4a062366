"""Work out which live source a user's text names."""

import os
import re
from dataclasses import dataclass
from typing import Literal

from damenet.runtime.sources.base import DEFAULT_FPS
from damenet.runtime.sources.passwords import escape_password, hide_passwords

from damenet.errors import DamenetError

_CSI_SIZE_WH = (1280, 720)
_TO_OPENCV = "videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"


@dataclass(frozen=True)
class LiveAddress:
    kind: Literal["usb", "rtsp", "gstreamer"]
    target: str
    """What OpenCV opens. It may hold a password."""
    name: str
    size_wh: tuple[int, int] | None = None
    fps: float | None = None


def parse_live(
    text: str, size_wh: tuple[int, int] | None = None, fps: float | None = None
) -> LiveAddress | None:
    """None if `text` is not a live source, and so names a file or folder."""
    name = hide_passwords(text)
    if re.fullmatch(r"[0-9]{1,3}|/dev/(?!shm/|fd/).+", text):
        return LiveAddress("usb", text, f"camera {text}", size_wh, fps)
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on a long pipeline)
        return None
    scheme, _, rest = text.partition("://")
    if scheme.lower() == "csi":
        if not re.fullmatch(r"[0-9]*", rest):
            raise DamenetError(f"{name} is not a CSI camera: give its number, as in csi://0")
        pipeline = _csi_pipeline(int(rest or 0), size_wh or _CSI_SIZE_WH, fps or DEFAULT_FPS)
        return LiveAddress("gstreamer", pipeline, name, size_wh, fps)
    if scheme.lower() in ("rtsp", "rtsps"):
        return LiveAddress("rtsp", escape_password(f"{scheme.lower()}://{rest}"), name, None, fps)
    if rest and scheme.isalnum():
        raise DamenetError(
            f"cannot read {name}: the URLs taken are rtsp:// and csi://, "
            "so give anything else as a GStreamer pipeline"
        )
    if re.match(r"\s*\w*(src|bin\d?)\b.*!", text, re.DOTALL) or " ! " in text:
        whole = text if re.search(r"!\s*appsink\b", text) else f"{text} ! {_TO_OPENCV}"
        return LiveAddress("gstreamer", whole, name, None, fps)
    return None


def _csi_pipeline(sensor: int, size_wh: tuple[int, int], fps: float) -> str:
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width={size_wh[0]},"
        f"height={size_wh[1]},framerate={max(1, round(fps))}/1 ! "
        f"nvvidconv ! video/x-raw,format=BGRx ! {_TO_OPENCV}"
    )
