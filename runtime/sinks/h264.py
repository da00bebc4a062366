"""H.264 from libx264, one picture out for each frame in, and the packets that muxers take."""

import io
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import av
import cv2
from av.container import OutputContainer
from av.video.frame import PictureType
from damenet.runtime.sinks.timeline import TICKS_PER_S

from damenet.core.frames import Frame

_TICK = Fraction(1, TICKS_PER_S)
# OpenCV converts with the BT.601 matrix. Untagged, players would take HD video for BT.709.
_COLOUR = "colormatrix=smpte170m:colorprim=bt709:transfer=bt709"


@dataclass(frozen=True, slots=True)
class Picture:
    """One encoded frame in Annex B form. A key picture carries the parameter sets."""

    data: bytes
    key: bool
    number: int
    """Counts up by one, so that a sink can tell when it has missed a picture."""
    pts: int
    duration: int


class Codec(Protocol):
    def encode(self, frame_bgr: Frame, pts: int) -> tuple[bytes, bool]:
        """The frame's picture, and whether it is a key."""

    def close(self) -> None: ...


class X264:
    def __init__(
        self,
        size_hw: tuple[int, int],
        fps: float,
        live: bool,
        bitrate_kbps: int | None,
        pixel_aspect: Fraction | None = None,
    ) -> None:
        self._context = av.CodecContext.create("libx264", "w")
        self._context.height, self._context.width = size_hw
        # 4:2:0 cannot hold an odd width or height.
        self._context.pix_fmt = "yuv444p" if size_hw[0] % 2 or size_hw[1] % 2 else "yuv420p"
        self._context.time_base = _TICK
        self._context.framerate = Fraction(fps).limit_denominator(1001)
        if pixel_aspect:
            self._context.sample_aspect_ratio = pixel_aspect
        limit = (
            f":vbv-maxrate={bitrate_kbps}:vbv-bufsize={bitrate_kbps // 2}" if bitrate_kbps else ""
        )
        self._context.options = {
            "preset": "ultrafast" if live else "veryfast",
            "tune": "zerolatency",
            "crf": "20" if live else "17",
            "forced-idr": "1",
            "x264-params": f"keyint=infinite:scenecut=0:{_COLOUR}{limit}",
        }
        self._key_pts: int | None = None

    def encode(self, frame_bgr: Frame, pts: int) -> tuple[bytes, bool]:
        if self._context.pix_fmt == "yuv420p":
            planes: Frame = cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2YUV_I420)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        else:
            frame = av.VideoFrame.from_ndarray(frame_bgr, "bgr24").reformat(
                format="yuv444p", dst_colorspace="itu601", dst_color_range="MPEG"
            )
        frame.pts, frame.time_base = pts, _TICK
        # Keys go by the clock, not the count: a receiver waits a second however slow the model is.
        if self._key_pts is None or pts - self._key_pts >= TICKS_PER_S:
            frame.pict_type, self._key_pts = PictureType.I, pts
        (packet,) = self._context.encode(frame)
        return bytes(packet), packet.is_keyframe

    def close(self) -> None:
        self._context.encode(None)


class KeyGate:
    """Pictures lean on those before them, so after a miss only a key picture is any use."""

    def __init__(self) -> None:
        self._next_number: int | None = None

    def admits(self, picture: Picture) -> bool:
        if not picture.key and picture.number != self._next_number:
            return False
        self._next_number = picture.number + 1
        return True


class Muxer:
    """Puts encoded pictures into a container, counting time from the key picture it starts on."""

    def __init__(self, container: OutputContainer, key: Picture) -> None:
        self.start_pts = key.pts
        self._container = container
        # Read back as a stream of its own, the key gives the header its size and parameters.
        with av.open(io.BytesIO(key.data), "r", format="h264") as probe:
            self._stream = container.add_stream_from_template(probe.streams.video[0], opaque=True)
        self._stream.time_base = _TICK

    def write(self, picture: Picture) -> None:
        packet = av.Packet(picture.data)
        packet.stream, packet.time_base = self._stream, _TICK
        packet.pts = packet.dts = picture.pts - self.start_pts
        packet.duration, packet.is_keyframe = picture.duration, picture.key
        self._container.mux_one(packet)

    def close(self) -> None:
        self._container.close()
