"""Work out which live source a user's text names."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal

from damenet.core.video import DEFAULT_FPS
from damenet.errors import DamenetError, hide_secrets
from damenet.runtime.live.transport.urls import looks_like_address, parse_url, rtsp_url, shown_url

_CSI_SIZE_WH = (1280, 720)
_RELEASE_S, _ARGUS_RELEASE_S = 0.5, 4.0
_TO_OPENCV = "videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"


@dataclass(frozen=True)
class LiveAddress:
    kind: Literal["usb", "gstreamer", "rtsp", "udp", "srt", "sdp"]
    target: str = field(repr=False)
    """What OpenCV or PyAV opens. It may hold a password."""
    name: str
    size_wh: tuple[int, int] | None = None
    """What a camera is asked for, and what any larger frame is scaled down to fit."""
    fps: float | None = None

    @property
    def uses_argus(self) -> bool:
        """Argus is the Jetson's camera daemon. It takes about 3 s to let a client go."""
        return self.kind == "gstreamer" and "nvarguscamerasrc" in self.target

    @property
    def release_s(self) -> float:
        """How long the capture process gets to release its camera before it is killed."""
        return _ARGUS_RELEASE_S if self.uses_argus else _RELEASE_S


def parse_live(
    text: str, size_wh: tuple[int, int] | None = None, fps: float | None = None
) -> LiveAddress | None:
    """None if `text` is not a live source, and so names a file or folder."""
    name = shown_url(text) if re.match(r"\w+(:/|//)", text) else hide_secrets(text)
    if re.fullmatch(r"[0-9]{1,3}|/dev/(?!shm/|fd/).+", text):
        return LiveAddress("usb", text, f"camera {text}", size_wh, fps)
    if text.lower().endswith(".sdp") and "://" not in text and not os.path.isdir(text):  # noqa: PTH112
        return LiveAddress("sdp", os.path.abspath(text), name, size_wh, fps)  # noqa: PTH100
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on a long pipeline)
        return None
    scheme, _, rest = text.partition("://")
    if scheme.lower() == "csi":
        if not re.fullmatch(r"[0-9]*", rest):
            raise DamenetError(f"{name} is not a CSI camera: give its number, as in csi://0")
        pipeline = _csi_pipeline(int(rest or 0), size_wh or _CSI_SIZE_WH, fps or DEFAULT_FPS)
        return LiveAddress("gstreamer", pipeline, name, size_wh, fps)
    try:
        if "://" in text and scheme.lower() in ("rtsp", "rtsps"):
            return LiveAddress("rtsp", rtsp_url(text), name, size_wh, fps)
        if "://" in text and scheme.lower() in ("udp", "srt"):
            url = parse_url(text)
            return LiveAddress(
                "udp" if url.scheme == "udp" else "srt", text, url.name, size_wh, fps
            )
    except ValueError as error:
        raise DamenetError(f"cannot read {name}: {error}") from None
    if rest and scheme.isalnum():
        raise DamenetError(
            f"cannot read {name}: the URLs taken are rtsp://, udp://, srt:// and csi://, "
            "so give RTP as an .sdp file, and anything else as a GStreamer pipeline"
        )
    if re.match(r"\s*\w*(src|bin\d?)\b.*!", text, re.DOTALL) or " ! " in text:
        whole = text if re.search(r"!\s*appsink\b", text) else f"{text} ! {_TO_OPENCV}"
        return LiveAddress("gstreamer", whole, name, size_wh, fps)
    if looks_like_address(text):
        raise DamenetError(f"{name} does not exist: write an address as rtsp://HOST:PORT/PATH")
    return None


def _csi_pipeline(sensor: int, size_wh: tuple[int, int], fps: float) -> str:
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width={size_wh[0]},"
        f"height={size_wh[1]},framerate={max(1, round(fps))}/1 ! "
        f"nvvidconv ! video/x-raw,format=BGRx ! {_TO_OPENCV}"
    )
