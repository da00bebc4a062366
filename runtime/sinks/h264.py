"""H.264 and H.265 in software, one picture out for each frame in, and the muxer that takes them."""

from fractions import Fraction
from heapq import heappushpop
from typing import Protocol

import av
import cv2
from av.container import OutputContainer
from av.video.frame import PictureType

from damenet.core.frames import Frame
from damenet.runtime.sources.bitstream import TICKS_PER_S, Picture, probe

_TICK = Fraction(1, TICKS_PER_S)
_LEAST_TICKS = 90  # Matroska counts milliseconds
# OpenCV converts with the BT.601 matrix. Untagged, players would take HD video for BT.709.
_COLOUR = "colormatrix=smpte170m:colorprim=bt709:transfer=bt709"


class Codec(Protocol):
    def encode(self, frame_bgr: Frame, pts: int) -> tuple[bytes, bool]:
        """The frame's picture, and whether it is a key."""

    def close(self) -> None: ...


class X264:
    library = "libx264"
    _parameters = ("x264-params", "keyint=infinite")

    def __init__(
        self,
        size_hw: tuple[int, int],
        fps: float,
        live: bool,
        bitrate_kbps: int | None,
        pixel_aspect: Fraction | None = None,
    ) -> None:
        context = av.CodecContext.create(self.library, "w")
        assert isinstance(context, av.VideoCodecContext)
        self._context = context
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
        option, parameters = self._parameters
        self._context.options = {
            "preset": "ultrafast" if live else "veryfast",
            "tune": "zerolatency",
            "crf": "20" if live else "17",
            "forced-idr": "1",
            option: f"{parameters}:scenecut=0:{_COLOUR}{limit}",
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


class X265(X264):
    library = "libx265"
    _parameters = ("x265-params", "keyint=-1:open-gop=0:repeat-headers=1:info=0:log-level=none")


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
        self._container = container
        with probe(key.codec, key.data) as probed:
            template = probed.streams.video[0]
            depth = template.codec_context.reorder_depth
            self._stream = container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = _TICK
        # Apple's players want this tag. It forbids a camera's later changes of parameters.
        if key.codec == "hevc" and key.size_wh is None and container.format.name in ("mp4", "mov"):
            self._stream.codec_context.codec_tag = "hvc1"
        # RTP carries no decoding times. They are the showing times in order, `depth` pictures late.
        self._unused_pts = [key.pts - late * key.duration for late in range(depth, 0, -1)]
        self.start_pts = key.pts - depth * key.duration
        self.decoded_pts = self.start_pts - _LEAST_TICKS
        """No picture still to come is shown at or before this time."""

    def write(self, picture: Picture) -> int:
        """Returns the time at which the picture will be shown."""
        dts = max(heappushpop(self._unused_pts, picture.pts), self.decoded_pts + _LEAST_TICKS)
        pts = max(picture.pts, dts)
        packet = av.Packet(picture.data)
        packet.stream, packet.time_base = self._stream, _TICK
        packet.pts, packet.dts = pts - self.start_pts, dts - self.start_pts
        packet.duration, packet.is_keyframe = picture.duration, picture.key
        self._container.mux_one(packet)
        self.decoded_pts = dts
        return pts

    def close(self) -> None:
        self._container.close()
