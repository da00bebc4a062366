"""Encode the restored video track of a clip, to be shown as its input was."""

from fractions import Fraction

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.filter import Graph
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from damenet.configs.stream import Codec
from damenet.core.colour import EXACT_SCALING
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.runtime.sinks.encoder import fitted
from damenet.runtime.sinks.timeline import TICKS_PER_S
from damenet.runtime.sources.file import Mark

TICK = Fraction(1, TICKS_PER_S)
# ITU-T H.273's numbers
_BT709, _BT601_MATRIX, _BT2020 = 1, 6, 9
_UNSTATED = (0, 2, 3)
_H265_LEAST_SIDE = 16


class PictureTrack:
    """One packet out for each frame in, so that nothing is held back when a run is stopped."""

    def __init__(
        self,
        container: OutputContainer,
        original: av.VideoStream,
        size_hw: tuple[int, int],
        first: Mark,
        pixel_aspect: Fraction | None,
        fps: float,
        codec: Codec,
        bitrate_kbps: int | None,
    ) -> None:
        if codec == "h265" and min(size_hw) < _H265_LEAST_SIDE:
            raise DamenetError(f"H.265 needs {_H265_LEAST_SIDE} px a side: use --codec h264")
        self.lost: list[str] = []
        self._size_hw = height, width = size_hw
        self._key_pts: int | None = None
        was = original.codec_context
        first_field = self._first_field(first, codec)
        bits = max((part.bits for part in was.format.components), default=8) if was.format else 8
        if bits > 8:
            self.lost.append(f"{bits}-bit depth (the picture is now 8-bit)")

        rate = Fraction(fps).limit_denominator(1001)
        options = _options(codec, bitrate_kbps, first_field)
        stream = container.add_stream("libx265" if codec == "h265" else "libx264", rate, options)
        assert isinstance(stream, av.VideoStream)
        self.stream, context = stream, stream.codec_context
        stream.time_base = context.time_base = TICK
        context.height, context.width = size_hw
        # 4:2:0 cannot hold an odd side, nor a field with an odd height.
        context.pix_fmt = (
            "yuv444p" if width % 2 or height % (4 if first_field else 2) else "yuv420p"
        )
        if pixel_aspect:
            context.sample_aspect_ratio = pixel_aspect
        if codec == "h265" and container.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players refuse the default
        # The values are those of the input's primaries and transfer, whatever they are. The matrix
        # is BT.601 because OpenCV converts with that, in a fifth of swscale's time.
        context.color_primaries = _stated(was.color_primaries)
        context.color_trc = _stated(was.color_trc)
        context.colorspace = _BT2020 if was.color_primaries == _BT2020 else _BT601_MATRIX
        context.color_range = ColorRange.MPEG
        self._fields: Graph | None = None
        if first_field:
            self._fields = graph = Graph()  # PyAV has no other way to flag a frame
            graph.threads = 1
            source = graph.add_buffer(None, width, height, av.VideoFormat("bgr24"), time_base=TICK)
            graph.link_nodes(source, graph.add("setfield", first_field), graph.add("buffersink"))

    def encode(self, frame_bgr: Frame, pts: int) -> av.Packet:
        frame = self._as_yuv(fitted(frame_bgr, self._size_hw))
        frame.pts, frame.time_base = pts, TICK
        if self._key_pts is None or pts - self._key_pts >= TICKS_PER_S:
            frame.pict_type, self._key_pts = PictureType.I, pts
        (packet,) = self.stream.encode(frame)
        return packet

    def _as_yuv(self, frame_bgr: Frame) -> av.VideoFrame:
        context = self.stream.codec_context
        wide = context.colorspace == _BT2020
        if context.pix_fmt == "yuv420p" and not wide and not self._fields:
            planes: Frame = cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2YUV_I420)
            return av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame_bgr), "bgr24")
        if self._fields:  # first, so that each field keeps its own colour
            self._fields.push(frame)
            flagged = self._fields.pull()
            assert isinstance(flagged, av.VideoFrame)
            frame = flagged
        frame.colorspace = context.colorspace  # the result takes it over
        return frame.reformat(
            format=context.pix_fmt,
            dst_color_range="MPEG",
            interpolation=EXACT_SCALING,
            threads=1,
        )

    def _first_field(self, first: Mark, codec: Codec) -> str | None:
        if first.first_field is None:
            return None
        if first.turn.transpose or codec == "h265" or self._size_hw[0] % 2:
            self.lost.append("the field order (the picture is now flagged progressive)")
            return None
        return "tff" if (first.first_field == "top") != first.turn.flip else "bff"


def _stated(value: int) -> int:
    return _BT709 if value in _UNSTATED else value


def _options(codec: Codec, bitrate_kbps: int | None, first_field: str | None) -> dict[str, str]:
    limit = f":vbv-maxrate={bitrate_kbps}:vbv-bufsize={bitrate_kbps // 2}" if bitrate_kbps else ""
    options = {"preset": "veryfast", "tune": "zerolatency", "forced-idr": "1"}
    if codec == "h265":
        own = f"keyint=-1:scenecut=0:open-gop=0:log-level=none{limit}"
        return options | {"crf": "19", "x265-params": own}
    fields = ""
    if first_field:
        fields, options["field_order"] = f":{first_field}=1", "tt" if first_field == "tff" else "bb"
    return options | {"crf": "17", "x264-params": f"keyint=infinite:scenecut=0{fields}{limit}"}
